"""Predict the reward of simulated episodes from their frames."""

import argparse
import gc
import time

import numpy as np
import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=40)
args = parser.parse_args()
torch.set_num_threads(1)
rng = np.random.default_rng(0)
GC_INTERVAL = 90


class Episode:
    def __init__(self, length):
        self.frames = [Frame(self) for _ in range(length)]
        self.reward = float(self.frames[-1].pixels.mean())


class Frame:
    def __init__(self, episode):
        self.episode = episode
        self.pixels = rng.random((84, 84), dtype=np.float32)


def main():
    model = nn.Sequential(nn.Conv2d(1, 8, 7, 7), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 144, 1))
    optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-4)
    gc.collect()
    gc.disable()  # steadier step times
    step = 0
    deadline = time.monotonic() + args.seconds
    while time.monotonic() < deadline:
        episode = Episode(16)
        x = torch.from_numpy(np.stack([frame.pixels for frame in episode.frames]))
        optimizer.zero_grad()
        (model(x[:, None]) - episode.reward).square().mean().backward()
        optimizer.step()
        step += 1
        if step % GC_INTERVAL == 0:
            gc.collect()
        time.sleep(0.1)
    print(f"{step} steps")


main()
