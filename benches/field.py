#!/usr/bin/env python3
"""Score `report --json` on a folder of other people's files, against its `answers.json`."""

from __future__ import annotations

import argparse
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from harness import ROOT

Json = dict[str, Any]
# What a user would type for the files that have no header.
COLUMNS = {
    "gpu-04.csv": "timestamp,utilization.gpu,utilization.memory,memory.used,memory.free,"
    "temperature.gpu,power.draw",
    "gpu-05.log": "timestamp,name,utilization.gpu,utilization.memory,memory.total,memory.free,"
    "memory.used",
}
Check = tuple[str, Any, Any, bool]


def same(name: str, got: Any, wanted: Any) -> Check:
    return name, got, wanted, got in wanted if isinstance(wanted, list) else got == wanted


def near(name: str, got: float | None, wanted: float | None) -> Check:
    is_right = (
        got == wanted if got is None or wanted is None else abs(got - wanted) <= 0.01 * wanted
    )
    return name, got, wanted, is_right


def place(site: Json | None) -> str | None:
    return f"{PureWindowsPath(site['file']).name}:{site['line']}" if site else None


def of_kind(report: Json, kind: str) -> list[Json]:
    return [finding for finding in report["findings"] if finding["kind"] == kind]


def check_log(report: Json, answer: Json) -> Iterator[Check]:
    ooms = of_kind(report, "oom")
    yield same("oom", bool(ooms), bool(answer["oom"]))
    first = next(iter(ooms or of_kind(report, "failed")), {})
    yield same("raised_at", place(first.get("site")), answer["raised_at"])
    if answer["oom"]:
        yield same("cause", first.get("cause"), answer["cause"])
        yield same("reason", first.get("reason"), answer["reason"])
        yield near("requested", first.get("requested_bytes"), answer["requested_bytes"])
        yield same("ranks", sorted(it["rank"] for it in ooms), [answer["ranks"] or [0]])
    else:
        message = first.get("message", "")
        yield "error", message, answer["error"], answer["error"] in message
        yield same("verdict", report["verdict"], ["unknown"] + ["clear"] * (answer["oom"] is False))


def check_snapshot(report: Json, answer: Json) -> Iterator[Check]:
    found = {str(it["device_id"]): it for it in report["snapshots"]}
    yield same("devices", sorted(found), [sorted(answer["devices"])])
    for index in found.keys() & answer["devices"].keys():
        got, wanted = found[index], answer["devices"][index]
        yield from (same(it, got[it], wanted[it]) for it in ("reserved_bytes", "allocated_bytes"))
        yield near("peak", got["peak_allocated"], wanted["peak_allocated"])
        top = place(next(iter(got["sites"]), None))
        yield same("top_site", top, [wanted["top_site"], *wanted["top_site_ties"]])


def check_series(report: Json, answer: Json) -> Iterator[Check]:
    def highest(rows: list[Json], key: str) -> Any:
        return max((row[key] for row in rows if row.get(key) is not None), default=None)

    cards = [it for it in report["devices"] if it["device_id"] >= 0]
    hosts = [it for it in report["devices"] if it["device_id"] < 0]
    yield same("devices", len(cards), answer["devices"])
    yield near("peak_used", highest(cards, "peak_device_used"), answer["peak_used"])
    yield near("peak_allocated", highest(cards, "peak_allocated"), answer["peak_allocated"])
    if answer["limit_bytes"]:
        yield near("limit", highest(cards, "limit_bytes"), answer["limit_bytes"])
    host_peak = highest(hosts, "peak_device_used") or highest(report["limits"], "peak_used")
    yield near("host_peak", host_peak, answer["host_peak"])
    yield same("oom", bool(of_kind(report, "oom")), answer["oom"])


def faults(binary: Path, file: Path, answer: Json) -> list[str]:
    flags = ["--columns", COLUMNS[file.name]] if file.name in COLUMNS else []
    done = subprocess.run(
        [binary, "report", "--json", file, *flags], capture_output=True, text=True
    )
    if done.returncode:
        return [done.stderr.strip()]
    report = json.loads(done.stdout)
    check = check_series if "growth" in answer else check_log if "oom" in answer else check_snapshot
    checks = list(check(report, answer))
    if answer.get("growth", "none") == "none":
        checks.append(same("leaks", len(of_kind(report, "leak")), 0))
    return [
        f"{name} is {got}, not {wanted}" for name, got, wanted, is_right in checks if not is_right
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/debug/stormlog-tui")
    args = parser.parse_args()
    answers = json.loads((args.folder / "answers.json").read_text())
    found = {name: faults(args.binary, args.folder / name, it) for name, it in answers.items()}
    for name, wrong in found.items():
        if wrong:
            print(f"{name}: {'; '.join(wrong)}")
    print(f"{sum(not wrong for wrong in found.values())} of {len(found)} files give their answers")


if __name__ == "__main__":
    main()
