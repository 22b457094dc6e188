"""Learn embeddings by contrasting each sample with earlier ones."""

import argparse
import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=40)
args = parser.parse_args()
torch.set_num_threads(1)
BATCH, WIDTH, SLOTS = 256, 512, 256 * 220


class Bank:
    def __init__(self):
        self.keys = np.zeros((SLOTS, WIDTH), np.float32)
        self.written = 0

    def push(self, keys):
        start = self.written % SLOTS
        self.keys[start : start + len(keys)] = keys
        self.written += len(keys)

    def sample(self, count):
        return self.keys[np.random.randint(min(self.written, SLOTS), size=count)]


encoder = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, WIDTH))
optimizer = torch.optim.SGD(encoder.parameters(), lr=0.03)
bank = Bank()

deadline = time.monotonic() + args.seconds
while time.monotonic() < deadline:
    x = torch.randn(BATCH, 32)
    with torch.no_grad():
        keys = F.normalize(encoder(x))
    bank.push(keys.numpy())
    queries = F.normalize(encoder(x + 0.1 * torch.randn_like(x)))
    negatives = queries @ torch.from_numpy(bank.sample(128)).T
    logits = torch.cat([(queries * keys).sum(1, keepdim=True), negatives], 1)
    optimizer.zero_grad()
    F.cross_entropy(logits / 0.1, torch.zeros(BATCH, dtype=torch.long)).backward()
    optimizer.step()
    time.sleep(0.1)
print(f"{bank.written} samples")
