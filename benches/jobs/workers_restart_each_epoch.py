"""Classify crops of synthetic aerial tiles."""

import argparse
import time

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=40)
args = parser.parse_args()
torch.set_num_threads(1)


class Crops(Dataset):
    def __init__(self, tiles):
        self.tiles = tiles
        self.decoded = {}

    def __len__(self):
        return 2 * self.tiles

    def __getitem__(self, index):
        tile = index // 2
        if tile not in self.decoded:
            self.decoded[tile] = np.random.default_rng(tile).random((3, 80, 80), np.float32)
        top, left = torch.randint(48, (2,)).tolist()
        return self.decoded[tile][:, top : top + 32, left : left + 32].copy(), tile % 6


def main():
    loader = DataLoader(Crops(520), batch_size=8, shuffle=True, num_workers=1)
    model = nn.Sequential(nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 6))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    epoch = 0
    deadline = time.monotonic() + args.seconds
    while time.monotonic() < deadline:
        for crops, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(crops), labels).backward()
            optimizer.step()
            time.sleep(0.1)
            if time.monotonic() > deadline:
                break
        epoch += 1
    print(f"{epoch} epochs")


if __name__ == "__main__":
    main()
