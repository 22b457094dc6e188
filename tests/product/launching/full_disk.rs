//! The state folder's disk fills, or our processes are killed: the job goes on, and the loss is shown.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::{Job, assert_has, dashboard, finish, folder_of, kill, under, wait_for_run};
use crate::support::{Running, wait_for};

/// Prints 5 MB once the disk is full, and then a last line.
const PRINTS: &str = "print('before'); wait('full')
for _ in range(50_000): print('x' * 99)
touch('printed'); wait('go'); print('after'); touch('done'); sys.exit(7)";

/// A job whose state folder is a file system of 4 MiB, in a mount namespace of the test's own.
struct SmallDisk {
    job: Job,
    namespace: Running,
}

impl SmallDisk {
    fn new() -> Self {
        let job = Job::new(PRINTS);
        let mount = "mkdir state && mount -t tmpfs -o size=4m none state && echo mounted && exec cat";
        let mut holder = Command::new("unshare");
        holder.args(["--map-root-user", "--mount", "sh", "-c", mount]).current_dir(job.path(""));
        let mut namespace = Running(holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let said = BufReader::new(namespace.0.stdout.take().unwrap()).lines().next();
        assert!(said.is_some(), "this test needs user namespaces");
        Self { job, namespace }
    }

    fn inside(&self, command: &Command) -> Command {
        let target = self.namespace.0.id().to_string();
        under(
            &["nsenter", "--target", &target, "--user", "--mount", "--preserve-credentials", "--wd"],
            command,
        )
    }

    fn seen_from_outside(&self, path: &Path) -> PathBuf {
        format!("/proc/{}/root{}", self.namespace.0.id(), path.display()).into()
    }

    fn filler(&self) -> PathBuf {
        self.seen_from_outside(&self.job.path("state/filler"))
    }

    fn fill_and_let_it_print(&self) {
        let full = fs::write(self.filler(), vec![1; 5 << 20]).unwrap_err();
        assert_eq!(full.kind(), std::io::ErrorKind::StorageFull);
        self.job.write("full", "");
        self.job.wait_for_file("printed");
    }

    fn wait_for_run(&self, state: &str) -> Value {
        wait_for_run(|| self.inside(&self.job.tool("runs --json")), state)
    }
}

#[test]
fn the_job_outlives_a_full_disk_and_its_end_and_the_loss_are_shown() {
    let disk = SmallDisk::new();
    let mut screen = dashboard(&disk.inside(&disk.job.launch("")));
    screen.wait_for("Probe connected");
    disk.fill_and_let_it_print();
    assert!(!screen.wait_for("recording has stopped").contains('✓'));
    screen.wait_for("of the job's output could not be saved: No space left on device");
    disk.job.write("go", "");
    screen.wait_for("exit status 7");
    assert_eq!(disk.wait_for_run("ended")["exit_status"], 7);

    let mut later = dashboard(&disk.inside(&disk.job.tool("attach")));
    later.wait_for("? Memory risk unknown · the job's recording has stopped");
    later.wait_for("exit status 7");
    later.send("w");
    let shown = later.wait_for("4.8 MiB of the job's output could not be saved");
    assert!(!shown.contains('✓') && !shown.contains("attach on"), "{shown}");
    let printed = finish(disk.inside(&disk.job.tool("attach"))).stdout;
    assert_has(&printed, &["failed with status 7", "output could not be saved", "is off: No space left"]);
}

#[test]
fn with_no_recorder_either_the_output_resumes_and_marks_its_gap() {
    let disk = SmallDisk::new();
    let mut screen = dashboard(&disk.inside(&disk.job.launch("")));
    screen.wait_for("Probe connected");
    let run = disk.wait_for_run("running");
    kill(&run["recorder_pid"]);
    assert!(!screen.wait_for("recorder lost").contains('✓'));
    disk.fill_and_let_it_print();
    screen.wait_for("of the job's output could not be saved");
    fs::remove_file(disk.filler()).unwrap();
    disk.job.write("go", "");
    let path = disk.seen_from_outside(&folder_of(&run).join("output.log"));
    let log =
        wait_for("the last line", || fs::read_to_string(&path).ok().filter(|log| log.ends_with("after\n")));
    let gap = log.lines().find_map(|line| line.strip_prefix("[stormlog-tui: ")?.split_once(" MiB of output"));
    let whole = gap.unwrap().0.parse::<f64>().unwrap() * f64::from(1 << 20) + log.len() as f64;
    assert!(log.starts_with("before\n") && (whole - 5e6).abs() < 1e3, "{whole}");
}

#[test]
fn a_headless_run_s_end_is_noted_on_a_full_disk() {
    let disk = SmallDisk::new();
    let mut run = Running(
        disk.inside(&disk.job.launch("")).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
    );
    disk.wait_for_run("running");
    disk.fill_and_let_it_print();
    disk.job.write("go", "");
    assert_eq!(run.0.wait().unwrap().code(), Some(7));
    assert_eq!(disk.wait_for_run("ended")["exit_status"], 7);
}

#[test]
fn a_run_that_starts_on_a_full_disk_is_recorded_elsewhere_and_its_refused_sink_too() {
    let disk = SmallDisk::new();
    fs::write(disk.filler(), vec![1; 5 << 20]).unwrap_err();
    disk.job.write("job.py", "raise SystemExit(7)");
    let finished = finish(disk.inside(&disk.job.launch("--sink state/sink")));
    assert_eq!(finished.code, Some(7), "{finished:?}");
    assert_has(&finished.stderr, &["cannot keep runs in", "cannot record to state/sink"]);
    let folder = finished.stderr.split_once("this one is in ").unwrap().1.split_once(". Set").unwrap().0;
    assert_has(&finish(disk.job.tool(&format!("attach {folder}"))).stdout, &["failed with status 7"]);
}

#[test]
fn a_killed_recorder_whose_sockets_were_cleaned_away_is_lost_and_not_elsewhere() {
    let job = Job::new("wait('go')");
    let mut screen = dashboard(&job.launch(""));
    let run = job.wait_for_run("running");
    let record: Value = serde_json::from_slice(&fs::read(folder_of(&run).join("run.json")).unwrap()).unwrap();
    fs::remove_dir_all(record["private"].as_str().unwrap()).unwrap();
    screen.wait_for("the recorder's socket cannot be seen from here");
    kill(&run["recorder_pid"]);
    screen.wait_for("the recorder has gone");
    job.wait_for_run("lost");
}

#[test]
fn the_job_and_its_output_outlive_every_process_of_ours() {
    let job = Job::new("wait('go')\nfor _ in range(9999): print('x' * 99)\nprint('after')");
    let mut screen = dashboard(&job.launch(""));
    screen.send("6");
    screen.wait_for("type to the job");
    let run = job.wait_for_run("running");
    let child_named = |parent: &Value, name: &str| {
        let threads = fs::read_dir(format!("/proc/{parent}/task")).unwrap().flatten();
        let children: String =
            threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
        let is_named = |pid: &&str| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap().trim() == name;
        children.split_whitespace().find(is_named).unwrap().parse::<Value>().unwrap()
    };
    kill(&child_named(&child_named(&run["recorder_pid"], "sh"), "stormlog-tui"));
    kill(&run["recorder_pid"]);
    drop(screen);
    job.write("go", "");
    let path = folder_of(&run).join("output.log");
    let log =
        wait_for("the last line", || fs::read_to_string(&path).ok().filter(|log| log.ends_with("after\n")));
    assert_eq!(log.lines().count(), 10_000);
}

#[test]
fn an_oom_is_recorded_after_a_full_disk_whether_or_not_that_has_room_again() {
    for has_room in [true, false] {
        let disk = SmallDisk::new();
        disk.job.write(
            "job.py",
            "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\nbytearray(1 << 50)",
        );
        let mut command = disk.inside(&disk.job.tool("run --interval 0.05 -- python3 job.py"));
        let mut run =
            Running(command.stderr(fs::File::create(disk.job.path("told")).unwrap()).spawn().unwrap());
        let started = disk.wait_for_run("running");
        let segment = disk.seen_from_outside(&folder_of(&started).join("sink/segment-000001.jsonl"));
        fs::write(disk.filler(), vec![1; 5 << 20]).unwrap_err();
        let told = || fs::read_to_string(disk.job.path("told")).unwrap();
        wait_for("the warning", || told().contains("recording resumes when there is room").then_some(()));
        if has_room {
            let length = segment.metadata().unwrap().len();
            fs::remove_file(disk.filler()).unwrap();
            wait_for("more records", || (segment.metadata().unwrap().len() > length).then_some(()));
        }
        disk.job.write("go", "");
        assert_eq!(run.0.wait().unwrap().code(), Some(1));
        let id = started["id"].as_str().unwrap();
        let report = finish(disk.inside(&disk.job.tool(&format!("report {id} --check --json"))));
        assert_eq!(report.code, Some(2), "{report:?}");
        let report: Value = serde_json::from_str(&report.stdout).unwrap();
        assert_eq!((&report["findings"][0]["kind"], &report["skipped_lines"]), (&"oom".into(), &0.into()));
        let record = fs::read(disk.seen_from_outside(&folder_of(&started).join("run.json"))).unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&record).unwrap()["is_incomplete"], !has_room);
    }
}
