//! Whose death it was, and why: OOMs that are caught, outlived, or another process's.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use super::{Job, assert_has, finish, signal};
use crate::support::{Running, wait_for};

/// `fit` asks for a pebibyte, on line 17 of the script.
const FIT: &str = "import logging, subprocess, traceback
def fit(): bytearray(1 << 50)
";

impl Job {
    /// The exit status of `report --check`, and the findings about how processes ended.
    fn checked(&self) -> (Option<i32>, Vec<Value>) {
        let report = self.run(&["report", "--check", "--json", "--warn", "99", "--critical", "100", "sink"]);
        let mut findings: Value = serde_json::from_str(&report.stdout).unwrap();
        let findings = findings["findings"].as_array_mut().unwrap();
        findings.retain(|finding| ["oom", "died", "failed"].iter().any(|kind| finding["kind"] == *kind));
        (report.code, findings.clone())
    }

    fn kinds(&self) -> (Option<i32>, Vec<String>) {
        let (code, findings) = self.checked();
        let text = |finding: &Value, key: &str| finding[key].as_str().unwrap().to_owned();
        (code, findings.iter().map(|found| text(found, "kind") + " " + &text(found, "severity")).collect())
    }

    /// Runs it, kills it with its recorder once `ready` holds for a sample of the host, and gives
    /// what `run` said.
    fn kill_with_recorder(&self, first: Option<Signal>, ready: impl Fn(&Value) -> bool) -> String {
        let mut command = self.launch("");
        command.process_group(0).stderr(File::create(self.path("told")).unwrap());
        let mut run = Running(command.spawn().unwrap());
        wait_for("the phase", || self.records("phase_enter").pop());
        first.inspect(|first| signal(run.0.id(), *first));
        wait_for("a sample", || {
            self.records("sample").pop().and(self.records("limit_sample").into_iter().find(&ready))
        });
        kill_process_group(Pid::from_child(&run.0), Signal::KILL).unwrap();
        run.0.wait().unwrap();
        fs::read_to_string(self.path("told")).unwrap()
    }
}

#[test]
fn an_oom_that_is_caught_printed_and_followed_by_an_exit_is_why_the_job_ended() {
    for handler in [
        "traceback.print_exc(); sys.exit(1)",
        "print('failed:', error); raise SystemExit(1)",
        "logging.exception('training failed'); status = 1",
        "print(repr(error), flush=True); os._exit(1)",
        "import atexit; atexit.register(time.sleep, 2); print(error); sys.exit(1)",
    ] {
        let job = Job::new(&format!(
            "{FIT}open('pid', 'w').write(str(os.getpid()))
try: fit()
except MemoryError as error: {handler}
sys.exit(status)"
        ));
        let finished = job.finish("");
        assert_eq!(
            (finished.code, job.kinds()),
            (Some(1), (Some(2), vec!["oom critical".into()])),
            "{handler}"
        );
        let oom = &job.checked().1[0];
        assert_eq!(
            json!([oom["cause"], oom["site"]["line"], oom["site"]["function"]]),
            json!(["host", 17, "fit"])
        );
        assert_eq!(oom["pid"].to_string(), fs::read_to_string(job.path("pid")).unwrap());
        assert_has(&finished.stderr, &["the job ran out of host memory"]);
    }
}

#[test]
fn an_oom_that_is_printed_after_its_handler_counts_too() {
    for ending in ["print(text, file=sys.stderr); sys.exit(1)", "sys.exit(text)"] {
        let job = Job::new(&format!(
            "{FIT}try: fit()\nexcept MemoryError: text = traceback.format_exc()\n{ending}"
        ));
        job.finish("");
        assert_eq!(job.kinds(), (Some(2), vec!["oom critical".into()]), "{ending}");
        assert_eq!(job.checked().1[0]["site"]["function"], "fit");
    }
}

#[test]
fn an_oom_that_the_job_outlived_is_no_risk_however_the_job_ends() {
    let printed = "try: fit()\nexcept MemoryError: traceback.print_exc()\n";
    let swallowed =
        "import torch\ntorch.hold(0, 1)\ntry: torch.hold(0, 90)\nexcept torch.OutOfMemoryError: pass\n";
    let in_child = "subprocess.run([sys.executable, '-c', 'bytearray(1 << 50)'])\n";
    for (oom, rest, expected) in [
        (printed, "", &["oom info"][..]),
        (printed, "time.sleep(2); print('bad config'); sys.exit(3)", &["oom info"]),
        (printed, "raise ValueError('bad labels')", &["oom info", "failed info"]),
        (swallowed, "raise ValueError('bad labels')", &["oom info", "failed info"]),
        (swallowed, "time.sleep(2); sys.exit(3)", &["oom info"]),
        (in_child, "", &["oom info"]),
    ] {
        let job = Job::new(&format!("{FIT}{oom}{rest}"));
        let finished = job.finish("");
        let (code, mut kinds) = job.kinds();
        kinds.sort_by(|a, b| b.cmp(a));
        assert_eq!(
            (code, kinds),
            (Some(0), expected.iter().map(|kind| (*kind).into()).collect()),
            "{oom}{rest}"
        );
        assert!(!finished.stderr.contains("stormlog-tui"), "{finished:?}");
    }
}

#[test]
fn an_error_that_is_not_about_memory_is_a_failure_with_its_site() {
    for (call, command) in [
        ("load()", "python3 job.py"),
        ("load()", "sh wrapper.sh"),
        (
            "try: load()\nexcept KeyError as error: print('no such key:', error); sys.exit(1)",
            "python3 job.py",
        ),
    ] {
        let job = Job::new(&format!("def load(): {{}}['out of memory']\n{call}"));
        job.write("wrapper.sh", "python3 job.py || exit 1");
        assert_eq!(finish(job.tool(&format!("run --sink sink -- {command}"))).code, Some(1));
        assert_eq!(job.kinds(), (Some(0), vec!["failed info".into()]), "{call} by {command}");
        let failed = &job.checked().1[0];
        assert_eq!(json!([failed["site"]["line"], failed["site"]["function"]]), json!([16, "load"]));
        assert_has(failed["message"].as_str().unwrap(), &["failed with KeyError"]);
        assert!(job.records("error").is_empty(), "the package would count that as an OOM");
    }
}

#[test]
fn a_headless_job_s_errors_are_read_if_they_go_to_a_file_and_only_its_own() {
    let aborts = "echo '  what():  std::bad_alloc' >&2; ulimit -c 0; kill -ABRT $$";
    for (earlier, script, expected) in [("", aborts, &["oom critical"][..]), ("MemoryError\n", "exit 1", &[])]
    {
        let job = Job::new("");
        job.write("job.sh", script);
        job.write("errors", earlier);
        let mut command = job.tool("run --sink sink -- sh job.sh");
        command.stderr(File::options().append(true).open(job.path("errors")).unwrap()).status().unwrap();
        assert_eq!(job.kinds().1, expected, "{script}");
    }
}

#[test]
fn an_abort_with_a_full_address_space_probably_ran_out_of_that() {
    let job = Job::new(
        "import mmap, resource, stormlog_probe
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
held = mmap.mmap(-1, 1 << 30)
mapped = int(open('/proc/self/statm').read().split()[0]) * mmap.PAGESIZE
limit = mapped + (32 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
recorded(str(limit)); os.abort()",
    );
    assert_has(&job.finish("").stderr, &["probably ran out of", "ulimit -v", "SIGABRT"]);
    assert_eq!((job.kinds().0, &job.checked().1[0]["cause"]), (Some(2), &json!("host")));
}

#[test]
fn another_process_s_oom_kill_is_not_the_job_s() {
    let helper_leaves = "helper = os.fork() or (wait('go'), os._exit(0))
time.sleep(1.5); oom_kill(); touch('go'); os.waitpid(helper, 0); time.sleep(1.5)";
    let killed_later = "recorded('sample'); oom_kill(); time.sleep(4); os.kill(os.getpid(), signal.SIGKILL)";
    for (script, expected) in [(helper_leaves, &[][..]), (killed_later, &["died critical"])] {
        let job = Job::new(script);
        job.write("cgroup/memory.max", "1073741824");
        job.finish("");
        assert_eq!(job.kinds().1, expected, "{script}");
    }
}

#[test]
fn a_recording_that_ends_with_its_recorder_is_an_oom_only_with_a_sign_of_that() {
    let script = "import stormlog_probe
signal.signal(signal.SIGTERM, signal.SIG_IGN)
with stormlog_probe.phase('train'): wait('never')";
    for (flag, first, is_oom) in [("1", None, true), ("0", None, false), ("1", Some(Signal::TERM), false)] {
        let job = Job::new(script);
        job.write("cgroup/memory.oom.group", flag);
        let is_ready =
            |sample: &Value| first.is_none() || sample["metadata"]["stormlog_tui"]["terminating"] == true;
        assert_eq!(job.kill_with_recorder(first, is_ready).contains("memory.oom.group is set"), flag == "1");
        let (code, findings) = job.checked();
        assert_eq!((code, findings.len()), if is_oom { (Some(2), 1) } else { (Some(0), 0) }, "{findings:?}");
        for oom in findings {
            assert_has(oom["message"].as_str().unwrap(), &["probably ran out of", "in train"]);
            assert_eq!((&oom["cause"], &oom["pid"]), (&json!("host"), &job.runs()[0]["job_pid"]));
        }
    }
}

#[test]
fn the_recorder_logs_what_it_did_and_the_probe_tells_its_own_errors_on_request() {
    let job = Job::new("import stormlog_probe\nstormlog_probe._quietly(int, 'x')\nbytearray(1 << 50)");
    assert!(!job.finish("").stderr.contains("stormlog_probe["));
    let log =
        fs::read_to_string(format!("{}/recorder.log", job.runs()[0]["folder"].as_str().unwrap())).unwrap();
    assert_has(&log, &["the job started", "python3 job.py", "cause=Some(Host)", "failed with status 1"]);
    let mut command = job.launch("");
    command.env("STORMLOG_PROBE_DEBUG", "1").stdout(Stdio::null());
    assert_has(&finish(command).stderr, &["]: connected to", "]: ValueError(\"invalid literal"]);
}

#[test]
fn watching_the_job_s_writes_changes_neither_their_results_nor_their_errors() {
    let job = Job::new(
        "import stormlog_probe, traceback
class Logger: write = sys.stdout.write
assert Logger().write('four') == 4 and sys.stdout is sys.__stdout__
try: sys.stdout.write(b'bytes')
except TypeError as error: assert len(traceback.extract_tb(error.__traceback__)) == 1 or sys.version_info < (3, 11)
stormlog_probe.stop()
assert 'write' not in vars(sys.stdout) and 'write' not in vars(sys.stderr)",
    );
    let finished = job.finish("");
    assert_eq!((finished.code, &*finished.stdout, &*finished.stderr), (Some(0), "four", ""));
}
