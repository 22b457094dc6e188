use std::fs;

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::Value;

use crate::recording::{Recorder, append, records, sample, statuses, wait_for_records};
use crate::support::{Home, wait_for};

/// Runs the remote command here, as sshd would there. Some names misbehave.
const STAND_IN: &str = r#"
while [ "$1" != -- ]; do shift; done
echo $$ >"$2.pid"
case $2 in
  slow) exec sleep 600 ;;
  locked) echo 'me@locked: Permission denied (publickey).' >&2; exit 255 ;;
  bare) PATH=/nowhere exec /bin/sh -c stormlog-tui ;;
esac
printf 'A login script, with no last newline'
exec sh -c "exec $3"
"#;

fn watch(home: &Home, hosts: &str, arguments: &[&str]) -> Recorder {
    fs::write(home.path("ssh"), STAND_IN).unwrap();
    let own =
        ["--ssh", hosts, "--ssh-command", "sh ssh", "--remote-binary", env!("CARGO_BIN_EXE_stormlog-tui")];
    Recorder::start(
        home,
        &[&own, &["--backend", "cpu", "--interval", "50ms", "--sink", "sink"], arguments].concat(),
    )
}

fn process_of(home: &Home, host: &str) -> Pid {
    wait_for("ssh to start", || {
        Pid::from_raw(fs::read_to_string(home.path(&format!("{host}.pid"))).ok()?.trim().parse().ok()?)
    })
}

#[track_caller]
fn wait_for_event(home: &Home, host: &str, kind: &str) -> Value {
    let is_it = |record: &Value| record["host"] == host && record["event_type"] == kind;
    wait_for(kind, || records(&home.path("sink")).into_iter().find(is_it))
}

#[test]
fn each_host_has_its_own_state_and_no_process_is_left() {
    let home = Home::new();
    let mut recorder = watch(&home, "slow,locked,bare,twin[1-2]", &[]);
    let twins = ["twin1", "twin2"].map(|host| wait_for_event(&home, host, "sample"));
    assert_ne!(twins[0]["session_id"], twins[1]["session_id"]);
    assert_eq!(twins[0]["sampling_interval_ms"], 50);
    assert!(recorder.wait_to_tell("locked: me@locked: Permission denied (publickey)").contains("ssh-add"));
    assert!(recorder.wait_to_tell("bare: ").contains("--remote-binary"));

    let processes = ["slow", "twin1", "twin2"].map(|host| process_of(&home, host));
    assert_eq!(recorder.stop(), Some(0));
    assert!(processes.iter().all(|pid| test_kill_process(*pid).is_err()));
    assert_eq!(statuses(&home.path("sink")), ["completed"; 2]);
}

#[test]
fn a_host_that_comes_back_is_the_same_session_after_a_gap() {
    let home = Home::new();
    let _recorder = watch(&home, "a", &[]);
    let before = wait_for_event(&home, "a", "sample");
    kill_process(process_of(&home, "a"), Signal::KILL).unwrap();
    wait_for_event(&home, "a", "collector_degraded");
    assert_eq!(wait_for_event(&home, "a", "collector_recovered")["session_id"], before["session_id"]);
}

#[test]
fn a_host_that_stays_away_raises_an_alert() {
    let home = Home::new();
    let recorder = watch(&home, "a", &["--silence", "1"]);
    wait_for_event(&home, "a", "sample");
    fs::write(home.path("ssh"), "exit 255").unwrap();
    kill_process(process_of(&home, "a"), Signal::KILL).unwrap();
    recorder.wait_to_tell("warning on a: ");
}

#[test]
fn a_followed_path_is_counted_once_and_its_name_runs_nothing() {
    let (home, name) = (Home::new(), "-job $(touch run); 'x'.jsonl");
    (1..=3).for_each(|percent| append(&home.path(name), &sample("writer", percent)));
    let mut recorder = watch(&home, "a", &[&format!("--follow={name}")]);
    wait_for_records(&home.path("sink"), 3);
    kill_process(process_of(&home, "a"), Signal::KILL).unwrap();
    append(&home.path(name), &sample("writer", 4));
    wait_for_records(&home.path("sink"), 4);
    assert_eq!(recorder.stop(), Some(0));
    let gib = |record: &Value| record["allocator_allocated_bytes"].as_u64().unwrap() >> 30;
    assert_eq!(records(&home.path("sink")).iter().map(gib).collect::<Vec<_>>(), [1, 2, 3, 4]);
    assert!(!home.path("run").exists());
}

#[test]
fn a_quiet_relay_ends_with_its_connection() {
    let home = Home::new();
    let mut relay = Recorder::start(&home, &["--stdout", "--relay", "--follow", "not-yet.jsonl"]);
    drop(relay.process.0.stdout.take());
    assert_eq!(relay.exit_code(), Some(0));
}

#[test]
fn a_missing_ssh_is_named_and_nothing_recorded_is_a_failure() {
    let home = Home::new();
    let mut recorder = Recorder::start(&home, &["--ssh", "a", "--ssh-command", "./no-ssh"]);
    recorder.wait_to_tell("a: cannot start ./no-ssh: No such file");
    assert_eq!(recorder.stop(), Some(1));
}

#[test]
fn many_hosts_get_the_descriptors_that_they_need_or_the_limit_is_named() {
    for (limit, is_named) in [("-Sn", false), ("-n", true)] {
        let home = Home::new();
        fs::write(home.path("ssh"), STAND_IN).unwrap();
        let binary = env!("CARGO_BIN_EXE_stormlog-tui");
        let words = ["status", "--ssh", "n[1-16]", "--ssh-command", "sh ssh", "--remote-binary", binary];
        let mut command = std::process::Command::new("sh");
        command.args(["-c", &format!("ulimit {limit} 24; exec \"$@\""), "sh", binary]).args(words);
        command.args(["--backend", "cpu"]).current_dir(home.path(""));
        let output =
            command.envs(["XDG_CONFIG_HOME", "XDG_STATE_HOME"].map(|name| (name, home.path("")))).output();
        let said = format!("{:?}", crate::support::Finished::from(output.unwrap()));
        assert_eq!((said.contains("cannot start"), said.contains("`ulimit")), (is_named, is_named), "{said}");
    }
}
