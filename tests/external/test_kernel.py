"""Our reports against a real kernel's own record, in the VM of tests/tools/kernel-vm."""

import json
import re
import subprocess
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

VM = Path(__file__).resolve().parents[1] / "tools/kernel-vm"
MIB = 1 << 20
LIMIT, SWAP = 200 * MIB, 256 * MIB
UNITS = {"B": 1, "KiB": 1 << 10, "MiB": MIB, "GiB": 1 << 30}


def cases(*names):
    return pytest.mark.parametrize("case", names, indirect=True)


# Each case has a fresh state folder, so its Python also compiles the probe.
PYTHON = 30 * MIB


class Case:
    """What one case left behind: the kernel's record, and ours."""

    def __init__(self, binary, folder):
        self.folder = folder
        self.exit_status = int(self.text("exit"))
        command = [binary, "report", "--json", "--check", folder / "sink"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode in (0, 2), done.stderr
        self.is_risk = done.returncode == 2
        self.report = json.loads(done.stdout)
        self.tree = self.report["devices"][0]
        self.host = next(row for row in self.report["limits"] if row["pool"] == "host")

    def text(self, name):
        return (self.folder / name).read_text()

    def table(self, name):
        """One of the kernel's files of keys and sizes, in bytes."""
        rows = re.findall(r"^(\S+?):? +(\d+)( kB)?$", self.text(name), re.MULTILINE)
        return {key: int(number) * (1024 if unit else 1) for key, number, unit in rows}

    def either(self, v2, v1):
        return v2 if (self.folder / v2).exists() else v1

    @property
    def status(self):
        return json.loads(self.text("status.json"))

    @property
    def victims(self):
        """The anonymous and shared memory of each process that the kernel killed, by pid."""
        line = r"Killed process (\d+) .* anon-rss:(\d+)kB.* shmem-rss:(\d+)kB"
        found = re.findall(line, self.text("dmesg"))
        return {int(pid): (int(own) + int(shared)) << 10 for pid, own, shared in found}

    def findings(self, *kinds):
        return [finding for finding in self.report["findings"] if finding["kind"] in kinds]

    @property
    def oom(self):
        found = self.findings("oom", "died")
        assert [finding["kind"] for finding in found] == ["oom"], self.report["findings"]
        return found[0]

    @property
    def last_sample(self):
        """Its memory's name, the size in use, the limit, and what sets that."""
        size = r"([\d.]+) (\w+)"
        line = rf"Last sample of (.+): {size} in use of {size} \(\d+ %(?:, limit: (.+))?\)"
        found = re.search(line, "\n".join(self.oom["evidence"]))
        assert found, self.oom["evidence"]
        name, used, unit, limit, limit_unit, source = found.groups()
        return name, float(used) * UNITS[unit], float(limit) * UNITS[limit_unit], source


@pytest.fixture(scope="session")
def results(request, binary, tmp_path_factory):
    """Runs the cases of the selected tests, in two VMs at a time."""
    wanted = defaultdict(set)
    for item in request.session.items:
        if item.path == Path(__file__):
            version, name = item.callspec.params["case"].split("-")
            wanted[version].add(name)
    folder = tmp_path_factory.mktemp("kernel")

    def boot(version, names):
        command = [VM / "boot", binary, folder / version, version, *names]
        subprocess.run(command, check=True, timeout=300 + 120 * len(names))

    subprocess.run([VM / "prepare"], check=True)
    halves = [(v, sorted(names)[half::2]) for v, names in wanted.items() for half in (0, 1)]
    with ThreadPoolExecutor(2) as pool:
        for booted in [pool.submit(boot, version, names) for version, names in halves if names]:
            booted.result()
    return folder


@pytest.fixture
def case(request, binary, results):
    return Case(binary, results.joinpath(*request.param.split("-")))


def near(size, mib):
    return pytest.approx(size, abs=mib * MIB)


@cases("v2-max", "v2-burst", "v2-namespace", "v2-nested", "v2-pid", "v1-max", "v1-nested")
def test_a_job_that_the_kernel_kills_at_its_cgroups_limit_ran_out_of_host_memory(case):
    held = case.victims[int(case.text("pid"))]
    assert (case.exit_status, case.oom["cause"], case.is_risk) == (137, "host", True)
    assert case.host["limit_bytes"] == LIMIT
    # Only a parent learns the final peak, so with --pid the last step is missing.
    assert case.tree["peak_allocated"] == near(held, 12 if case.folder.name == "pid" else 4)
    assert case.last_sample == ("host", near(LIMIT, 12), LIMIT, "cgroup")


@cases("v2-inspect")
def test_a_kill_during_an_inspection_is_an_oom(case):
    assert list(case.victims) == [int(case.text("pid"))]
    (log,) = case.folder.glob("state/*/runs/*/recorder.log")
    assert "a pending call was added" in log.read_text()
    assert (case.exit_status, case.oom["cause"], case.is_risk) == (137, "host", True)
    assert case.last_sample == ("host", near(LIMIT, 12), LIMIT, "cgroup")


@cases("v2-yama")
def test_yama_is_named_where_it_keeps_inspect_out(case):
    assert "ptrace_scope is 1, so only root may debug it; use sudo" in case.text("said_1")
    assert "ptrace_scope is 3, so nobody may debug it" in case.text("said_3")
    assert case.exit_status == 0 and case.tree["peak_allocated"] > 20 * MIB


@cases("v2-worker", "v2-worker_slow", "v2-respawn", "v1-worker")
def test_the_last_sample_is_from_before_a_worker_was_killed(case):
    assert list(case.victims) == [int(case.text("worker"))]
    assert case.oom["cause"] == "host"
    # The worker takes two steps of 16 MiB between samples.
    assert case.last_sample == ("host", near(LIMIT, 34), LIMIT, "cgroup")
    peak = int(case.text(case.either("end/memory.peak", "end/memory.max_usage_in_bytes")))
    assert case.host["peak_used"] == near(peak, 8)


@cases("v2-slurm", "v1-slurm")
def test_in_slurms_cgroups_the_steps_limit_binds_and_the_job_is_counted_whole(case):
    assert case.last_sample == ("host", near(LIMIT, 12), LIMIT, "cgroup")
    (job,) = case.report["jobs"]
    assert (job["job"], job["outcome"], job["host_limit_bytes"]) == ("7", "oom", 400 * MIB)
    assert job["peak_host_bytes"] == near(int(case.text("job_peak")), 12)


@cases("v2-tmpfs")
def test_files_in_memory_fill_the_cgroup_and_not_the_job(case):
    assert case.tree["peak_allocated"] == near(case.victims[int(case.text("pid"))], 10)
    assert case.last_sample == ("host", near(LIMIT, 18), LIMIT, "cgroup")


@cases("v2-global")
def test_without_a_cgroup_limit_it_is_the_ram_that_runs_out(case):
    total = case.table("end/meminfo")["MemTotal"]
    assert "global_oom" in case.text("dmesg")
    assert (case.oom["cause"], case.host["limit_bytes"]) == ("host", total)
    assert case.tree["peak_allocated"] == near(case.victims[int(case.text("pid"))], 10)
    assert case.last_sample == ("host", near(total, 20), near(total, 1), "RAM")


@cases("v2-high")
def test_memory_high_binds_while_it_stalls_the_job(case):
    high = int(case.text("live/memory.high"))
    assert case.table("live/memory.events")["high"] > 0 and not case.victims
    host = case.status["host"]
    assert (host["limit_bytes"], case.status["devices"][0]["limit_bytes"]) == (high, high)
    assert host["used_bytes"] == near(int(case.text("live/memory.current")), 4)
    assert case.host["limit_bytes"] == high
    pressure = case.findings("pressure")[0]
    assert pressure["severity"] == "critical" and "memory.high" in " ".join(pressure["evidence"])


@cases("v2-swap", "v1-swap")
def test_a_leak_goes_on_in_swap_until_that_is_full_too(case):
    reach = LIMIT + SWAP
    assert int(case.text("pid")) in case.victims
    leak = next(leak for leak in case.findings("leak") if leak["device"].startswith("pid"))
    # It asks for 16 MiB/s, less the time that it waits for the host's disk.
    assert 8 * MIB < leak["bytes_per_s"] < 19 * MIB
    assert case.tree["peak_allocated"] == near(reach, 30)
    assert case.oom["bytes_per_s"] == leak["bytes_per_s"]
    assert case.last_sample[1:] == (near(reach, 30), near(reach, 1), "cgroup + swap")


@cases("v2-swap_ok", "v1-swap_ok")
def test_a_job_that_fits_with_swap_is_counted_whole(case):
    assert (case.exit_status, case.findings("oom", "died", "leak")) == (0, [])
    pages, machine = case.table("live/smaps_rollup"), case.table("live/meminfo")
    tree, host = case.status["devices"][0], case.status["host"]
    assert pages["SwapPss"] > 80 * MIB
    assert tree["used_bytes"] == near(pages["Pss_Anon"] + pages["Pss_Shmem"] + pages["SwapPss"], 2)
    assert tree["swapped_bytes"] == near(pages["SwapPss"], 2)
    assert tree["limit_bytes"] == near(LIMIT + machine["SwapTotal"], 2)
    only_in_swap = machine["SwapTotal"] - machine["SwapFree"] - machine["SwapCached"]
    assert (host["limit_bytes"], host["swapped_bytes"]) == (LIMIT, near(only_in_swap, 4))
    assert case.tree["peak_allocated"] == near(tree["used_bytes"], 12)


@cases("v2-cache", "v1-cache")
def test_page_cache_is_not_use(case):
    stat, pages = case.table("live/memory.stat"), case.table("live/smaps_rollup")
    charged = int(case.text(case.either("live/memory.current", "live/memory.usage_in_bytes")))
    reclaimable = stat["active_file"] + stat["inactive_file"] + stat.get("slab_reclaimable", 0)
    assert charged > 0.9 * LIMIT
    assert case.status["host"]["used_bytes"] == near(charged - reclaimable, 1)
    tree = case.status["devices"][0]
    assert tree["allocated_bytes"] == near(pages["Pss_Anon"] + pages["Pss_Shmem"], 1)
    assert tree["reserved_bytes"] == near(pages["Pss"], 1)
    assert case.host["peak_used"] < LIMIT / 2
    assert (case.exit_status, case.is_risk) == (0, False)


@cases("v2-spikes", "v1-spikes")
def test_the_cgroups_peak_has_the_spikes_of_several_processes_together(case):
    peak = int(case.text(case.either("end/memory.peak", "end/memory.max_usage_in_bytes")))
    assert peak > 120 * MIB
    assert case.host["peak_used"] == near(peak, 8)
    assert 40 * MIB < case.tree["peak_allocated"] <= peak


@cases("v2-mapped_file")
def test_a_file_that_is_mapped_for_a_moment_is_no_peak(case):
    assert int(case.text("end/memory.peak")) > 120 * MIB
    assert case.tree["peak_allocated"] < PYTHON + 10 * MIB
    assert case.host["peak_used"] < PYTHON + 35 * MIB


@cases("v2-shm", "v2-sigbus")
def test_a_bus_error_with_a_full_dev_shm_ran_out_of_that(case):
    assert (case.oom["cause"], case.victims) == ("shm", {})
    # The job takes up to two steps of 8 MiB between samples.
    assert case.last_sample == ("shm", near(64 * MIB, 8), 64 * MIB, None)


@cases("v2-sigbus_unlinked")
def test_a_bus_error_ran_out_of_dev_shm_though_that_is_empty_again(case):
    assert (case.exit_status, case.victims) == (135, {})
    # The job takes 24 MiB at a time, and the third step does not fit.
    assert case.last_sample == ("shm", near(56 * MIB, 8), 64 * MIB, None)


@cases("v2-group", "v2-group_burst")
def test_the_recording_alone_tells_of_a_kill_of_the_whole_cgroup(case):
    assert case.table("end/memory.events")["oom_group_kill"] == 1
    assert int(case.text("pid")) in case.victims and "(stormlog-tui)" in case.text("dmesg")
    assert (case.host["limit_bytes"], case.report["skipped_lines"]) == (LIMIT, 0)
    assert 20 * MIB < case.tree["peak_allocated"] <= case.victims[int(case.text("pid"))] + MIB
    assert "probably" in case.oom["message"] and "memory.oom.group" in case.text("log")
    name, used, *limit = case.last_sample
    assert (name, limit) == ("host", [LIMIT, "cgroup"])
    # No sample sees the burst.
    assert used == near(LIMIT, 14) if case.folder.name == "group" else 20 * MIB < used <= LIMIT


@cases("v2-sibling", "v2-neighbour")
def test_another_process_that_is_killed_is_not_the_job(case):
    assert len(case.victims) == 1 and int(case.text("pid")) not in case.victims
    assert case.report["exit_status"] == case.exit_status
    assert case.tree["peak_allocated"] == near(PYTHON + 30 * MIB, 15)


# For each case: its one finding of an end, the file with that process's pid, the job's exit status,
# and whether `report --check` fails.
ENDINGS = {
    **dict.fromkeys(
        ["v2-max", "v2-burst", "v2-namespace", "v2-nested", "v2-pid", "v2-global", "v2-tmpfs"]
        + ["v2-swap", "v2-group", "v2-group_burst", "v1-max", "v1-nested", "v1-swap"],
        (("oom", "host"), "pid", 137, True),
    ),
    **dict.fromkeys(
        ["v2-worker", "v2-worker_slow", "v1-worker"], (("oom", "host"), "worker", 1, True)
    ),
    "v2-respawn": (("oom", "host"), "worker", 0, True),
    "v2-shm": (("oom", "shm"), "worker", 1, True),
    "v2-sigbus": (("oom", "shm"), "pid", 135, True),
    "v2-sigbus_unlinked": (("oom", "shm"), "pid", 135, True),
    "v2-neighbour": (("died", None), "pid", 137, True),
    "v2-high": (None, None, 130, True),
    # The job's cgroup was full, by swapping or by another process, and that is the one risk.
    **dict.fromkeys(["v2-sibling", "v2-swap_ok", "v1-swap_ok"], (None, None, 0, True)),
    **dict.fromkeys(
        ["v2-cache", "v1-cache", "v2-spikes", "v1-spikes", "v2-mapped_file"],
        (None, None, 0, False),
    ),
}


@cases(*ENDINGS)
def test_each_case_has_the_right_cause_process_and_exit_codes(request, case):
    ending, process, exit_status, is_risk = ENDINGS[request.node.callspec.params["case"]]
    found = [(it["kind"], it["cause"], it["pid"]) for it in case.findings("oom", "died", "failed")]
    assert found == ([(*ending, int(case.text(process)))] if ending else [])
    assert (case.exit_status, case.is_risk) == (exit_status, is_risk), case.report["findings"]
    if exit_status == 0 and not ending:
        risks = {it["kind"] for it in case.report["findings"] if it["severity"] != "info"}
        assert risks <= {"pressure"}
