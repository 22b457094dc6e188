"""Embed a corpus of documents for retrieval."""

import argparse
import itertools
import time

import numpy as np
import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=40)
args = parser.parse_args()
torch.set_num_threads(1)


class Encoder(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.tokens = nn.Embedding(5000, width)
        self.mix = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, ids):
        x = self.tokens(ids)
        return self.norm(x + self.mix(x.mean(1, keepdim=True)))


def corpus(batch_size):
    for start in itertools.count(step=batch_size):
        names = [f"doc-{start + i}" for i in range(batch_size)]
        yield names, torch.randint(5000, (batch_size, 448))


@torch.inference_mode()
def build_index(encoder, seconds):
    vectors = {}
    deadline = time.monotonic() + seconds
    for names, ids in corpus(4):
        hidden = encoder(ids)
        pooled = hidden[:, 0].cpu().numpy()
        vectors.update(zip(names, pooled))
        time.sleep(0.1)
        if time.monotonic() > deadline:
            break
    return list(vectors), np.stack(list(vectors.values()))


documents, matrix = build_index(Encoder().eval(), args.seconds)
print(f"{len(documents)} documents, index of {matrix.nbytes / 1024:.0f} KiB")
