//! A job behaves as it would without us, whatever becomes of the recorder.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

use super::{Job, assert_has, finish, signal};
use crate::support::{Finished, Running};

fn assert_unchanged(job: &Job, search_path: &str) -> Finished {
    let (mut bare, mut watched) = (Command::new("python3"), job.launch("--headless"));
    bare.arg("job.py").current_dir(job.path(""));
    for command in [&mut bare, &mut watched] {
        command.env("PYTHONPATH", job.path(search_path)).env("PYTHONWARNINGS", "error");
    }
    let (bare, watched) = (finish(bare), finish(watched));
    assert_eq!((&watched.stdout, &watched.stderr, watched.code), (&bare.stdout, &bare.stderr, bare.code));
    watched
}

#[test]
fn a_job_s_own_sitecustomize_runs_once_in_each_of_its_pythons() {
    let job = Job::new(
        "import subprocess, sitecustomize, threading
print(sitecustomize.MARK, threading.active_count(), 'torch' in sys.modules, flush=True)
subprocess.run([sys.executable, '-c', 'import helper'])
print('a warning', file=sys.stderr)
sys.exit(3)",
    );
    job.write("own/sitecustomize.py", "MARK = 'mine'\nprint('customised', flush=True)");
    job.write("own/helper.py", "print('helped')");
    let finished = assert_unchanged(&job, "own");
    assert_eq!(
        (&*finished.stdout, finished.code),
        ("customised\nmine 1 False\ncustomised\nhelped\n", Some(3))
    );
}

#[test]
fn a_project_s_modules_may_have_the_names_of_those_that_the_probe_uses() {
    for (folder, search_path) in [(".", "none"), ("own", "own")] {
        let job = Job::new("import json, resource, select\nprint(json.MARK, resource.MARK, select.MARK)");
        for name in ["json.py", "resource/__init__.py", "select.py"] {
            job.write(&format!("{folder}/{name}"), "MARK = 'mine'");
        }
        // Some builds of Python have `resource` or `select` built in, and fail either way.
        assert_unchanged(&job, search_path);
    }
}

#[test]
fn the_probe_leaves_no_module_loaded_but_itself_and_threading() {
    let listing =
        "print(*(name for name in sys.modules if name[0] != '_' and name not in sys.builtin_module_names))";
    let job = Job::new("");
    job.write("job.py", &format!("import sys\n{listing}"));
    let bare = job.finish("--no-probe").stdout;
    let watched = job.finish("--trace-allocations").stdout;
    let own = ["sitecustomize", "stormlog_probe", "threading"];
    let known: Vec<_> = bare.split_whitespace().chain(own).collect();
    assert!(watched.contains("stormlog_probe"));
    assert_eq!(watched.split_whitespace().find(|name| !known.contains(name)), None);
}

#[test]
fn a_callback_and_its_children_have_the_job_s_signal_mask() {
    let job = Job::new(
        "import torch, stormlog_probe
masks = []
def note(*_): masks.append(signal.pthread_sigmask(signal.SIG_BLOCK, []))
stormlog_probe.on_alert(note); stormlog_probe.on_cleanup(note)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
torch.hold(0, 70); recorded('Performed standard')
print(len(masks) > 1, {kind.name for mask in masks for kind in mask})",
    );
    let finished = job.finish("--auto-cleanup");
    assert_eq!(finished.stdout, "True {'SIGUSR1'}\n", "{finished:?}");
}

#[test]
fn errors_forks_and_blocked_signals_are_as_without_the_probe() {
    let job = Job::new(
        "import multiprocessing
if __name__ == '__main__':
    for _ in range(30):
        pid = os.fork() or os._exit(0)
        os.waitpid(pid, 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    os.kill(os.getpid(), signal.SIGUSR1)
    print(signal.sigwait([signal.SIGUSR1]))
    for method in ('fork', 'spawn'):
        with multiprocessing.get_context(method).Pool(2) as pool: print(pool.map(abs, [-1, -2]))
    raise ValueError('no memory is involved')",
    );
    assert_has(&assert_unchanged(&job, "none").stderr, &["ValueError: no memory"]);
    assert!(job.endings("sink".as_ref()).is_empty());
}

#[test]
fn a_timeout_that_strikes_inside_the_probe_still_reaches_the_job() {
    let job = Job::new(
        "import functools, stormlog_probe
def expire(*unused): del unused; raise TimeoutError
class Timer: __call__ = expire
def once(*_): signal.signal(signal.SIGALRM, signal.SIG_IGN); raise InterruptedError
def work():
    while signal.getitimer(signal.ITIMER_REAL)[0]:
        with stormlog_probe.phase('step'): pass
for handler in [expire, functools.partial(expire, 'why'), Timer(), Timer().__call__, once] * 50:
    signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        work(); time.sleep(1); sys.exit('the timeout was swallowed')
    except (TimeoutError, InterruptedError): pass",
    );
    let finished = job.finish("");
    assert_eq!(finished.code, Some(0), "{finished:?}");
}

#[test]
fn the_probe_is_compiled_once_even_where_the_job_writes_no_bytecode() {
    let job = Job::new(
        "import stormlog_probe\nprint(os.path.exists(stormlog_probe.__spec__.cached), sys.dont_write_bytecode)",
    );
    assert_eq!(finish(job.tool("run -- python3 -B job.py")).stdout, "True True\n");
}

#[test]
fn a_job_that_closes_every_descriptor_keeps_its_own_files_clean() {
    let job = Job::new(
        "import stormlog_probe
os.closerange(3, 64)
with open('own.txt', 'w'), stormlog_probe.phase('after'): time.sleep(0.2)
print(os.path.getsize('own.txt'))",
    );
    let finished = job.finish("");
    assert_eq!((&*finished.stdout, &*finished.stderr, finished.code), ("0\n", "", Some(0)));
}

#[test]
fn the_job_finishes_the_same_when_the_recorder_is_killed_or_stopped() {
    for blow in [Signal::KILL, Signal::STOP] {
        let job = Job::new(
            "import atexit, stormlog_probe
print(os.getpid(), file=open('pid', 'w'), flush=True)
touch('ready'); wait('go')
for step in range(20000):
    with stormlog_probe.phase(f'step {step}'): pass
print('done', flush=True)
touch('done')",
        );
        let mut recorder =
            Running(job.launch("").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        job.wait_for_file("ready");
        job.wait_for_run("running");
        signal(recorder.0.id(), blow);
        job.write("go", "");
        job.wait_for_file("done");
        signal(recorder.0.id(), Signal::KILL);
        let (stdout, stderr) = (recorder.0.stdout.take().unwrap(), recorder.0.stderr.take().unwrap());
        assert_eq!(std::io::read_to_string(stdout).unwrap(), "done\n");
        assert_eq!(std::io::read_to_string(stderr).unwrap(), "");
        job.wait_for_run("lost");
    }
}

#[test]
fn a_signal_reaches_the_job_once_whether_sent_to_the_recorder_or_the_group() {
    let job = Job::new(
        "seen = []
for kind in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
    signal.signal(kind, lambda kind, _: (seen.append(signal.Signals(kind).name), touch(seen[-1])))
touch('ready'); until(lambda: 'SIGUSR1' in seen)
print(seen)",
    );
    let recorder = job.launch("").process_group(0).stdout(Stdio::piped()).spawn().unwrap();
    job.wait_for_file("ready");
    job.wait_for_run("running");
    kill_process_group(Pid::from_child(&recorder), Signal::INT).unwrap();
    for (earlier, next) in [("SIGINT", Signal::TERM), ("SIGTERM", Signal::USR1)] {
        job.wait_for_file(earlier);
        signal(recorder.id(), next);
    }
    let finished = Finished::from(recorder.wait_with_output().unwrap());
    assert_eq!((&*finished.stdout, finished.code), ("['SIGINT', 'SIGTERM', 'SIGUSR1']\n", Some(0)));
}

#[test]
fn a_batch_system_s_warnings_reach_the_job_and_spare_the_recorder() {
    let job = Job::new(
        "for kind in (signal.SIGALRM, signal.SIGXCPU): signal.signal(kind, lambda kind, _: touch(str(kind)))
touch('ready'); wait(str(int(signal.SIGXCPU))); sys.exit(7)",
    );
    let mut recorder = Running(job.launch("").spawn().unwrap());
    job.wait_for_file("ready");
    job.wait_for_run("running");
    for warning in [Signal::ALARM, Signal::XCPU] {
        signal(recorder.0.id(), warning);
        job.wait_for_file(&warning.as_raw().to_string());
    }
    assert_eq!(recorder.0.wait().unwrap().code(), Some(7));
}

#[test]
fn the_printed_probe_does_nothing_outside_run_and_starts_once_inside() {
    let job = Job::new(
        "import own_copy as probe
probe.on_alert(print); probe.on_cleanup(print)
@probe.phase('outer', name='x')
def work():
    with probe.capture_oom('here'): return 7
print(work())",
    );
    job.write("own_copy.py", &job.run(&["probe"]).stdout);
    assert_eq!(assert_unchanged(&job, "none").stdout, "7\n");
    assert_eq!((job.records("start").len(), job.records("phase_enter").len()), (1, 1));
}

#[test]
fn a_job_without_the_probe_still_runs_and_the_user_is_told_why() {
    let job = Job::new("print('stormlog_probe' in sys.modules)");
    let isolated = finish(job.tool("run -- python3 -I job.py"));
    assert_eq!((&*isolated.stdout, isolated.code), ("False\n", Some(0)));
    assert_has(&isolated.stderr, &["python -I keeps the probe out"]);
    let asked = job.finish("--no-probe");
    assert_eq!((&*asked.stdout, &*asked.stderr), ("False\n", ""));
}

#[test]
fn what_is_wrong_is_said_before_the_job_starts_and_leaves_no_run() {
    let job = Job::new("touch('ran')");
    for (words, code, complaint) in [
        ("run -- no-such-program", 127, "cannot run `no-such-program`"),
        ("run -- ./job.py", 126, "needs its interpreter"),
        ("run --pid 1 -- python3 job.py", 64, "takes no --pid"),
        ("attach", 1, "no runs yet"),
    ] {
        let refused = finish(job.tool(words));
        assert_eq!(refused.code, Some(code), "{refused:?}");
        assert_has(&refused.stderr, &[complaint]);
    }
    assert!(job.runs().is_empty() && !job.path("ran").exists());
}

#[test]
fn a_batch_job_runs_even_if_the_state_folder_cannot_be_written() {
    let job = Job::new("print('ran')");
    job.write("state", "a file in the way");
    let finished = job.finish("");
    assert_eq!((&*finished.stdout, finished.code), ("ran\n", Some(0)));
    assert_has(&finished.stderr, &["cannot keep runs in", "XDG_STATE_HOME"]);
}

#[test]
fn a_job_runs_and_can_be_found_if_its_folder_can_be_made_but_not_its_sink() {
    let job = Job::new("raise MemoryError");
    // As on a full disk, making folders works and the sink fails: here its paths are too long.
    let mut state = job.path("state").into_os_string().into_string().unwrap();
    while state.len() < 4048 {
        state.push_str(if state.len().is_multiple_of(200) { "/d" } else { "d" });
    }
    let mut command = job.tool("run -- python3 job.py");
    command.env("XDG_STATE_HOME", state);
    let told = finish(command).stderr;
    assert_has(&told, &["cannot keep runs in", "ran out of host memory"]);
    assert!(!told.contains("--sink"), "{told}");
    let hint = told.rsplit_once("stormlog-tui attach ").unwrap().1;
    assert_has(&finish(job.tool(&format!("attach {hint}"))).stdout, &["ran out of host memory"]);
}

#[test]
fn old_runs_are_pruned_and_secrets_are_not_kept() {
    let job = Job::new("");
    for _ in 0..4 {
        finish(job.tool("run --runs-max 2MiB -- true --api-key hunter2"));
    }
    assert_eq!(job.runs().len(), 3, "two ended ones were within the budget when the last began");
    let listing = job.run(&["runs"]).stdout;
    assert!(listing.contains("true --api-key") && !listing.contains("hunter2"), "{listing}");
}
