"""The census on the real frameworks: simulated cards, notebooks, pyplot, and some of the exam."""

import json
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from simulated import MIB, ROOT, Cuda, python_with
from stormlog.telemetry import load_telemetry_events
from termlab import Terminal

TRAINING = """
    model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.ReLU()).cuda()
    optimizer, kept = torch.optim.SGD(model.parameters()), []
    batch = torch.empty(1280, 1024, device="cuda")
    began = time.monotonic()
    while not count('"event_type":"warning"') and time.monotonic() < began + 120:
        for _ in range(10):
            optimizer.zero_grad()
            model(batch).sum().backward()
            optimizer.step()
            {keep}
            time.sleep(0.05)
"""


def line_of(text):
    lines = Path("job.py").read_text().splitlines()
    return 1 + next(number for number, line in enumerate(lines) if text in line)


def run(binary, script, *arguments):
    Path("job.py").write_text(textwrap.dedent(script))
    job = [python_with("newest"), "job.py", *arguments]
    command = [binary, "run", "--headless", "--sink", "sink", "--", *job]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    report = json.loads(subprocess.check_output([binary, "report", "--json", "sink"]))
    return done, report["findings"]


def only(findings, kind):
    [found] = [it for it in findings if it["kind"] == kind and it["device"] != "host"]
    return found


@pytest.mark.parametrize(
    ("keep", "fix"),
    [
        ("kept.append(model(batch).detach()[0, 0])", "deque(maxlen=N)"),
        ("kept.append(model(batch).sum())", "loss.item()"),
    ],
    ids=["a view", "a graph"],
)
def test_a_leak_on_a_card_has_its_holder_its_line_and_its_size_for_each_step(cuda, keep, fix):
    cuda.run(TRAINING.format(keep=keep))
    [leak] = [it for it in cuda.findings("leak") if it["device_id"] == 0]
    assert (leak["holder"], leak["site"]["line"]) == ("kept", line_of(keep))
    assert leak["bytes_per_step"] == pytest.approx(5 * MIB, rel=0.1)
    assert "census" in {event.event_type for event in load_telemetry_events("sink")}
    assert leak["step"] > 0 and fix in leak["advice"][0]
    # PyTorch 2.8 cannot show what a graph has saved without running the job's hooks.
    assert leak["holder_detail"]["is_guess"] == (cuda.is_oldest and fix == "loss.item()")


def test_a_rank_on_a_card_that_leaks_host_memory_is_named_and_alerted_at_the_right_time(binary):
    cuda, began = Cuda(binary, "newest"), time.time_ns()
    keep = 'if os.environ["RANK"] == "1": kept.append(torch.ones(MIB // 4))'
    cuda.run_ranks(2, TRAINING.format(keep=keep))
    [leak] = [it for it in cuda.findings("leak") if it["holder"]]
    assert (leak["rank"], leak["holder"], leak["site"]["line"]) == (1, "kept", line_of(keep))
    assert min(it["timestamp_ns"] for it in cuda.records("warning")) > began
    assert [it["device_id"] for it in cuda.report()["devices"]] == [0, 0]
    with Terminal([binary, "--follow", "sink"], (160, 48)) as screen:
        assert screen.wait_for(r"trend +\+[\d.]+ MiB/s", 30), screen.text()


def test_an_oom_on_a_card_lists_what_holds_it(cuda):
    script = """
        class Hooked(torch.Tensor):
            @classmethod
            def __torch_function__(cls, *args, **kwargs): os._exit(3)
        def refuse(_): os._exit(4)
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: [tensor], refuse):
            loss = torch.ones(8, device="cuda", requires_grad=True).exp()
        model = torch.nn.ModuleDict({"head": torch.nn.Linear(1 << 15, 1 << 16, device="cuda")})
        hooked = hold(4 * GIB).as_subclass(Hooked)
        def forward():
            activations = [hold(10 * GIB) for _ in range(6)]
            hold(20 * GIB)
        forward()
    """
    told = " ".join(cuda.run(script, status=1).stderr.split())
    assert "60.0 GiB held by activations in forward(), a list of 6 tensors" in told
    assert "8.0 GiB held by model.head.weight" in told and "4.0 GiB held by hooked" in told
    assert cuda.findings("oom")[0]["holder"] == "activations in forward()"


def test_the_census_of_a_caught_oom_leaves_the_memory_free_for_a_retry(cuda):
    script = """
        import gc
        gc.disable()
        def attempt(size):
            activations = hold(50 * GIB)
            return hold(size).numel()
        try: attempt(50 * GIB)
        except torch.OutOfMemoryError as error: print(error)
        assert torch.cuda.memory_allocated() == 0
    """
    cuda.run(script)
    assert cuda.findings("oom")[0]["holder"] == "activations in attempt()"


def test_the_stored_traceback_of_a_notebook_is_named(binary):
    script = '''
        import time
        from IPython.core.interactiveshell import InteractiveShell
        CELL = """
        import numpy as np
        def fit():
            activations = np.ones(400 << 17)
            return np.ones(1 << 47)
        fit()
        """
        InteractiveShell.instance(colors="nocolor", xmode="Minimal").run_cell(CELL)
        time.sleep(3)
    '''
    oom = next(it for it in run(binary, script)[1] if it["kind"] == "oom")
    assert oom["holder"].startswith("sys.last_") and oom["holder"].endswith(".activations")
    assert "The stored traceback keeps 400 MiB" in oom["advice"][0]


def test_the_logits_that_an_evaluation_keeps_are_named(binary):
    script = """
        import resource, torch
        from transformers import Trainer, TrainingArguments
        torch.set_num_threads(1)
        class Tiny(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.embed, self.head = torch.nn.Embedding(4000, 8), torch.nn.Linear(8, 4000)
            def forward(self, input_ids, labels):
                logits = self.head(self.embed(input_ids))
                return {"loss": logits.mean(), "logits": logits}
        rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(4000, (4000, 32))]
        settings = TrainingArguments("out", max_steps=3, use_cpu=True, save_strategy="no")
        trainer = Trainer(Tiny(), settings, train_dataset=rows, compute_metrics=lambda got: {})
        trainer.train()
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (700 << 20),) * 2)
        trainer.evaluate(rows)
    """
    oom = next(it for it in run(binary, script)[1] if it["kind"] == "oom")
    assert oom["holder"].startswith("all_preds"), oom
    assert "keeps every batch's logits" in oom["advice"][0]


def test_figures_that_are_never_closed_are_named_beside_a_tracer_of_the_jobs_own(binary):
    script = """
        import glob, sys, time, warnings, numpy as np, matplotlib.pyplot as plt
        warnings.simplefilter("ignore")
        def log_sample(picture):
            plt.figure().figimage(picture)
        def tracer(*_): pass
        sys.settrace(tracer)
        for epoch in range(300):
            log_sample(np.random.rand(500, 500))
            time.sleep(0.3)
            if any('"warning"' in open(name).read() for name in glob.glob("sink/*.jsonl")): break
        assert sys.gettrace() is tracer
    """
    done, findings = run(binary, script)
    leak = only(findings, "leak")
    assert (done.returncode, leak["holder"]) == (0, "pyplot's open figures")
    assert (leak["site"]["line"], leak["site"]["function"]) == (line_of("figimage"), "log_sample")
    assert "plt.close" in leak["advice"][0]


@pytest.mark.parametrize(
    "jobs",
    [("native_malloc", "kept_jax_arrays"), ("worker_transform_history", "bounded_replay_buffer")],
)
def test_some_jobs_of_the_exam(binary, jobs):
    exam = [sys.executable, ROOT / "benches/exam.py", "--binary", binary, "--every", "5"]
    exam += ["--scratch", "recordings"]
    done = subprocess.run([*exam, *jobs, "--seconds", "60"], capture_output=True, text=True)
    # A wrong answer is in bold.
    assert done.returncode == 0 and "**" not in done.stdout, done.stdout + done.stderr
    assert all(f"| {job} |" in done.stdout for job in jobs)
