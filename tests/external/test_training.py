"""The breakdown, the parts of a step, the batch that fits, stalls and `compare`, on real jobs."""

import json
import subprocess
from pathlib import Path

import pytest
from simulated import GIB, MIB, ROOT, SIM, Cuda

CARD = ("--memory", "24G")
EXAMPLE = str(SIM / "examples/train.py")
MODELS = str(ROOT / "benches/jobs/models.py")
PARTS = {"data", "forward", "backward", "optimizer", "evaluation", "checkpoint"}
NETWORK = """
from torch import nn
with torch.device("cuda"):
    model = nn.Sequential(nn.Linear(1024, 4096), nn.ReLU(), nn.Linear(4096, 1024))
optimizer = torch.optim.AdamW(model.parameters())
def step(batch):
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
"""
# The probe's own wait is a minute.
SOON = """
stalls = sys.modules['stormlog_probe']._Stalls
stalls.LEAST_SECONDS, stalls.STEP_TIMES = 3, 0
"""


@pytest.fixture
def newest(binary, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    return Cuda(binary, "newest")


def parts_of(report):
    """The highest peak of each part of a step."""
    peaks = {}
    for row in report["phases"]:
        part = row["phase"].partition(" / ")[2]
        if part:
            peaks[part] = max(peaks.get(part, 0), row["peak_bytes"] or 0)
    return peaks


# The largest batches were found by trial, with `models.py NAME largest`.
@pytest.mark.parametrize(
    ("model", "batch", "largest"), [("frozen", 1, 69), ("checkpointing", 4, 94), ("tied", 2, 47)]
)
def test_the_sums_are_true_and_the_forecast_errs_a_little_low(newest, model, batch, largest):
    true = json.loads(newest.run("", cards=CARD, job=(MODELS, model, str(batch))).stdout)
    (found,) = newest.report()["breakdown"]
    assert {name: found[name] for name in true} == true and found["batch_size"] == batch
    assert 0.8 * largest <= found["largest_batch"] <= largest


def test_the_forecast_allows_for_a_neighbour_and_that_batch_runs(cuda):
    cards = (*CARD, "--neighbour", "10G")
    cuda.run("", cards=cards, job=(EXAMPLE, "--batch", "2"))
    report = cuda.report()
    (found,) = report["breakdown"]
    assert 13 <= found["largest_batch"] <= 17 and "What the memory is" in cuda.text()
    assert 1.2 * GIB < found["activation_bytes"] < 1.6 * GIB
    peaks = parts_of(report)
    assert max(peaks.values()) == cuda.cards()[0]["peak_allocated"] > peaks["optimizer"] > 2 * GIB
    cuda.run("", cards=cards, job=(EXAMPLE, "--batch", str(found["largest_batch"])))


def test_an_oom_in_the_first_step_says_where_and_what_would_fit(cuda):
    cuda.run("", cards=CARD, job=(EXAMPLE, "--batch", "64"), status=1)
    (oom,) = cuda.findings("oom")
    assert (oom["phase"], oom["step"], oom["site"]["file"]) == ("step / forward", 1, EXAMPLE)
    largest = cuda.report()["breakdown"][0]["largest_batch"]
    advice = " ".join(oom["advice"])
    assert 15 <= largest <= 30 and f"A batch of {largest} " in advice and "checkpointing" in advice


def test_where_the_fixed_part_does_not_fit_no_batch_is_advised(newest):
    job = (EXAMPLE, "--size", "large", "--batch", "1", "--seq", "64")
    newest.run("", cards=("--memory", "12G"), job=job, status=1)
    (oom,) = newest.findings("oom")
    assert oom["phase"] == "step / optimizer" and "No batch will fit" in oom["advice"][0]
    assert "8-bit" in oom["advice"][1] and "sharding" in oom["advice"][1]
    assert newest.report()["breakdown"][0]["largest_batch"] == 0


def test_every_part_of_a_plain_loop_is_seen_and_shapes_that_vary_are_owned_up_to(cuda):
    cuda.run(
        NETWORK
        + """
rows = [torch.ones(length, 1024) for length in (64, 64, 128, 128, 64, 64, 64, 64, 512, 512, 64, 64)]
loader = torch.utils.data.DataLoader(rows, batch_size=2)
for batch in loader:
    step(batch.cuda())
with torch.no_grad():
    model(torch.ones(64, 2048, 1024, device="cuda"))
torch.save(model.state_dict(), "model.pt")
print(torch._C._cuda_isHistoryEnabled(), file=open("history", "w"))
"""
    )
    report = cuda.report()
    (found,) = report["breakdown"]
    assert parts_of(report).keys() == PARTS and parts_of(report)["evaluation"] > 4 * GIB
    # A sample of 512 rows takes about 30 MiB, on a card of 80 GiB.
    assert (
        found["shapes_vary"] and found["batch_size"] == 2 and 1500 < found["largest_batch"] < 2600
    )
    assert Path("history").read_text() == "False\n"


def test_an_oom_in_one_of_many_fast_steps_has_its_exact_step_and_part(newest):
    script = """for number in range(1, 99):
    step(torch.ones(8, 1024 if number < 77 else 1 << 18, 1024, device="cuda"))"""
    newest.run(NETWORK + script, cards=CARD, status=1)
    (oom,) = newest.findings("oom")
    assert (oom["phase"].split(" / ")[1], oom["step"], oom["site"]["function"]) == (
        "forward",
        77,
        "step",
    )
    assert newest.report()["breakdown"][0]["largest_batch"] < 3


TRAINER = """
os.environ.update(CUDA_SIM_TRUE="1", HF_HUB_OFFLINE="1")
import transformers
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=2, n_embd=128, n_head=2))
data = [dict.fromkeys(("input_ids", "labels"), torch.ones(32, dtype=torch.long))] * 64
arguments = transformers.TrainingArguments(
    "model", max_steps=4, report_to=[], save_steps=4, eval_strategy="steps", eval_steps=3,
    bf16=True,
    per_device_train_batch_size=4, gradient_accumulation_steps=2, prediction_loss_only=True,
)
transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data[:8]).train()
"""
LIGHTNING = """
import lightning
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.frozen = torch.nn.Linear(256, 256), torch.nn.Linear(256, 64)
        self.frozen.requires_grad_(False)
    def training_step(self, batch): return self.frozen(self.layer(batch)).sum()
    def validation_step(self, batch): self.layer(batch)
    def configure_optimizers(self): return torch.optim.AdamW(self.layer.parameters())
model, loader = Model(), torch.utils.data.DataLoader(torch.ones(16, 256), 4)
lightning.Trainer(accelerator="cuda", max_epochs=1, logger=False).fit(model, loader, loader)
"""
ACCELERATE = (
    NETWORK
    + """
import accelerate
accelerator = accelerate.Accelerator(mixed_precision="bf16")
loader = torch.utils.data.DataLoader(torch.ones(16, 1024), 4)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
for batch in loader:
    accelerator.backward(model(batch).sum())
    optimizer.step()
    optimizer.zero_grad()
model.eval()
with torch.no_grad(): model(batch)
accelerator.save_state("state")
"""
)


@pytest.mark.parametrize(
    "script", [TRAINER, LIGHTNING, ACCELERATE], ids=["hf", "lightning", "accelerate"]
)
def test_a_framework_s_steps_have_all_their_parts(newest, script):
    newest.run(
        script + "print(sum(it.nbytes for it in model.parameters()), file=open('true', 'w'))"
    )
    report = newest.report()
    (found,) = report["breakdown"]
    assert parts_of(report).keys() == PARTS and found["largest_batch"] > 4
    assert (found["batch_size"], found["parameter_bytes"]) == (4, int(Path("true").read_text()))


def test_jax_gives_its_steps_and_what_its_arrays_allow(newest):
    Path("train.py").write_text("""
import time, jax, jax.numpy as jnp, optax
weights, adam = {"w": jnp.ones((512, 256)), "b": jnp.ones(256)}, optax.adam(0.1)
state = adam.init(weights)
# As JAX does itself while Flax makes a model.
with jax.debug_nans(False): pass
@jax.jit
def advance(weights, state, batch):
    gradient = jax.grad(lambda it: (batch @ it["w"] + it["b"]).sum())(weights)
    updates, state = adam.update(gradient, state)
    return optax.apply_updates(weights, updates), state
for _ in range(5):
    weights, state = advance(weights, state, jnp.ones((32, 512)))
    time.sleep(0.3)
raise ValueError
""")
    newest.run("", job=("train.py",), status=1)
    report, size = newest.report(), 4 * 513 * 256
    (found,) = report["breakdown"]
    assert (found["parameter_bytes"], found["optimizer_bytes"], found["batch_size"]) == (
        size,
        2 * size,
        32,
    )
    assert found["gradient_bytes"] is found["activation_bytes"] is found["largest_batch"] is None
    assert newest.findings("failed")[0]["step"] == 6 and report["phases"][0]["phase"] == "step"


SHARDED = """
from torch import nn
from torch.distributed import fsdp
from torch.distributed.optim import ZeroRedundancyOptimizer
rank, kind = int(os.environ["RANK"]), sys.argv[1]
store = "file://" + os.path.abspath("store")
torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
model = nn.Sequential(*(nn.Linear(512, 512, bias=False) for _ in range(4)))
if kind == "fully_shard":
    mesh = torch.distributed.init_device_mesh("cpu", (2,))
    for part in (*model, model):
        fsdp.fully_shard(part, mesh=mesh)
if kind == "zero":
    model = nn.parallel.DistributedDataParallel(model)
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW)
else:
    optimizer = torch.optim.AdamW(model.parameters())
for _ in range(6):
    optimizer.zero_grad()
    model(torch.ones(8, 512)).sum().backward()
    optimizer.step()
    time.sleep(0.15)
torch.distributed.destroy_process_group()
"""


@pytest.mark.parametrize(("kind", "whole"), [("fully_shard", 2 * MIB), ("zero", 4 * MIB)])
def test_a_rank_of_a_sharded_model_counts_its_own_shard(newest, kind, whole):
    newest.run_ranks(2, SHARDED, kind)
    found = newest.report()["breakdown"]
    assert sorted(row["rank"] for row in found) == [0, 1], found
    for row in found:
        assert (row["parameter_bytes"], row["gradient_bytes"]) == (whole, whole), row
        assert row["optimizer_bytes"] == pytest.approx(4 * MIB, rel=0.01), row


RANKS = """
def main(rank):
    torch.cuda.set_device(rank)
    store = "file://" + os.path.abspath("store")
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=3)
    model = torch.nn.Linear(8, 8, device="cuda")
    optimizer = torch.optim.SGD(model.parameters())
    for number in range(12):
        model(torch.ones(2, 8, device="cuda")).sum().backward()
        if rank == 0 and number == 4:
            save_checkpoint()
        if rank == 1 and number == 9:
            recorded('"stormlog_tui_alert":"stalled"')
            os.system(f"{sys.argv[1]} report --json sink > during")
        torch.distributed.barrier()
        optimizer.step()
def save_checkpoint():
    until(lambda: count('"is_long":true') >= 2)
main(int(os.environ["RANK"]))
"""


def test_a_stall_names_the_rank_that_differs_and_a_checkpoint_is_none(newest):
    newest.run_ranks(3, SOON + RANKS, newest.binary, cards=("--cards", "3"))
    during = json.loads(Path("during").read_text())
    (stall,) = [found for found in during["findings"] if found["kind"] == "stalled"]
    assert (stall["severity"], stall["rank"], stall["step"]) == ("warning", 1, 9), stall
    assert (
        "ranks 0, 2 stopped at job.py:" in stall["evidence"][2]
        and "in barrier" in stall["evidence"][2]
    )
    assert [found["severity"] for found in newest.findings("stalled")] == ["info"]
    assert newest.report()["verdict"] != "risk"
    # Their sum is what tells the job's growth from that of the other tests.
    extras = [record["metadata"]["stormlog_tui"] for record in newest.records("limit_sample")]
    assert 300 * MIB < max(found.get("ranks_used", 0) for found in extras) < 4 * GIB


def test_compare_gates_on_the_peak_against_a_small_baseline_file(newest):
    def record(name, rows):
        newest.run(NETWORK + f"for _ in range(4): step(torch.ones({rows}, 1024, device='cuda'))")
        Path("sink").rename(name)

    def compare(*arguments):
        command = [newest.binary, "compare", "--check", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    for name, rows in {"a": 65536, "same": 65536, "higher": 73000}.items():
        record(name, rows)
    kinds = "sample,breakdown,phase_enter,phase_exit,start,stop"
    subprocess.check_call([newest.binary, "export", "a", "--event-type", kinds, "-o", "base.jsonl"])
    assert [compare("base.jsonl", it).returncode for it in ("same", "higher")] == [0, 2]
    assert (
        compare("higher", "a").returncode
        == compare("a", "higher", "--tolerance", "1GiB").returncode
        == 0
    )
    found = json.loads(compare("base.jsonl", "higher", "--json", "--html", "page.html").stdout)
    device = found["devices"][0]
    assert found["regressed"] and 0.09 < found["peak_change_bytes"] / device["peak_a"] < 0.12
    assert "step / backward" in [row["phase"] for row in found["phases"]]
    assert "activations" in compare("base.jsonl", "higher").stdout
    assert "step 2" in Path("page.html").read_text()
