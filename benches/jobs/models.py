"""Models of different builds, each trained for a few steps. It prints its true sums as JSON.

Usage: models.py NAME BATCH [STEPS]. With `largest` for BATCH, it finds the largest that fits by trial.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), up, nn.GELU(), down)

    def forward(self, x: Tensor) -> Any:
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Decoder(nn.Module):
    def __init__(self, layers: int, width: int, words: int, recomputes: bool = False) -> None:
        super().__init__()
        self.recomputes, self.embedding = recomputes, nn.Embedding(words, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.head = nn.Linear(width, words, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.recomputes else block(x)
        return F.cross_entropy(self.head(x).flatten(0, 1), tokens.flatten())


class LowRank(nn.Module):
    def __init__(self, base: nn.Linear) -> None:
        super().__init__()
        self.base, self.down = base, nn.Linear(base.in_features, 16, bias=False)
        self.up = nn.Linear(16, base.out_features, bias=False)

    def forward(self, x: Tensor) -> Any:
        return self.base(x) + self.up(self.down(x))


@dataclass
class Setup:
    model: nn.Module
    optimizers: list[torch.optim.Optimizer]
    loss: Callable[[int], Tensor]
    uses_autocast: bool = True
    passes: int = 1


def tokens(batch: int, length: int) -> Tensor:
    return torch.randint(1000, (batch, length), device="cuda")


def adamw(model: nn.Module) -> list[torch.optim.Optimizer]:
    return [torch.optim.AdamW(it for it in model.parameters() if it.requires_grad)]


def decoder() -> Setup:
    model = Decoder(12, 768, 32_000)
    return Setup(model, adamw(model), lambda batch: model(tokens(batch, 1024)))


def encoder() -> Setup:
    layer = nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True)
    model = nn.Sequential(nn.Embedding(30_000, 1024), nn.TransformerEncoder(layer, 8))
    return Setup(model, adamw(model), lambda batch: model(tokens(batch, 512)).mean(), False)


def lora() -> Setup:
    model: Any = Decoder(16, 2048, 32_000).bfloat16().requires_grad_(False)
    for block in model.blocks:
        block.qkv = LowRank(block.qkv)
    return Setup(model, adamw(model), lambda batch: model(tokens(batch, 512)))


def frozen() -> Setup:
    model = Decoder(16, 1024, 8000)
    model.embedding.requires_grad_(False)
    model.blocks[:10].requires_grad_(False)
    return Setup(model, adamw(model), lambda batch: model(tokens(batch, 1024)))


def sgd() -> Setup:
    layers = [it for _ in range(12) for it in (nn.Linear(4096, 4096), nn.ReLU())]
    model = nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def loss(batch: int) -> Any:
        return model(torch.ones(batch, 256, 4096, device="cuda")).square().mean()

    return Setup(model, [optimizer], loss, False)


def checkpointing() -> Setup:
    model = Decoder(24, 1024, 8000, recomputes=True)
    return Setup(model, adamw(model), lambda batch: model(tokens(batch, 1024)))


def tied() -> Setup:
    """With two optimisers, and two passes for each step."""
    model = Decoder(8, 1024, 50_000)
    model.head.weight = model.embedding.weight
    rest = torch.optim.SGD(model.embedding.parameters(), lr=0.1, momentum=0.9)
    return Setup(model, [*adamw(model.blocks), rest], lambda batch: model(tokens(batch, 512)), passes=2)


def pretrained(name: str, length: int, **sizes: int) -> Setup:
    import transformers

    config = transformers.AutoConfig.for_model(name, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]

    def loss(batch: int) -> Any:
        ids = tokens(batch, length)
        return model(input_ids=ids, labels=ids).loss

    return Setup(model, adamw(model), loss)


def gpt2() -> Setup:
    return pretrained("gpt2", 512)


def llama() -> Setup:
    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16}
    return pretrained("llama", 1024, num_hidden_layers=12, **sizes)


MODELS = {it.__name__: it for it in (decoder, encoder, lora, frozen, sgd, checkpointing, tied, gpt2, llama)}


def total(tensors: Iterable[Any]) -> int:
    return sum(it.nbytes for it in tensors if isinstance(it, Tensor) and it.is_cuda)


def train(name: str, batch: int, steps: int) -> dict[str, int]:
    with torch.device("cuda"):
        setup = MODELS[name]()
    for _ in range(steps):
        setup.model.zero_grad()
        for _ in range(setup.passes):
            with torch.autocast("cuda", torch.bfloat16, enabled=setup.uses_autocast):
                loss = setup.loss(batch)
            loss.backward()  # type: ignore[no-untyped-call]
        for optimizer in setup.optimizers:
            optimizer.step()
    states = (entry for it in setup.optimizers for entry in it.state.values())
    return {
        "parameter_bytes": total(setup.model.parameters()),
        "gradient_bytes": total(it.grad for it in setup.model.parameters()),
        "optimizer_bytes": total(it for entry in states for it in entry.values()),
    }


def fits(name: str, batch: int) -> bool:
    """In a process of its own, which starts with an empty allocator."""
    if os.fork() == 0:
        try:
            train(name, batch, 6)
        except torch.OutOfMemoryError:
            os._exit(3)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    if status not in (0, 3):
        sys.exit(f"{name} failed at a batch of {batch}")
    return status == 0


def largest(name: str) -> int:
    # Each trial would import these anew.
    import torch._dynamo  # noqa: F401

    if name in ("gpt2", "llama"):
        __import__(f"transformers.models.{name}.modeling_{name}")
    low, high = 0, 512
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(name, middle) else (low, middle)
    return low


if __name__ == "__main__":
    os.environ.update(CUDA_SIM_TRUE="1", HF_HUB_OFFLINE="1")
    if sys.argv[2] == "largest":
        print(largest(sys.argv[1]))
    else:
        print(json.dumps(train(sys.argv[1], int(sys.argv[2]), int([*sys.argv, "4"][3]))))
