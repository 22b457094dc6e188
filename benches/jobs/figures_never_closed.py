"""Train an autoencoder and save a picture of its latent space as it goes."""

import argparse
import tempfile
import time
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=40)
args = parser.parse_args()
torch.set_num_threads(1)
matplotlib.use("Agg")


def save_preview(codes, path):
    fig, ax = plt.subplots(figsize=(8, 7))
    ax.scatter(codes[:, 0], codes[:, 1], s=8)
    ax.set_axis_off()
    fig.savefig(path, dpi=100)


encoder = nn.Sequential(nn.Linear(48, 128), nn.ReLU(), nn.Linear(128, 2))
decoder = nn.Sequential(nn.Linear(2, 128), nn.ReLU(), nn.Linear(128, 48))
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=1e-3)
mixing = torch.randn(2, 48)

step = 0
deadline = time.monotonic() + args.seconds
with tempfile.TemporaryDirectory() as out:
    while time.monotonic() < deadline:
        x = torch.tanh(torch.randn(256, 2) @ mixing)
        z = encoder(x)
        loss = nn.functional.mse_loss(decoder(z), x)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 5 == 0:
            save_preview(z.detach().numpy(), Path(out) / "latent.png")
        step += 1
        time.sleep(0.1)
print(f"{step} steps, loss {loss.item():.4f}")
