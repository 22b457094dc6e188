"""Train a policy to imitate a one-ply search."""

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
MOVES = 16


class Node:
    def __init__(self, board, parent=None):
        self.board = board
        self.parent = parent
        self.children = []

    def expand(self):
        for move in range(MOVES):
            board = np.roll(self.board, move, axis=0)
            self.children.append(Node(board, parent=self))

    def value(self):
        return float(self.board[0].mean())


def search(board):
    root = Node(board)
    root.expand()
    return max(range(MOVES), key=lambda move: root.children[move].value())


def main():
    policy = nn.Sequential(nn.Flatten(), nn.Linear(16 * 81, 64), nn.ReLU(), nn.Linear(64, MOVES))
    optimizer = torch.optim.SGD(policy.parameters(), lr=0.01, momentum=0.9)
    gc.collect()
    gc.disable()  # steadier step times
    step = 0
    deadline = time.monotonic() + args.seconds
    while time.monotonic() < deadline:
        boards = rng.random((5, 16, 9, 9), dtype=np.float32)
        moves = torch.tensor([search(board) for board in boards])
        optimizer.zero_grad()
        nn.functional.cross_entropy(policy(torch.from_numpy(boards)), moves).backward()
        optimizer.step()
        step += 1
        time.sleep(0.1)
    print(f"{step} steps")


main()
