"""Reading the allocators of JAX, TensorFlow and PyTorch's Metal back end."""

from __future__ import annotations

import sys

from .hints import Any, Iterator, Json, Send
from .imports import _is_imported, _loaded


def _read_jax(announce: Send) -> Iterator[Json]:
    for client in _jax_clients():
        for index, device in enumerate(client.local_devices()):
            stats = device.platform != "cpu" and device.memory_stats()
            if not stats:
                continue
            key, ordinal = (
                f"jax:{device.platform}:{index}",
                getattr(device, "local_hardware_id", None),
            )
            announce(
                key, backend=device.platform, index=index, ordinal=ordinal, name=device.device_kind
            )
            # A GPU gives 0 for a largest free block that it does not know.
            yield {
                "key": key,
                "allocated": stats.get("bytes_in_use"),
                "reserved": stats.get("pool_bytes"),
                "set_aside": stats.get("bytes_reserved") or None,
                "limit": stats.get("bytes_limit") or None,
                "peak_allocated": stats.get("peak_bytes_in_use"),
                "largest_free": stats.get("largest_free_block_bytes") or None,
                "largest_alloc": stats.get("largest_alloc_size"),
                "num_allocs": stats.get("num_allocs"),
            }


def _jax_clients() -> list[Any]:
    """JAX's running back ends. Its public calls would start them."""
    if not _is_imported("jax._src.xla_bridge"):
        return []
    bridge = sys.modules["jax._src.xla_bridge"]
    return [] if bridge._default_backend is None else list(bridge._backends.copy().values())


def _read_tensorflow(announce: Send) -> Iterator[Json]:
    if not _tensorflow_is_running():
        return
    config = sys.modules["tensorflow"].config
    for backend in ("gpu", "tpu"):
        # A device with no tensor counts too, since its pool would pass for memory in use.
        for index, _ in enumerate(config.list_logical_devices(backend.upper())):
            stats = config.experimental.get_memory_info(f"{backend.upper()}:{index}")
            key = f"tensorflow:{backend}:{index}"
            announce(key, backend=backend, index=index)
            yield {"key": key, "allocated": stats["current"], "peak_allocated": stats["peak"]}


def _tensorflow_is_running() -> bool:
    context_safe = _loaded("tensorflow.python.eager.context", "context_safe")
    return bool(context_safe and getattr(context_safe(), "_initialized", False))


def _read_metal(announce: Send) -> Iterator[Json]:
    if _loaded("torch.mps", "driver_allocated_memory"):
        api = sys.modules["torch.mps"]
        figures = {
            "key": "torch:mps:0",
            "allocated": api.current_allocated_memory(),
            "reserved": api.driver_allocated_memory(),
            "limit": getattr(api, "recommended_max_memory", lambda: None)(),
        }
        announce("torch:mps:0", backend="mps", index=0)
        yield figures
