//! The account of a job's end.

use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Job, assert_has, finish, signal};
use crate::support::{Running, corpus, wait_for};

fn gist(finding: &Value) -> Value {
    json!([finding["kind"], finding["cause"], finding["phase"]])
}

#[test]
fn a_real_host_oom_gives_a_post_mortem_and_a_bundle_that_says_the_same() {
    let job = Job::new(
        "import resource, stormlog_probe
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
sys.excepthook = sys.__excepthook__
with stormlog_probe.phase('train'), stormlog_probe.phase('load'): bytearray(8 << 30)",
    );
    let finished = job.finish("--oom-dir oom");
    assert_eq!(finished.code, Some(1));
    let account = [
        "the job ran out of host memory in train / load, under a ulimit -v of 2.0 GiB",
        "job.py:19",
        "limited to 2.0 GiB",
        "ulimit -v",
    ];
    assert_has(&finished.stderr, &account);
    assert_eq!(gist(&job.ending()), json!(["oom", "host", "train / load"]));
    let [bundle] = &job.bundles()[..] else { panic!("{:?}", job.bundles()) };
    for path in [bundle.to_str().unwrap(), "sink"] {
        assert_has(&job.run(&["report", path]).stdout, &account);
    }
    assert_has(&job.run(&["runs"]).stdout, &["failed with status 1", account[0]]);
    assert_has(&job.run(&["attach"]).stdout, &account);
}

#[test]
fn a_device_oom_has_its_sizes_its_call_sites_and_the_allocator_s_snapshot() {
    let job = Job::new(
        "import torch, stormlog_probe
torch.hold(1, 1); recorded('cuda')
torch.hold(1, 60); recorded(str(60 << 30))
with stormlog_probe.phase('forward'), stormlog_probe.capture_oom('step', batch=64): torch.hold(1, 90)",
    );
    let finished = job.finish("--oom-dir oom --oom-events 7 --trace-allocations");
    let account = [
        "on cuda:1 in forward: it asked for 30.0 GiB with 20.0 GiB free",
        "59.0 GiB held by",
        "job.py:18 (main)",
    ];
    assert_has(&finished.stderr, &account);
    assert_eq!(
        (&job.ending()["requested_bytes"], &job.ending()["device_id"]),
        (&json!(30_u64 << 30), &json!(1))
    );
    let bundle = &job.bundles()[0];
    let read =
        |name: &str| serde_json::from_slice::<Value>(&std::fs::read(bundle.join(name)).unwrap()).unwrap();
    assert!(bundle.join("cuda_allocator_snapshot.pickle").exists());
    assert_eq!(read("manifest.json")["reason"], "torch.OutOfMemoryError");
    assert_eq!(read("metadata.json")["custom_metadata"], json!({ "batch": 64 }));
    let events = read("events.json");
    assert!(events.as_array().unwrap().len() <= 7);
    assert_eq!(events.as_array().unwrap().last().unwrap()["event_type"], "error");
}

#[test]
fn an_oom_that_the_job_survives_is_only_info() {
    let job = Job::new(
        "import torch
torch.hold(0, 1); recorded('cuda')
try: torch.hold(0, 90)
except torch.OutOfMemoryError: print('a smaller batch, then')",
    );
    let finished = job.finish("");
    assert_eq!((finished.code, &*finished.stderr), (Some(0), ""));
    assert_eq!((&job.ending()["kind"], &job.ending()["severity"]), (&json!("oom"), &json!("info")));
}

#[test]
fn a_signal_is_an_oom_only_with_evidence() {
    let fill_shm = "open('dev/shm', 'w').write('67000000 67108864')";
    for (before, name, code, expected) in [
        ("oom_kill()", "SIGKILL", 137, json!(["oom", "host", "train"])),
        ("", "SIGKILL", 137, json!(["died", null, "train"])),
        (fill_shm, "SIGBUS", 128 + Signal::BUS.as_raw(), json!(["oom", "shm", "train"])),
        ("", "SIGBUS", 128 + Signal::BUS.as_raw(), json!(["died", null, "train"])),
    ] {
        let job = Job::new(&format!(
            "import resource, stormlog_probe
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
stormlog_probe.phase('train').__enter__(); recorded('process tree')
{before}
os.kill(os.getpid(), signal.{name})"
        ));
        let finished = job.finish("--oom-dir oom");
        assert_eq!((finished.code, gist(&job.ending())), (Some(code), expected.clone()), "{finished:?}");
        assert_has(&finished.stderr, &[&format!("killed by {name}"), "What to try"]);
        assert_eq!(job.bundles().len(), usize::from(expected[0] == "oom"));
        assert_eq!(finished.stderr.contains("--shm-size"), expected[1] == "shm");
    }
}

#[test]
fn the_rank_that_was_killed_is_named_and_not_those_that_followed_it() {
    for (before, kind) in [("", "died"), ("oom_kill()", "oom")] {
        let job = Job::new(&format!(
            "import subprocess, stormlog_probe, torch
if 'RANK' not in os.environ:
    ranks = [subprocess.Popen([sys.executable, 'job.py'], env={{**os.environ, 'RANK': rank, 'WORLD_SIZE': '3'}}) for rank in '012']
    ranks[1].wait(); time.sleep(0.1)
    for rank in ranks: rank.terminate(); rank.wait()
    sys.exit(1)
rank = int(os.environ['RANK'])
torch.hold(rank % 2, 10 + rank)
with stormlog_probe.phase('all_reduce'):
    if rank != 1: wait('never')
    for gib in (10, 11, 12): recorded(str(gib << 30))
    {before}
    os.kill(os.getpid(), signal.SIGKILL)"
        ));
        assert_has(&job.finish("").stderr, &[&format!("Post-mortem ({kind}): rank 1 "), "in all_reduce"]);
        assert_eq!((&job.ending()["kind"], &job.ending()["rank"]), (&json!(kind), &json!(1)));
    }
}

#[test]
fn a_worker_that_is_oom_killed_in_silence_is_noticed() {
    let job = Job::new(
        "worker = os.fork() or wait('never')
time.sleep(1.2)
oom_kill(); os.kill(worker, signal.SIGKILL); os.waitpid(worker, 0)
time.sleep(1.2)",
    );
    assert_has(&job.finish("").stderr, &["probably ran out of host memory: it lost python"]);
}

#[test]
fn a_process_watched_by_pid_gets_a_bundle_if_it_is_oom_killed() {
    for (events, bundles) in [("oom_kill 1\n", 1), ("oom_kill 0\n", 0)] {
        let job = Job::new("");
        let watched = Running(Command::new("sleep").arg("60").spawn().unwrap());
        let mut command = job.tool(&format!("record --sink sink --interval 0.05 --pid {}", watched.0.id()));
        let mut recorder = Running(command.stderr(Stdio::null()).spawn().unwrap());
        wait_for("a sample", || job.records("sample").pop());
        job.write("cgroup/memory.events", events);
        signal(watched.0.id(), Signal::KILL);
        wait_for("the recording's end", || recorder.0.try_wait().unwrap());
        let written: Vec<_> =
            std::fs::read_dir(job.path("state/stormlog-tui/oom")).into_iter().flatten().collect();
        assert_eq!(written.len(), bundles);
        for bundle in written {
            assert_eq!(job.endings(&bundle.unwrap().path())[0]["cause"], "host");
        }
        assert_eq!(job.ending()["kind"], if bundles == 1 { "oom" } else { "died" });
    }
}

#[test]
fn a_process_that_outlives_another_s_oom_kill_is_not_taken_for_its_victim() {
    let job = Job::new("");
    let watched = Running(Command::new("sleep").arg("60").spawn().unwrap());
    let mut command = job.tool(&format!("record --sink sink --interval 0.2 --pid {}", watched.0.id()));
    let mut recorder = Running(command.stderr(Stdio::null()).spawn().unwrap());
    wait_for("a sample", || job.records("sample").pop());
    job.write("cgroup/memory.events", "oom_kill 1\n");
    let before = job.records("sample").len();
    wait_for("later samples", || (job.records("sample").len() > before + 10).then_some(()));
    // Collected at once, as by a shell, so that nobody else learns how it ended.
    signal(watched.0.id(), Signal::TERM);
    drop(watched);
    wait_for("the recording's end", || recorder.0.try_wait().unwrap());
    assert_eq!(job.endings(Path::new("sink")), [Value::Null; 0]);
}

#[test]
fn the_package_s_own_bundles_get_a_post_mortem() {
    let report = |bundle: &str| Job::new("").run(&["report", corpus(bundle).to_str().unwrap()]).stdout;
    assert_has(&report("oom/cuda"), &["it asked for 2.0 GiB with 1017 MiB free", "smaller batch"]);
    assert_has(
        &report("oom/jax-cpu"),
        &["ran out of host memory", "256 KiB held by /home/user/train.py:216"],
    );
}

#[test]
fn a_run_folder_of_version_1_opens() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/run-v1");
    let mut command = Job::new("").tool("attach");
    command.arg(folder).current_dir("/");
    assert_has(&finish(command).stdout, &["the job was killed by SIGKILL in train"]);
}

#[test]
fn an_oom_bundle_of_version_2_opens() {
    let ending =
        &Job::new("").endings(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/oom-v2"))[0];
    assert_eq!((&ending["cause"], &ending["phase"]), (&"device".into(), &"forward".into()));
    assert_eq!(ending["requested_bytes"], 20_u64 << 30);
}

#[test]
fn each_run_in_a_sink_has_its_own_exit_status() {
    let job = Job::new("recorded('sample')\nif not os.path.exists('again'): os.kill(os.getpid(), 15)");
    assert_eq!(job.finish("").code, Some(143));
    assert_eq!(job.records("stop").last().unwrap()["metadata"]["exit_status"], 143);
    job.write("again", "");
    assert_eq!(job.finish("").code, Some(0));
    let printed = job.run(&["attach"]).stdout;
    assert!(printed.lines().next().unwrap().ends_with(": finished"), "{printed}");
    assert_has(&printed, &["other runs"]);
}

#[test]
fn report_takes_a_runs_id_names_its_command_and_owns_up_to_a_short_run() {
    let job = Job::new("time.sleep(0.3)");
    assert_eq!(finish(job.tool("run --interval 0.05 -- python3 job.py")).code, Some(0));
    let id = job.runs()[0]["id"].as_str().unwrap().to_owned();
    let report = job.run(&["report", &id[id.len() - 4..], "--warn", "99", "--critical", "100"]).stdout;
    assert_has(&report, &[&format!("python3 job.py (run {id})"), "too short to rule out a leak"]);
    assert_has(&job.run(&["attach", "job.py"]).stderr, &["is not a run", "--follow"]);
}
