"""Segment synthetic scans, with elastic augmentation."""

import argparse
import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=40)
args = parser.parse_args()
torch.set_num_threads(1)
SIZE = 72


class ElasticWarp:
    def __init__(self, strength):
        self.strength = strength
        self.identity = F.affine_grid(torch.eye(2, 3)[None], (1, 1, SIZE, SIZE), False)
        self.applied = []

    def __call__(self, image):
        coarse = self.strength * torch.randn(1, 2, 6, 6)
        field = F.interpolate(coarse, SIZE, mode="bilinear").permute(0, 2, 3, 1)
        self.applied.append(field)
        return self.resample(image, field)

    def inverse(self, image):
        return self.resample(image, -self.applied.pop())

    def resample(self, image, field):
        return F.grid_sample(image[None], self.identity + field, align_corners=False)[0]


class Scans(Dataset):
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 600

    def __getitem__(self, index):
        scan = np.random.default_rng(index).random((1, SIZE, SIZE), dtype=np.float32)
        scan = self.transform(torch.from_numpy(scan))
        return scan, (scan > 0.6).float()


def main():
    loader = DataLoader(
        Scans(ElasticWarp(0.05)), 6, shuffle=True, num_workers=1, persistent_workers=True
    )
    model = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 1, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    deadline = time.monotonic() + args.seconds
    while time.monotonic() < deadline:
        for scans, masks in loader:
            optimizer.zero_grad()
            loss = F.binary_cross_entropy_with_logits(model(scans), masks)
            loss.backward()
            optimizer.step()
            time.sleep(0.1)
            if time.monotonic() > deadline:
                break
    print(f"loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
