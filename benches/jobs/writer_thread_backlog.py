"""Train a denoiser and write sample outputs in the background."""

import argparse
import queue
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=40)
args = parser.parse_args()
torch.set_num_threads(1)


def start_writer(directory, interval=0.5):
    pending = queue.Queue()

    def run():
        while True:
            step, images = pending.get()
            np.save(Path(directory) / f"samples_{step % 4}.npy", images)
            time.sleep(interval)

    threading.Thread(target=run, daemon=True).start()
    return lambda step, images: pending.put((step, images))


def train(log_images):
    model = nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, 3, 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    step = 0
    deadline = time.monotonic() + args.seconds
    while time.monotonic() < deadline:
        clean = torch.rand(12, 3, 64, 64)
        restored = model(clean + 0.1 * torch.randn_like(clean))
        optimizer.zero_grad()
        nn.functional.l1_loss(restored, clean).backward()
        optimizer.step()
        images = restored.detach().clamp(0, 1).numpy()
        log_images(step, images)
        step += 1
        time.sleep(0.1)
    return step


with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as out:
    print(f"{train(start_writer(out))} steps")
