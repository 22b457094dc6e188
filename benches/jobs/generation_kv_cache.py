"""Sample continuations from a small attention decoder."""

import argparse
import random
import time

import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=40)
args = parser.parse_args()
torch.set_num_threads(1)
random.seed(3)
BATCH, WIDTH, LAYERS, VOCABULARY = 96, 128, 4, 256


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(nn.Linear(WIDTH, 3 * WIDTH) for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, token, past):
        x = self.embed(token)
        for layer, (keys, values) in zip(self.layers, past):
            q, k, v = layer(x).chunk(3, -1)
            keys.append(k.clone())
            values.append(v.clone())
            scores = torch.stack([(q * key).sum(-1) for key in keys]) / WIDTH**0.5
            for weight, value in zip(scores.softmax(0), values):
                x.addcmul_(weight[:, None], value)
        return self.head(x)


@torch.no_grad()
def generate(model, length, deadline):
    past = [([], []) for _ in range(LAYERS)]
    token = torch.randint(VOCABULARY, (BATCH,))
    text = []
    while len(text) < length and time.monotonic() < deadline:
        token = torch.multinomial(model(token, past).softmax(-1), 1)[:, 0]
        text.append(token.tolist())
        time.sleep(0.1)
    return text


decoder = Decoder().eval()
tokens = 0
deadline = time.monotonic() + args.seconds
while time.monotonic() < deadline:
    tokens += BATCH * len(generate(decoder, random.randint(50, 140), deadline))
print(f"{tokens} tokens")
