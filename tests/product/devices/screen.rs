//! The dashboard on the simulator's cards, on a real pseudo-terminal.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::{Duration, Instant};

use super::fixture::Machine;
use crate::support::pty::Pty;
use crate::support::{Running, wait_for};

const F9: &str = "\x1b[20~";

fn open(machine: &Machine, more: &[&str]) -> Pty {
    Pty::spawn(&machine.command(more), (160, 48))
}

/// Waits until each group of words stands together on some line.
#[track_caller]
fn wait_for_rows(terminal: &mut Pty, rows: &[&[&str]]) -> String {
    let has = |screen: &str, words: &[&str]| {
        screen.lines().any(|line| words.iter().all(|word| line.contains(word)))
    };
    terminal.wait_until(&format!("{rows:?}"), |screen| rows.iter().all(|words| has(screen, words)))
}

#[test]
fn every_scenario_gives_a_true_screen() {
    type Rows<'a> = &'a [&'a [&'a str]];
    let scenarios: [(&str, Rows, Rows); 8] = [
        (
            "h100x8",
            &[&["cuda:5", "93 %", "74.0 GiB"], &["cuda:0", "38.5 GiB", "97", "58", "540"]],
            &[&["4200001", "6.0 GiB", "not visible"]],
        ),
        (
            "mig-a100",
            &[&["mig:0.1", "94 %", "9.0 GiB"], &["mig:0.2", "12.0 MiB"], &["cuda:1", "22.0 GiB"]],
            &[&["101", "mig:0.1", "9.0 GiB"]],
        ),
        ("mig-a100-restricted", &[&["mig:0.0"], &["14.0 GiB", "72 %"]], &[&["100", "14.0 GiB"]]),
        (
            "gb10-unified",
            &[&["unified"], &["≈8.0 GiB"], &["64.0 GiB"]],
            &[&["100", "42.0 GiB"], &["101", "170 MiB"]],
        ),
        ("wsl", &[&["18.4 GiB", "78 %"]], &[&["100", "cuda:0", "n/a"]]),
        ("lost-gpu", &[&["cuda:2", "n/a"], &["lost"], &["cuda:3", "41.0 GiB"]], &[&["103", "41.0 GiB"]]),
        ("driver-mismatch", &[&["mismatch", "reboot"], &["8.0 GiB"]], &[&["107", "train.py"]]),
        ("driver-not-loaded", &[&["not loaded", "reboot"], &["8.0 GiB"]], &[&["107", "train.py"]]),
    ];
    for (name, overview, processes) in scenarios {
        let machine = Machine::scenario(name);
        let mut terminal = open(&machine, &[]);
        wait_for_rows(&mut terminal, overview);
        terminal.send("3");
        assert!(!wait_for_rows(&mut terminal, processes).contains("EiB"));
    }
}

#[test]
fn a_card_that_hangs_from_the_start_gets_a_row_that_says_so() {
    let machine = Machine::scenario("hanging-gpu");
    wait_for_rows(
        &mut open(&machine, &[]),
        &[&["cuda:2", "n/a"], &["does not answer"], &["cuda:3", "41.0 GiB"]],
    );
}

#[test]
fn while_a_card_hangs_it_ages_the_others_go_on_and_no_threads_pile_up() {
    let machine = Machine::cards("gpu 0 used=1G\ngpu 1 used=2G");
    let mut terminal = open(&machine, &["--interval", "50ms"]);
    wait_for_rows(&mut terminal, &[&["cuda:1", "2.0 GiB"]]);
    let tasks = format!("/proc/{}/task", terminal.pid());
    let collectors = || {
        let names = std::fs::read_dir(&tasks)
            .unwrap()
            .flatten()
            .map(|task| std::fs::read_to_string(task.path().join("comm")));
        names.flatten().filter(|name| name.trim() == "collector").count()
    };
    machine.append("gpu 1 fault=hang");
    let age = |screen: &str| {
        let row = screen.lines().find(|line| line.contains("cuda:1") && line.contains(" s "))?;
        row.split_once(" s ")?.0.rsplit(' ').next()?.parse::<f64>().ok()
    };
    terminal.wait_until("an age", |screen| age(screen) >= Some(1.0));
    machine.append("gpu 0 used=3G");
    wait_for_rows(&mut terminal, &[&["cuda:0", "3.0 GiB"]]);
    terminal.wait_until("a greater age", |screen| age(screen) >= Some(2.0));
    assert_eq!(collectors(), 2);

    terminal.send("s");
    terminal.wait_for("stopped");
    machine.append("gpu 0 used=4G");
    terminal.send("s");
    wait_for_rows(&mut terminal, &[&["cuda:0", "4.0 GiB"]]);
    assert_eq!(collectors(), 2, "starting again puts no second call behind the first");

    let began = Instant::now();
    terminal.send("q");
    assert!(terminal.wait_exit().success() && began.elapsed() < Duration::from_secs(1));
}

#[test]
fn f9_refuses_a_pid_whose_identity_is_in_doubt() {
    for (pid, why) in [(4_200_001, "not visible from here:"), (4_200_002, "may mean another process")] {
        let machine = Machine::cards(&format!("gpu 0\nproc gpu=0 pid={pid} used=1G"));
        machine.enter_container();
        machine.process(4_200_002, 1, "python", "");
        let mut terminal = open(&machine, &[]);
        terminal.wait_for("1.0 GiB");
        terminal.send("3");
        terminal.wait_for(&pid.to_string());
        terminal.send(F9);
        assert!(!terminal.wait_for(why).contains("SIGTERM"));
    }
}

#[test]
fn f9_asks_and_then_signals_a_process_that_is_known() {
    let mut job = Running(Command::new("sleep").arg("600").spawn().unwrap());
    let machine = Machine::new().with_real_processes();
    let mut terminal = open(&machine, &["--pid", &job.0.id().to_string()]);
    terminal.wait_for("GiB");
    terminal.send("3");
    terminal.wait_for("sleep 600");
    terminal.send(F9);
    terminal.wait_for("SIGTERM");
    assert!(job.0.try_wait().unwrap().is_none());
    terminal.send("y");
    assert_eq!(wait_for("the job to end", || job.0.try_wait().unwrap()).signal(), Some(15));
}

#[test]
fn d_writes_a_bundle() {
    let machine = Machine::scenario("h100x8");
    let mut terminal = open(&machine, &[]);
    terminal.wait_for("74.0 GiB");
    terminal.send("d");
    terminal.wait_for("stormlog-diagnose-");
    let mut folders = std::fs::read_dir(machine.home.path("")).unwrap().flatten();
    let summary = folders
        .find_map(|folder| std::fs::read_to_string(folder.path().join("diagnostic_summary.json")).ok());
    assert!(summary.unwrap().contains("\"high_utilization\": true"));
}
