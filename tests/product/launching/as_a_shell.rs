//! The job gets what a shell would give it, whatever the parent of `run` has set up.

use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use super::{Job, SIZE, assert_has, dashboard, finish, folder_of, under};
use crate::support::pty::Pty;
use crate::support::{Running, wait_for};

/// Unlike Python and the shells, `cat` changes nothing before it reads the kernel's record.
const OWN_STATE: &str = "cat /proc/self/status /proc/self/limits";
const AS_PID_1: [&str; 5] = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"];

fn parent(set_up: &str) -> String {
    format!("use POSIX; {set_up}; exec @ARGV or die")
}

/// The limits, the mask and the ignored signals, less the two that the C library keeps for itself.
fn state_in(text: &str) -> Vec<String> {
    let line = |line: &str| match line.split_once(":\t") {
        Some((name @ ("SigBlk" | "SigIgn"), set)) => {
            Some(format!("{name} {:x}", u64::from_str_radix(set, 16).unwrap() & !(0b11 << 31)))
        }
        _ => line.starts_with("Max ").then(|| line.to_owned()),
    };
    let state: Vec<_> = text.lines().filter_map(line).collect();
    assert!(state.len() > 10, "{text}");
    state
}

#[test]
fn the_job_has_the_signal_state_and_limits_of_the_parent() {
    for set_up in [
        "",
        "$SIG{CHLD} = 'IGNORE'",
        "$SIG{$_} = 'IGNORE' for qw(PIPE HUP INT QUIT XFSZ TSTP RTMIN)",
        "sigprocmask(SIG_BLOCK, POSIX::SigSet->new(SIGTERM, SIGCHLD, SIGUSR1))",
    ] {
        let (job, perl) = (Job::new(""), parent(set_up));
        let parent = ["prlimit", "--nofile=200:", "--core=7:", "perl", "-e", &perl];
        let bare =
            std::process::Command::new(parent[0]).args(&parent[1..]).args(OWN_STATE.split(' ')).output();
        let expected = state_in(&String::from_utf8(bare.unwrap().stdout).unwrap());

        let run = under(&parent, &job.tool(&format!("run -- {OWN_STATE}")));
        let mut screen = dashboard(&run);
        screen.wait_for("finished");
        let log = fs::read_to_string(folder_of(&job.wait_for_run("ended")).join("output.log"));
        assert_eq!(state_in(&log.unwrap()), expected, "{set_up}");
        let headless = finish(run);
        assert_eq!((state_in(&headless.stdout), headless.code), (expected, Some(0)), "{set_up}");
    }
}

#[test]
fn the_exit_status_is_passed_on_where_the_parent_ignores_sigchld() {
    let job = Job::new("sys.exit(7)");
    let finished = finish(under(&["perl", "-e", &parent("$SIG{CHLD} = 'IGNORE'")], &job.launch("")));
    assert_eq!((finished.code, &*finished.stderr), (Some(7), ""));
}

#[test]
fn a_signal_that_the_parent_blocked_reaches_a_job_that_waits_for_it() {
    let job = Job::new(
        "import signal\ntouch('ready'); sys.exit(signal.sigtimedwait([signal.SIGTERM], 20).si_signo)",
    );
    let blocking = parent("sigprocmask(SIG_BLOCK, POSIX::SigSet->new(SIGTERM))");
    let mut run = Running(under(&["perl", "-e", &blocking], &job.launch("")).spawn().unwrap());
    job.wait_for_file("ready");
    job.wait_for_run("running");
    kill_process(Pid::from_child(&run.0), Signal::TERM).unwrap();
    assert_eq!(run.0.wait().unwrap().code(), Some(15));
}

#[test]
fn the_job_has_the_parent_s_open_files_and_no_others() {
    let job = Job::new("print([n for n in range(99) if os.path.exists(f'/proc/self/fd/{n}')])");
    for (redirections, has_screen) in [("7<job.py", true), ("7<job.py <&-", false)] {
        let parent = ["sh", "-c", &format!("exec \"$@\" {redirections}"), "sh"];
        let mut bare = std::process::Command::new(parent[0]);
        bare.args(&parent[1..]).args(["python3", "job.py"]).current_dir(job.path(""));
        let (expected, run) = (finish(bare).stdout, under(&parent, &job.launch("--no-probe")));
        assert_has(&expected, &["1, 2, ", "7"]);
        if has_screen {
            let mut screen = dashboard(&run);
            screen.send("6");
            screen.wait_for(expected.trim());
        } else {
            assert_eq!(finish(run).stdout, expected);
        }
    }
}

#[test]
fn the_next_command_sees_the_end_of_a_job_s_output_when_the_job_closes_it() {
    let job = Job::new("os.write(1, b'all'); os.close(1); wait('go')");
    let mut run = Running(job.launch("").stdout(Stdio::piped()).spawn().unwrap());
    let mut output = run.0.stdout.take().unwrap();
    let reader = std::thread::spawn(move || output.read_to_end(&mut Vec::new()).unwrap());
    wait_for("the end of the output", || reader.is_finished().then_some(()));
    job.write("go", "");
    assert_eq!((reader.join().unwrap(), run.0.wait().unwrap().code()), (3, Some(0)));
}

#[test]
fn a_script_with_no_interpreter_line_goes_to_the_shell_and_a_foreign_program_does_not() {
    let job = Job::new("");
    let script = "echo \"$# $1\"; exit 5";
    for (name, text, mode) in [
        ("plain", script, 0o755),
        ("first/tool", "exit 1", 0o644),
        ("second/tool", script, 0o755),
        ("first/private", script, 0o644),
        ("foreign", "\x7fELF\x02\x01\x01\0\0\ntouch ran", 0o755),
    ] {
        job.write(name, text);
        fs::set_permissions(job.path(name), Permissions::from_mode(mode)).unwrap();
    }
    for (program, code, output) in [
        ("./plain", 5, "1 a b\n"),
        ("tool", 5, "1 a b\n"),
        ("private", 126, ""),
        ("./foreign", 126, ""),
        ("./first", 126, ""),
    ] {
        let mut command = job.command(&["run", "--", program, "a b"]);
        command.env("PATH", "first:second:/usr/bin:/bin");
        let finished = finish(command);
        assert_eq!((finished.code, &*finished.stdout), (Some(code), output), "{program}: {finished:?}");
    }
    assert!(!job.path("ran").exists());
}

#[test]
fn as_pid_1_it_collects_orphans_and_keeps_the_status_of_the_job_and_of_hooks() {
    let job = Job::new(
        "import subprocess
orphans = [subprocess.check_output('sleep 0.1 >&- & echo $!', shell=True).decode().strip() for _ in range(5)]
wait('hooked')
deadline = time.monotonic() + 20
while any(os.path.exists('/proc/' + pid) for pid in orphans):
    if time.monotonic() > deadline: sys.exit('zombies')
    time.sleep(0.01)
sys.exit(6 + os.getppid())",
    );
    let finished = finish(under(&AS_PID_1, &job.launch("--warn 1MiB --on-alert >hooked")));
    assert_eq!((finished.code, &*finished.stderr), (Some(7), ""));
}

#[test]
fn as_pid_1_quitting_the_dashboard_does_not_end_the_job() {
    let job = Job::new("wait('go'); touch('done')");
    let mut screen = Pty::spawn(&under(&AS_PID_1, &job.launch("")), SIZE);
    screen.wait_for("6 Output");
    screen.send("q");
    screen.wait_for_bytes("waiting for the job");
    job.write("go", "");
    assert!(screen.wait_exit().success() && job.path("done").exists());
}

#[test]
fn a_low_file_limit_is_the_job_s_alone_and_sampling_goes_on() {
    let job = Job::new(
        "import json, resource, subprocess
child = 'import sys; print(flush=True); sys.stdin.read()'
(theirs, release), (ready, told) = os.pipe(), os.pipe()
for _ in range(48):
    subprocess.Popen([sys.executable, '-c', child], stdin=theirs, stdout=told); os.read(ready, 1)
def peak():
    lines = open('sink/segment-000001.jsonl').readlines()[:-1]
    return max((one['allocator_allocated_bytes'] or 0 for one in map(json.loads, lines) if one['event_type'] == 'sample'), default=0)
goal, deadline = peak() + (300 << 20), time.monotonic() + 20
held = b'x' * (400 << 20)
while peak() < goal and time.monotonic() < deadline: time.sleep(0.1)
print(resource.getrlimit(resource.RLIMIT_NOFILE)[0], peak() >= goal)",
    );
    let finished = finish(under(&["prlimit", "--nofile=48:"], &job.launch("--sink sink")));
    assert_has(&finished.stdout, &["48 True"]);
}
