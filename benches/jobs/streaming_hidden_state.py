"""Score a live stream of sensor readings for anomalies."""

import argparse
import time

import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=40)
args = parser.parse_args()
torch.set_num_threads(1)


class Forecaster(nn.Module):
    def __init__(self, channels, width):
        super().__init__()
        self.cell = nn.GRUCell(channels, width)
        self.head = nn.Linear(width, channels)
        self.state = None

    def forward(self, reading):
        self.state = self.cell(reading, self.state)
        return self.head(self.state)


def readings(machines, channels):
    level = torch.zeros(machines, channels)
    while True:
        level = 0.9 * level + 0.1 * torch.randn(machines, channels)
        yield level


def watch(model, seconds):
    alarms, expected = 0, 0.0
    deadline = time.monotonic() + seconds
    for reading in readings(64, 24):
        error = (reading - expected).abs().mean(1)
        alarms += int((error > 0.3).sum())
        expected = model(reading)
        time.sleep(0.1)
        if time.monotonic() > deadline:
            return alarms


forecaster = Forecaster(24, 256).eval()
print(f"{watch(forecaster, args.seconds)} alarms")
