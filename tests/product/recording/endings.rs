use std::fs::File;
use std::io::{BufRead, BufReader};

use rustix::process::Signal;

use super::{Recorder, after_shell, records, statuses, wait_for_records};
use crate::support::{Finished, Home, corpus};

const QUICK: [&str; 7] = ["record", "--backend", "cpu", "--interval", "20ms", "--sink", "sink"];

#[test]
fn each_signal_closes_the_session() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let home = Home::new();
        // The suite itself may run under nohup, which a shell cannot undo.
        let mut python = std::process::Command::new("python3");
        let restore =
            "import os, signal, sys; signal.signal(1, signal.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])";
        python.args(["-c", restore, env!("CARGO_BIN_EXE_stormlog-tui")]).args(QUICK);
        python.current_dir(home.path("")).env("XDG_CONFIG_HOME", home.path("config"));
        let mut recorder = Recorder::spawn(&home, python);
        wait_for_records(&home.path("sink"), 2);
        recorder.signal(signal);
        assert_eq!(recorder.exit_code(), Some(0));
        assert_eq!(records(&home.path("sink")).pop().unwrap()["event_type"], "stop");
        assert_eq!(statuses(&home.path("sink")), ["completed"]);
    }
}

#[test]
fn under_nohup_a_hang_up_ends_nothing() {
    let home = Home::new();
    let mut recorder = Recorder::spawn(&home, after_shell(&home, "trap '' HUP", &QUICK));
    let before = wait_for_records(&home.path("sink"), 2).len();
    recorder.signal(Signal::HUP);
    wait_for_records(&home.path("sink"), before + 30);
    assert_eq!(recorder.stop(), Some(0));
}

#[test]
fn a_closed_pipe_ends_it_even_with_nothing_to_write() {
    let home = Home::new();
    let mut recorder =
        Recorder::start(&home, &["--backend", "cpu", "--interval", "1h", "--stdout", "--sink", "sink"]);
    let mut lines = BufReader::new(recorder.process.0.stdout.take().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().starts_with("{\"schema_version\":4"));
    drop(lines);
    assert_eq!(recorder.exit_code(), Some(0));
    assert_eq!(statuses(&home.path("sink")), ["completed"]);
    assert!(!recorder.told().contains("pipe"));
}

#[test]
fn it_ends_with_its_input_and_loses_none_of_it() {
    let (home, input) = (Home::new(), corpus("runs/healthy/rank0/segment-000001.jsonl"));
    let mut command = home.command(&["record", "--follow", "-", "--stdout"]);
    let finished = Finished::from(command.stdin(File::open(&input).unwrap()).output().unwrap());
    assert_eq!((finished.code, finished.stdout.lines().count()), (Some(0), super::objects(&input).len()));
}

#[test]
fn a_wrong_duration_is_wrong_usage() {
    for duration in ["-1", "soon"] {
        assert_eq!(Home::new().run(&["record", "--duration", duration]).code, Some(64));
    }
}
