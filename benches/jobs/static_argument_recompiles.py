"""Fit a small JAX network with a decaying learning rate."""

import argparse
import os
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=40)
args = parser.parse_args()
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
STEPS_PER_EPOCH = 7
EMBEDDINGS = np.random.default_rng(1).standard_normal((24000, 32), dtype=np.float32)


def loss_fn(params, x, y):
    hidden = jnp.tanh(jnp.take(EMBEDDINGS, x, axis=0) @ params["hidden"])
    return jnp.mean((hidden @ params["out"] - y) ** 2)


@partial(jax.jit, static_argnames=("lr", "weight_decay"))
def update(params, x, y, lr, weight_decay):
    loss, grads = jax.value_and_grad(loss_fn)(params, x, y)
    if weight_decay:
        grads = jax.tree.map(lambda g, p: g + weight_decay * p, grads, params)
    return jax.tree.map(lambda p, g: p - lr * g, params, grads), loss


rng = np.random.default_rng(0)
params = {
    "hidden": jnp.asarray(0.1 * rng.standard_normal((32, 64), dtype=np.float32)),
    "out": jnp.asarray(0.1 * rng.standard_normal((64, 1), dtype=np.float32)),
}

epoch = 0
deadline = time.monotonic() + args.seconds
while time.monotonic() < deadline:
    lr = 0.05 * 0.995**epoch
    for _ in range(STEPS_PER_EPOCH):
        x = rng.integers(len(EMBEDDINGS), size=64)
        params, loss = update(params, x, EMBEDDINGS[x, :1], lr=lr, weight_decay=1e-4)
        time.sleep(0.1)
    epoch += 1
print(f"{epoch} epochs, loss {float(loss):.4f}")
