"""What a PyTorch job holds whatever its batch: parameters, gradients and optimiser state."""

from __future__ import annotations

import sys
from _weakref import ref
from collections import Counter

from .arrays import _storage_of, _tensor_property, _WithoutOverrides
from .batches import _tensors_in
from .frames import _is_users, _stack_of, _Variables
from .hints import Any, Iterable, Json
from .layouts import _attributes_of

# How many copies of the parameters an optimiser will keep, for a job that fails before it steps.
_COPIES_KEPT = {"Adam": 2, "AdamW": 2, "NAdam": 2, "RAdam": 2, "Adamax": 2, "Adadelta": 2}
_COPIES_KEPT.update(SGD=0, RMSprop=1, Adagrad=1, Lion=1, Muon=1)


def _local_parts(tensor: Any) -> list[Any]:
    """A rank's own shard of a DTensor, or the tensors inside a quantised one."""
    is_wrapper = hasattr(type(tensor), "__tensor_flatten__")
    inner = _tensors_in(_attributes_of(tensor), 1) if is_wrapper else []
    if is_wrapper and hasattr(type(tensor), "_local_tensor"):
        inner = [tensor._local_tensor]
    return inner or [tensor]


def _bytes_by_memory(tensors: Iterable[Any], seen: set[int]) -> Counter[str]:
    """A storage counts once, so tied parameters do."""
    sums: Counter[str] = Counter()
    for part in (part for tensor in tensors if tensor is not None for part in _local_parts(tensor)):
        storage = _storage_of(part, block=1)
        if storage and storage[0] not in seen:
            seen.add(storage[0])
            sums[storage[1]] += storage[2]
    return sums


def _modules_in(root: Any) -> list[Any]:
    """In the order of their definition."""
    found, waiting = {}, [root]
    while waiting:
        module = waiting.pop()
        if module is not None and id(module) not in found:
            found[id(module)] = module
            waiting += reversed(list(_attributes_of(module).get("_modules", {}).values()))
    return list(found.values())


def _own_parameters(module: Any) -> list[Any]:
    return [it for it in _attributes_of(module).get("_parameters", {}).values() if it is not None]


def _remember(references: dict[int, Any], thing: Any) -> None:
    key = id(thing)
    references[key] = ref(thing, lambda _: references.pop(key, None))


class _ModelState:
    MOST_MODELS = 256

    def __init__(self) -> None:
        # Weak references, by id.
        self.optimizer_references: dict[int, Any] = {}
        self.model_references: dict[int, Any] = {}

    def add_optimizer(self, optimizer: Any) -> None:
        _remember(self.optimizer_references, optimizer)

    def add_model(self, model: Any) -> None:
        if len(self.model_references) < self.MOST_MODELS:
            _remember(self.model_references, model)

    def find_models(self, variables: _Variables) -> None:
        """Frozen ones are in no optimiser. They are in a caller's variable, or in its attribute."""
        base = sys.modules["torch"].nn.Module
        values: dict[int, Any] = {}
        for frame in _stack_of(sys._getframe()):
            found = list(variables.of(frame).values())
            found += frame.f_globals.values() if _is_users(frame.f_code.co_filename) else ()
            values.update((id(it), it) for it in found)
        for value in values.values():
            kind = type(value)
            is_plain = not issubclass(kind, (base, type, type(sys)))
            for it in list(_attributes_of(value).values())[:500] if is_plain else (value,):
                if issubclass(type(it), base):
                    self.add_model(it)

    def optimizers(self) -> list[Json]:
        """The attributes of each, with its class's name."""
        alive = [it() for it in list(self.optimizer_references.values())]
        return [{**_attributes_of(it), "name": type(it).__name__} for it in alive if it is not None]

    def modules(self) -> list[Any]:
        roots = [it() for it in list(self.model_references.values())]
        return list({id(it): it for root in roots for it in _modules_in(root)}.values())

    def trained(self) -> list[Any]:
        groups = (group for it in self.optimizers() for group in it.get("param_groups", ()))
        return [it for group in groups for it in group["params"]]

    def parameters(self) -> list[Any]:
        own = [it for module in self.modules() for it in _own_parameters(module)]
        return list({id(it): it for it in (*own, *self.trained())}.values())

    def is_trained(self, model: Any) -> bool:
        trained = set(map(id, self.trained()))
        return any(id(it) in trained for part in _modules_in(model) for it in _own_parameters(part))

    def gradients(self) -> Counter[str]:
        with _WithoutOverrides():
            # Asking any other tensor for its gradient warns.
            leaves = (it for it in self.parameters() if _tensor_property(it, "is_leaf"))
            return _bytes_by_memory((_tensor_property(it, "grad") for it in leaves), set())

    def sums(self) -> dict[str, Json]:
        """By memory. One with no parameters and next to no state does not train."""
        optimizers = self.optimizers()
        seen: set[int] = set()
        with _WithoutOverrides():
            all_parameters = self.parameters()
            parameters = _bytes_by_memory(all_parameters, seen)
            states = (entry for it in optimizers for entry in list(it.get("state", {}).values()))
            state = _bytes_by_memory((it for entry in states for it in _tensors_in(entry)), seen)
            wanted = (it for it in self.trained() if _tensor_property(it, "requires_grad"))
            trained = _bytes_by_memory(wanted, set())
        first: Json = max(
            optimizers, key=lambda it: len(it.get("state", ())), default={"name": None}
        )
        settings = (first.get("param_groups") or [{}])[0]
        copies = _COPIES_KEPT.get(first["name"])
        if copies is not None:
            copies += bool(settings.get("momentum") and first["name"] != "Muon")
        names = {type(it).__name__ for it in all_parameters} | {it["name"] for it in optimizers}
        is_sharded = bool(names & {"DTensor", "FlatParameter", "ZeroRedundancyOptimizer"})
        return {
            key: {
                "parameters": parameters[key],
                "trained": trained[key],
                "optimizer": state[key],
                "optimizer_name": first["name"],
                "expected_optimizer": None if copies is None else copies * trained[key],
                # Adam's default implementation makes a temporary copy as it steps.
                "optimizer_scratch": trained[key] * (copies == 2 and not settings.get("fused")),
                "is_sharded": is_sharded,
            }
            for key in {*parameters, *state}
            if trained[key] or state[key] > 1 << 20 or key != "host" and parameters[key]
        }

    def weight_sizes(self, key: str, has_autocast: bool) -> list[tuple[int, int, int]]:
        """The sizes that a weight's copy or gradient can have.

        Each comes with the number of copies that autocast makes, and of those that are frozen.
        """
        modules = self.modules()
        used = (it for it in modules if "Embedding" not in type(it).__name__)
        cast = {id(it) for module in used for it in _own_parameters(module)}
        sizes: Counter[int] = Counter()
        frozen: Counter[int] = Counter()
        with _WithoutOverrides():
            for parameter in self.parameters():
                storage = _storage_of(_local_parts(parameter)[0])
                if storage and storage[1] == key:
                    count = _tensor_property(parameter, "numel")()
                    is_full = _tensor_property(parameter, "element_size")() == 4
                    is_cast = is_full and _tensor_property(parameter, "ndim") > 1
                    is_cast = is_cast and has_autocast and id(parameter) in cast
                    sizes[2 * count] += is_cast
                    frozen[2 * count] += is_cast and not _tensor_property(
                        parameter, "requires_grad"
                    )
                    sizes[4 * count] += 0
        return [(size, copies, frozen[size]) for size, copies in sizes.most_common(2000)]

    def widest_output(self) -> int:
        """A language model's is its vocabulary."""
        widths = (_attributes_of(it).get("out_features") for it in self.modules())
        return max((it for it in widths if type(it) is int), default=0)

    def may_be_time_first(self) -> bool:
        return any(_attributes_of(it).get("batch_first") is False for it in self.modules())
