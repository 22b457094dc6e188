"""Train on a few labelled images and many unlabelled ones, with pseudo-labels."""

import argparse
import itertools
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=40)
args = parser.parse_args()
torch.set_num_threads(1)


class Images(Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        image = torch.rand(3, 48, 48, generator=torch.Generator().manual_seed(index))
        return image, index % 10


def fit(model, labelled, unlabelled, seconds):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
    extra = itertools.cycle(unlabelled)
    deadline = time.monotonic() + seconds
    for epoch in itertools.count():
        for x, y in labelled:
            u, _ = next(extra)
            with torch.no_grad():
                guess = model(u).argmax(1)
            loss = nn.functional.cross_entropy(model(x), y)
            loss = loss + 0.3 * nn.functional.cross_entropy(model(u.flip(-1)), guess)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            time.sleep(0.1)
            if time.monotonic() > deadline:
                return epoch + 1


net = nn.Sequential(nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 144, 10))
few = DataLoader(Images(400), batch_size=8, shuffle=True)
many = DataLoader(Images(400_000), batch_size=16, shuffle=True)
print(f"{fit(net, few, many, args.seconds)} epochs")
