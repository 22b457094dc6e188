"""Sets up the real binary to be pictured: simulated cards, recordings, a job and remote hosts."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / "tests" / "tools"
# The scripts import termlab from there, after this module.
sys.path.append(str(TOOLS))

from termlab import Terminal  # noqa: E402

SMALL, LARGE = (80, 24), (160, 48)

# A job on the stand-in torch. It ends with the folder that it runs in.
JOB = """\
import os, sys, time, stormlog_probe, torch
for step in range(int(sys.argv[1])):
    with stormlog_probe.phase("forward"):
        torch.cuda.hold(0, 44 + step * int(sys.argv[2]) + step % 3, cached=3)
        time.sleep(0.2)
    with stormlog_probe.phase("backward"):
        torch.cuda.hold(0, 26 + step * int(sys.argv[2]), cached=21)
        time.sleep(0.2)
    print(f"step {step}  loss {3 / (step + 1) ** 0.3:.4f}")
    if not os.path.exists("train.py"):
        break
"""
# A job on the real PyTorch that keeps its losses with their graphs.
LEAKING_JOB = """\
import time
import torch
from torch import nn


class History:
    def __init__(self):
        self.losses = []

    def on_batch_end(self, model, batch):
        loss = model(batch).square().mean()
        self.losses.append(loss)


model = nn.Sequential(*[nn.Linear(4096, 4096, device="cuda") for _ in range(24)])
optimizer = torch.optim.AdamW(model.parameters())
callbacks = [History()]
for step in range(600):
    batch = torch.empty(192, 4096, device="cuda")
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
    for callback in callbacks:
        callback.on_batch_end(model, batch)
    time.sleep(0.2)
"""
CARD = """\
system driver=595.58.03 cuda=13.2
gpu 0 name="Simulated 24GB" total=24G cc=8.9 util=96 temp=66 power=390 power_limit=450
"""
# Names the machine, so that the pictures do not show the real one.
RENAMED = ["unshare", "--map-root-user", "--uts", "sh", "-c", 'hostname node-a && exec "$@"', "sh"]
# Runs the remote command here, as sshd would there.
SSH = """\
while [ "$1" != -- ]; do shift; done
[ "$2" != node-04 ] || { echo 'me@node-04: Permission denied (publickey).' >&2; exit 255; }
exec sh -c "exec $3"
"""


@dataclass(frozen=True)
class Stage:
    binary: Path
    folder: Path

    @classmethod
    def build(cls, profile: str, folder: Path) -> Stage:
        """Builds the binary, and fills the folder with what the pictures are of."""
        subprocess.run(["cargo", "build", "--quiet", "--profile", profile], cwd=ROOT, check=True)
        subprocess.run(["sh", str(TOOLS / "nvml-sim/build.sh"), str(folder / "driver")], check=True)
        capture = [sys.executable, str(TOOLS / "make_capture.py"), str(folder / "pretrain")]
        capture += ["--ranks", "256", "--seconds", "240", "--interval", "1", "--kill", "200:150"]
        capture += ["--leak", "77:optimizer:1200", "--spike", "13:100"]
        subprocess.run(capture, check=True, stdout=subprocess.DEVNULL)
        (folder / "corpus").symlink_to(ROOT / "tests/corpus")
        (folder / "leak-ddp").symlink_to(ROOT / "tests/corpus/runs/leak-ddp")
        (folder / "train.py").write_text(JOB)
        (folder / "job").mkdir()
        (folder / "job/train.py").write_text(LEAKING_JOB)
        (folder / "ssh").write_text(SSH)
        return cls(
            ROOT / "target" / ("debug" if profile == "dev" else profile) / "stormlog-tui", folder
        )

    def cards(self, scenario: str) -> dict[str, str]:
        """The variables that load the simulated NVIDIA driver."""
        scenario_file = TOOLS / "nvml-sim" / "scenarios" / f"{scenario}.txt"
        return {"LD_LIBRARY_PATH": str(self.folder / "driver"), "NVML_SIM_FILE": str(scenario_file)}

    def leaking_job(self) -> list[str]:
        """The arguments that run it on a simulated card, past the stand-in torch."""
        card = [str(TOOLS / "cuda-sim/cuda-sim"), str(ROOT / "target/cuda-sim")]
        script = f'PYTHONPATH="${{PYTHONPATH%%:*}}" exec {sys.executable} job/train.py'
        return ["run", "--", *card, "--scenario", "card.txt", "--", "sh", "-c", script]

    def card_of_job(self) -> dict[str, str]:
        """The variables with which a dashboard sees that card."""
        scenario = self.folder / "card.txt"
        scenario.write_text(CARD)
        return {"LD_LIBRARY_PATH": str(ROOT / "target/cuda-sim"), "NVML_SIM_FILE": str(scenario)}

    @contextmanager
    def ranks(self) -> Iterator[dict[str, str]]:
        """Eight idle processes on the simulated cards, as the variable that names them."""
        (self.folder / "finetune.py").write_text("import sys; sys.stdin.read()")
        with ExitStack() as stack:
            pids = []
            for rank in range(8):
                command = ["python3", "finetune.py", "--config", "configs/llama-8b.yaml"]
                env = {**os.environ, "RANK": str(rank), "WORLD_SIZE": "8"}
                process = subprocess.Popen(command, cwd=self.folder, env=env, stdin=subprocess.PIPE)
                pids.append(str(stack.enter_context(process).pid))
            yield {"NVML_SIM_PIDS": ",".join(pids)}

    def start(
        self, arguments: list[str], size: tuple[int, int], ready: str, env: dict[str, str]
    ) -> Terminal:
        """The dashboard, once `ready` is on its screen."""
        own = {"XDG_CONFIG_HOME": str(self.folder), "XDG_STATE_HOME": str(self.folder)}
        own["PYTHONPATH"] = str(TOOLS / "fake-torch")
        command = [*RENAMED, str(self.binary), *arguments]
        terminal = Terminal(command, size, {**own, **env}, self.folder)
        assert terminal.wait_for(ready, 120), terminal.text()
        return terminal
