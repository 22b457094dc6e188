"""Distil a network into a smaller one by matching hidden features."""

import argparse
import time

import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=40)
args = parser.parse_args()
torch.set_num_threads(1)


def run_with_features(model, layer, x):
    features = None

    def grab(module, inputs, output):
        nonlocal features
        if features is None:
            features = output

    layer.register_forward_hook(grab)
    logits = model(x)
    return logits, features


teacher = nn.Sequential(nn.Linear(40, 512), nn.GELU(), nn.Linear(512, 10)).eval()
student = nn.Sequential(nn.Linear(40, 64), nn.GELU())
classifier, projection = nn.Linear(64, 10), nn.Linear(64, 512)
optimizer = torch.optim.Adam(nn.ModuleList([student, classifier, projection]).parameters())

step = 0
deadline = time.monotonic() + args.seconds
while time.monotonic() < deadline:
    x = torch.randn(224, 40)
    with torch.no_grad():
        soft, target = run_with_features(teacher, teacher[1], x)
    hidden = student(x)
    loss = nn.functional.cross_entropy(classifier(hidden), soft.softmax(-1))
    loss = loss + nn.functional.mse_loss(projection(hidden), target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    step += 1
    time.sleep(0.1)
print(f"{step} steps, loss {loss.item():.3f}")
