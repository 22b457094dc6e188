"""Leak detection on seeded and recorded runs, beside a least-squares slope.

The method was tuned on one half of the seeds and recordings, and so is the slope's threshold here.
Every figure is from the other half.
"""

from __future__ import annotations

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from typing import Any

from harness import ROOT, Bench, Row

# The first seed of each kind, for tuning and for reporting, and how many runs it has in a half.
SEEDS = {"healthy": (0, 10_000, 1000), "leaking": (2000, 12_000, 300)}
LOOKALIKES = (14_000, 100)
CAPTURES = 12
PHASES = ["data", "forward", "backward", "optimizer", "log"]


@dataclass(frozen=True)
class Run:
    """What benches/internal/leaks saw of one run, with the truth about it."""

    seen: dict[str, Any]
    job: dict[str, Any]
    onset: float
    oom_at: float

    @property
    def leaker(self) -> Any:
        return self.seen[str(self.job["leak"]["rank"])]

    @property
    def innocent(self) -> list[Any]:
        return [
            rank for rank in self.seen.values() if not self.job["leak"] or rank is not self.leaker
        ]

    @property
    def flagged(self) -> bool:
        return any(rank["first_flagged"] is not None for rank in self.innocent)

    @property
    def found(self) -> bool:
        deadline = self.onset + (self.oom_at - self.onset) / 3
        return (self.leaker["found"] or self.oom_at) <= deadline and not self.flagged

    @property
    def left_halfway(self) -> float:
        return (self.oom_at - self.onset) / 2

    @property
    def phases_span_samples(self) -> bool:
        """Each phase has counters of its own, or spans at least three samples."""
        marks = self.job["marks"]
        return bool(marks == "fresh" or (marks == "stale" and self.job["step_seconds"] >= 10))

    @property
    def has_twin(self) -> bool:
        """A leak in another phase would give the same memory at every phase's edges.

        A lone rank that leaks from its first step has no healthy steps to be compared with, so
        its leak hides in any phase that moves a fixed amount: gradients, or an unvarying batch.
        """
        job, leak = self.job, self.job["leak"]
        if job["ranks"] > 1 or leak.get("from_step") != 0:
            return False
        if job["jitter"] == 0:
            return bool(leak["phase"] != "log")
        return bool(job["layered"] and leak["phase"] in ("backward", "optimizer"))

    def slope_flags(self, threshold: float) -> bool:
        return any(rank["slope_weight"] > threshold for rank in self.innocent)

    def slope_finds(self, threshold: float) -> bool:
        return self.leaker["early_slope_weight"] > threshold and not self.slope_flags(threshold)

    def error(self, forecast: float | None) -> float:
        return float("inf") if forecast is None else abs(forecast / self.left_halfway - 1)


def runs(output: str, jobs: list[dict[str, Any]] | None = None) -> list[Run]:
    lines = [json.loads(line) for line in output.splitlines()]
    return [
        Run(line["seen"], jobs[index] if jobs else line["job"], line["onset"], line["oom_at"] or 0)
        for index, line in enumerate(lines)
    ]


def simulated(bench: Bench, kind: str, first: int, count: int) -> list[Run]:
    return runs(bench.internal("leaks", "simulate", str(first), str(count), kind))


def captured(bench: Bench) -> list[Run]:
    """Runs of make_capture.py. Every other one leaks until it runs out of memory."""
    paths, jobs = [], []
    for seed in range(100, 100 + 2 * CAPTURES):
        draw = random.Random(seed)
        ranks, phase = draw.choice([1, 2]), PHASES[seed // 2 % len(PHASES)]
        options = ["--seed", str(seed), "--ranks", str(ranks), "--seconds", "1200"]
        leak = {"rank": draw.randrange(ranks), "phase": phase} if seed % 2 else None
        if leak:
            mib = 20 if seed == 101 else round(100 * 10 ** draw.random())
            options[-1] = str(12 * 45_000 // mib)
            options += ["--leak", f"{leak['rank']}:{phase}:{mib}"]
        paths.append(str(bench.capture(f"leaks-{seed}", *options)))
        jobs.append({"leak": leak, "marks": "stale", "step_seconds": 12, "ranks": ranks})
    return runs(bench.internal("leaks", "replay", *paths), jobs)


def recorded(bench: Bench) -> list[Run]:
    paths = sorted((ROOT / "benches" / "recordings").glob("*-2.jsonl.gz"))
    names = [path.name.split("-") for path in paths]
    jobs = [
        {"leak": {"rank": 0, "phase": name[1]} if name[0] == "leak" else None} for name in names
    ]
    return runs(bench.internal("leaks", "replay", *map(str, paths)), jobs)


def best_threshold(healthy: list[Run], leaking: list[Run]) -> float:
    def mistakes(threshold: float) -> float:
        missed = sum(not run.slope_finds(threshold) for run in leaking) / len(leaking)
        return missed + sum(run.slope_flags(threshold) for run in healthy) / len(healthy)

    return min((step / 100 for step in range(1, 60)), key=mistakes)


def share(outcomes: list[bool]) -> str:
    return f"{sum(outcomes)} of {len(outcomes):,} ({100 * sum(outcomes) / len(outcomes):.1f} %)"


def phase_row(what: str, leaks: list[Run], moment: str = "halfway", target: bool = False) -> Row:
    said = [(run.leaker[moment]["phase"], run.job["leak"]["phase"]) for run in leaks]
    right = [named == true for named, true in said]
    wrong = sum(named not in (None, true) for named, true in said)
    text = f"{share(right)}; {wrong} wrong, the rest unnamed"
    if not target:
        return Row(what, text)
    return Row(what, text, target="at least 90 %", met=sum(right) >= 0.9 * len(right))


def seeded_rows(bench: Bench, threshold: float) -> Iterator[Row]:
    captures = captured(bench)
    seeded = [run for kind, (_, *half) in SEEDS.items() for run in simulated(bench, kind, *half)]
    healthy = [run for run in seeded + captures if not run.job["leak"]]
    leaking = [run for run in seeded + captures if run.job["leak"]]

    found = [run.found for run in leaking]
    slope = f"slope: {share([run.slope_finds(threshold) for run in leaking])}"
    what = "Leaks found, on the right rank alone, within a third of the time to OOM"
    yield Row(what, share(found), slope, "at least 95 %", sum(found) >= 0.95 * len(found))

    flagged = [run.flagged for run in healthy]
    slope = f"slope: {share([run.slope_flags(threshold) for run in healthy])}"
    what = "Healthy runs flagged at any moment"
    yield Row(what, share(flagged), slope, "at most 1 %", sum(flagged) <= 0.01 * len(flagged))
    dead = [any(rank["called_dead"] for rank in run.seen.values()) for run in healthy]
    yield Row("Healthy runs with a rank called dead", share(dead))

    ranges = [run.leaker["halfway"]["forecast"] for run in leaking]
    error = median(run.error(times and times[1]) for run, times in zip(leaking, ranges))
    by_slope = median(run.error(run.leaker["halfway"]["slope_forecast"]) for run in leaking)
    what = "Median error of the forecast halfway to the OOM"
    yield Row(what, f"{error:.1%}", f"slope: {by_slope:.1%}", "at most 10 %", error <= 0.1)
    within = [bool(t) and t[0] <= run.left_halfway <= t[2] for run, t in zip(leaking, ranges)]
    yield Row("OOMs within the range given then", share(within))

    phased = [run for run in leaking if run.phases_span_samples]
    yield phase_row("Right phase, where phases span several samples", phased, target=True)
    telling = [run for run in phased if not run.has_twin]
    yield phase_row("... where no other phase's leak would look the same", telling)
    yield phase_row("... in jobs of several ranks", [r for r in phased if r.job["ranks"] > 1])
    yield phase_row("... in jobs of one rank", [r for r in phased if r.job["ranks"] == 1])
    yield phase_row("... in runs of make_capture.py", [r for r in captures if r.job["leak"]])


def measure(bench: Bench) -> Iterator[Row]:
    tuning = [simulated(bench, kind, first, count) for kind, (first, _, count) in SEEDS.items()]
    threshold = best_threshold(*tuning)
    yield from seeded_rows(bench, threshold)

    alike = simulated(bench, "lookalike", *LOOKALIKES)
    at_end = [any(rank["last"]["leak"] for rank in run.seen.values()) for run in alike]
    text = f"{share([run.flagged for run in alike])}; {sum(at_end)} still at the end"
    yield Row("Long even cache fills and rarely collected garbage, flagged", text)

    real = recorded(bench)
    leaks, sound = [run for run in real if run.job["leak"]], [r for r in real if not r.job["leak"]]
    for what, ours, by_slope in [
        ("leaks reported at the end", [run.leaker["last"]["leak"] for run in leaks],
         [run.leaker["slope_weight"] > threshold for run in leaks]),
        ("runs with no leak in their code flagged", [run.flagged for run in sound],
         [run.slope_flags(threshold) for run in sound]),
    ]:  # fmt: skip
        yield Row(f"PyTorch on the CPU: {what}", share(ours), f"slope: {share(by_slope)}")
    yield phase_row("PyTorch on the CPU: right phase", leaks, moment="last")

    for name, cost in json.loads(bench.internal("leaks", "cost")).items():
        text = f"{cost['event'] * 1e9:.0f} ns an event; {cost['review'] * 1e3:.2f} ms a review"
        idle = f"{cost['idle_review'] * 1e3:.2f} ms with no news"
        yield Row(f"Analysis of 1,024 ranks ({name.replace('_', ' ')})", f"{text}, {idle}")
