"""Jobs that must run the same with and without the probe. The argument names one.

Each process ends by printing what the probe could have changed.
"""

import os
import signal
import sys

JOBS = {}
# Numbers 32 and 33, which glibc takes for itself when the first thread starts.
GLIBC_SIGNALS = 3 << 31
PROBE_MODULES = ("sitecustomize", "stormlog_probe", "_stormlog_probe_shared")


def job(function):
    JOBS[function.__name__] = function
    return function


def print_state(who):
    with open("/proc/self/status") as file:
        masks = [line.split() for line in file if line.startswith(("SigBlk", "SigIgn", "SigCgt"))]
    state = {
        "handlers": [type(signal.getsignal(kind)).__name__ for kind in signal.valid_signals()],
        "signals": [(name, int(mask, 16) & ~GLIBC_SIGNALS) for name, mask in masks],
        "modules": sorted(
            name
            for name in sys.modules
            if name not in PROBE_MODULES
            and not (name[0] == "_" and name in sys.stdlib_module_names)
            and name not in sys.builtin_module_names
        ),
    }
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        state["current device"] = torch.cuda.current_device()
        for card in range(torch.cuda.device_count()):
            state[f"counters of card {card}"] = sorted(torch.cuda.memory_stats(card).items())
    with open(f"state of {who}", "w") as file:
        file.writelines(f"{name}: {value}\n" for name, value in state.items())


def force_a_census_at_every_step():
    """Under `run`. Each begins at a step's end, and goes on wherever the job then is."""
    import time

    if "_stormlog_probe_shared" not in sys.modules:
        return
    probe = sys.modules["stormlog_probe"]
    after_step = probe._Census.after_step

    def forced(census, steps):
        after_step(census, steps)
        # On a busy machine a slice can outlast the usual pause, and so the job's references.
        main = census.tools.main
        main.wait.__setstate__((main.gate.acquire, (True, 5), {}, None))
        while not census.working.acquire(False):
            census.tools.main.at_step()
            time.sleep(0.001)
        census.levels.read(census.devices.allocated, True)
        census.has_reported_growth = True
        probe._spawn(lambda: census.take("growth"))
        while census.working.locked() and not census.tools.main.wants_step:
            time.sleep(0.001)
        census.tools.main.at_step()

    probe._Census.after_step = forced


force_a_census_at_every_step()


def network():
    import torch

    with torch.device("cuda"):
        layers = [torch.nn.Linear(256, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 256)]
        return torch.nn.Sequential(*layers)


def train(model, forward=None):
    """Slowly enough for the probe to sample in between."""
    import time

    import torch

    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(4):
        optimizer.zero_grad()
        (forward or model)(torch.ones(512, 256, device="cuda")).float().sum().backward()
        optimizer.step()
        time.sleep(0.1)


@job
def autocast():
    import torch

    # A model on two cards, with a cap on the one that is not current.
    other = torch.ones(1 << 20, device="cuda:1")
    torch.cuda.set_per_process_memory_fraction(0.9, 1)
    torch.cuda.set_device(0)
    model = network()
    train(model, torch.autocast("cuda", torch.bfloat16)(model))
    print(other.device)


@job
def checkpointing():
    from torch.utils.checkpoint import checkpoint

    model = network()
    train(model, lambda batch: checkpoint(model, batch, use_reentrant=False))


@job
def leak():
    """Long enough for the probe to trace its lines."""
    import time

    import torch

    model, kept = network(), []
    optimizer = torch.optim.SGD(model.parameters())

    def step():
        activations = model(torch.ones(2048, 256, device="cuda"))
        activations = activations * 2
        activations.sum().backward()
        kept.append(activations.detach())

    for _ in range(60):
        step()
        optimizer.step()
        time.sleep(0.05)


@job
def out_of_memory():
    import torch

    model = network()
    train(model)
    model(torch.empty(1 << 24, 256, device="cuda")).sum().backward()


@job
def graph_capture():
    import time

    import torch

    model, batch, graph = network(), torch.ones(512, 256, device="cuda"), torch.cuda.CUDAGraph()
    with torch.no_grad():
        model(batch)
        with torch.cuda.graph(graph):
            output = model(batch)
            time.sleep(0.3)
    for _ in range(3):
        graph.replay()
        time.sleep(0.1)
    print(output.shape)


@job
def compiled():
    import torch

    model = network()
    train(model, torch.compile(model, backend="aot_eager", fullgraph=True))
    counters = torch._dynamo.utils.counters
    print(counters["stats"]["unique_graphs"], dict(counters["graph_break"]))


@job
def compiled_step():
    """Here the compiled code is reached before any module is called."""
    import torch

    model = network()
    train(model, torch.compile(lambda batch: model(batch) * 2, backend="aot_eager", fullgraph=True))
    counters = torch._dynamo.utils.counters
    print(
        counters["stats"]["unique_graphs"], dict(counters["frames"]), dict(counters["graph_break"])
    )


@job
def own_hooks_and_history():
    import torch

    model, calls = network(), []

    def forward(batch):
        calls.append("forward")
        if calls.count("forward") == 2:
            torch.cuda.memory._record_memory_history(stacks="python")
            register = torch.nn.modules.module.register_module_full_backward_pre_hook
            with register(lambda *_: calls.append("hook")):
                return model(batch.requires_grad_())
        return model(batch)

    train(model, forward)
    entries = torch.cuda.memory._snapshot()["device_traces"][0]
    print(calls, len(entries), all("frames" in entry for entry in entries))


def rank_main(rank):
    import torch

    # The ranks would print in either order.
    os.dup2(os.open(f"state of rank {rank}'s output", os.O_WRONLY | os.O_CREAT), 1)
    torch.cuda.set_device(rank)
    store = f"file://{os.path.abspath('store')}"
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    # Buckets are rebuilt from a broadcast tensor, and the simulator keeps no values.
    train(torch.nn.parallel.DistributedDataParallel(network(), find_unused_parameters=True))
    torch.distributed.destroy_process_group()
    print_state(f"rank {rank}")


@job
def ddp():
    # Its warnings carry the time.
    os.environ["TORCH_CPP_LOG_LEVEL"] = "ERROR"
    import torch

    torch.multiprocessing.spawn(rank_main, nprocs=2)


def worker_state(_):
    print_state(os.environ["METHOD"])


@job
def workers():
    import torch

    model, data = network(), torch.ones(8, 256)
    for method in ("fork", "spawn"):
        os.environ["METHOD"] = method
        options = {"multiprocessing_context": method, "worker_init_fn": worker_state}
        for batch in torch.utils.data.DataLoader(data, 4, num_workers=1, **options):
            print(model(batch.cuda()).shape)
    train(model)


@job
def trainer():
    os.environ.update(CUDA_SIM_TRUE="1", CUDA_VISIBLE_DEVICES="1", HF_HUB_OFFLINE="1")
    import torch
    import transformers

    config = transformers.GPT2Config(n_layer=2, n_embd=128, n_head=2)
    tokens = torch.ones(32, dtype=torch.long)
    arguments = transformers.TrainingArguments(
        "model", max_steps=4, report_to=[], save_strategy="no", disable_tqdm=True
    )
    data = [{"input_ids": tokens, "labels": tokens}] * 32
    fit = transformers.Trainer(transformers.GPT2LMHeadModel(config), arguments, train_dataset=data)
    # It would print how long it took.
    fit.remove_callback(transformers.PrinterCallback)
    print(fit.train().global_step)


@job
def lightning():
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(256, 256)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    fit = lightning.Trainer(accelerator="cuda", devices=[1], max_epochs=2, **quiet)
    fit.fit(Model(), torch.utils.data.DataLoader(torch.ones(64, 256), 8))
    print(fit.global_step)


@job
def jax():
    import time

    import jax

    gradient = jax.jit(jax.grad(lambda weights: (weights @ weights).sum()))
    weights = jax.numpy.ones((64, 64))
    for _ in range(4):
        weights -= 0.001 * gradient(weights)
        time.sleep(0.1)
    print(weights.sum(), len(jax.live_arrays()))


if __name__ == "__main__":
    try:
        JOBS[sys.argv[1]]()
    finally:
        print_state("main")
