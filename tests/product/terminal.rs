//! What real terminals do to the dashboard: hanging up, shrinking, speaking only ASCII.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::pty::Pty;
use crate::support::{Home, corpus, wait_for};

const SIZE: (u16, u16) = (80, 24);

/// `script` run by a shell, with the binary as `$0`.
fn through_shell(home: &Home, shell: &str, script: &str) -> Command {
    let program = home.command(&[]);
    let mut command = Command::new(shell);
    command.arg("-c").arg(script).arg(program.get_program()).current_dir(home.path("."));
    command.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

#[test]
fn a_dropped_connection_ends_it_and_closes_the_sink_with_or_without_sighup() {
    for prelude in ["", "trap '' HUP; ", "trap '' HUP; exec 3>&1; :; "] {
        let home = Home::new();
        // In the last case the shell is the session's leader, so no signal reaches the dashboard.
        let exec = if prelude.contains("exec") { "" } else { "exec" };
        let script = format!("{prelude}{exec} \"$0\" --backend cpu --sink sink; exit $?");
        let mut pty = Pty::spawn(&through_shell(&home, "sh", &script), SIZE);
        pty.wait_for("allocated");
        pty.hang_up();
        let dropped = Instant::now();
        assert_eq!(pty.wait_exit().code(), Some(0), "{prelude}");
        assert!(dropped.elapsed() < Duration::from_secs(2), "{prelude}");
        assert_eq!(home.run(&["report", "sink", "--json"]).json()["sessions"][0]["status"], "completed");
    }
}

#[test]
fn every_way_out_restores_the_terminal() {
    let ways: [fn(&mut Pty); 5] = [
        |pty| pty.send("q"),
        |pty| pty.send("t\x03"),
        |pty| pty.signal(Signal::TERM),
        |pty| pty.signal(Signal::INT),
        |pty| pty.signal(Signal::QUIT),
    ];
    for leave in ways {
        let home = Home::new();
        let mut pty = Pty::spawn(&home.command(&["--demo"]), SIZE);
        pty.wait_for("DEMO");
        assert!(!pty.is_restored());
        leave(&mut pty);
        assert_eq!(pty.wait_exit().code(), Some(0));
        assert!(pty.is_restored());
    }
}

#[test]
fn a_signal_that_kills_it_restores_the_terminal_first() {
    for signal in [Signal::USR1, Signal::USR2, Signal::ABORT, Signal::ALARM, Signal::SEGV, Signal::XCPU] {
        let home = Home::new();
        let mut pty = Pty::spawn(&through_shell(&home, "sh", "ulimit -c 0; exec \"$0\" --backend cpu"), SIZE);
        pty.wait_for("allocated");
        pty.signal(signal);
        assert_eq!(pty.wait_exit().signal(), Some(signal.as_raw()));
        assert!(pty.is_restored(), "{signal:?}");
    }
}

#[test]
fn frames_are_dropped_while_the_terminal_takes_none_and_keys_still_work() {
    let home = Home::new();
    let hook = "grep -q '\"oom\"' && touch alerted";
    let mut pty = Pty::spawn(&home.command(&["--demo", "--on-alert", hook]), (160, 48));
    pty.wait_for("DEMO");
    // As Ctrl-S does on a terminal with flow control. A frame that has begun is written to its end.
    wait_for("a stop between two frames", || {
        pty.hold_output(true);
        pty.text();
        let is_between = pty.raw.ends_with(b"\x1b[59m\x1b[0m");
        pty.hold_output(is_between);
        is_between.then_some(())
    });
    wait_for("an alert", || home.path("alerted").exists().then_some(()));
    for _ in 0..100 {
        pty.send("21");
        std::thread::sleep(Duration::from_millis(2));
    }
    pty.send("e\r");
    let exported =
        || std::fs::read_dir(home.path("")).unwrap().flatten().find(|file| file.path().extension().is_some());
    wait_for("the export", exported);
    let before = pty.raw.len();
    pty.hold_output(false);
    pty.wait_for("exported");
    assert!(String::from_utf8_lossy(&pty.raw).contains("]9;stormlog-tui critical: rank 3 ran out"));
    assert!(pty.raw.len() - before < 60_000, "{} bytes", pty.raw.len() - before);
}

#[test]
fn a_broken_config_or_sink_stops_it_before_the_screen_opens() {
    let home = Home::new();
    std::fs::write(home.path("config.toml"), "\nwarn = 97\n").unwrap();
    for (arguments, message) in [
        (["--config", "config.toml"], "config.toml:2: warn"),
        (["--sink", "config.toml/sink"], "config.toml/sink"),
    ] {
        let mut pty = Pty::spawn(&home.command(&arguments), (200, 24));
        assert_eq!(pty.wait_exit().code(), Some(1));
        assert!(pty.is_restored() && pty.text().contains(message), "{}", pty.text());
    }
}

#[test]
fn ctrl_z_gives_the_terminal_back_and_fg_takes_it_again() {
    let home = Home::new();
    let mut pty = Pty::spawn(
        &through_shell(&home, "bash", "set -m; \"$0\" --demo; echo suspended; read line; fg"),
        SIZE,
    );
    pty.wait_for("DEMO");
    pty.send("\x1a");
    pty.wait_for("suspended");
    assert!(pty.is_restored());
    pty.send("\n");
    pty.wait_for("DEMO");
    pty.send("q");
    assert_eq!(pty.wait_exit().code(), Some(0));
    assert!(pty.is_restored());
}

#[test]
fn it_tracks_on_an_unsized_terminal_and_the_view_returns_with_the_room() {
    let home = Home::new();
    let mut pty = Pty::spawn(&home.command(&["--backend", "cpu", "--sink", "sink"]), (0, 0));
    pty.wait_for_bytes("\x1b[?1049h");
    wait_for("a sample", || {
        std::fs::read_to_string(home.path("sink/segment-000001.jsonl"))
            .ok()
            .filter(|text| text.contains("\"sample\""))
    });
    pty.resize((30, 6));
    pty.wait_for("terminal too small");
    pty.resize(SIZE);
    pty.wait_for("allocated");
    pty.resize((1, 1));
    pty.send("q");
    assert_eq!(pty.wait_exit().code(), Some(0));
}

#[test]
fn no_key_waits_for_the_next_after_a_burst_or_a_resize() {
    let home = Home::new();
    let mut pty = Pty::spawn(&home.command(&["--backend", "cpu"]), SIZE);
    pty.wait_for("q quit");
    pty.resize((100, 30));
    // More than the reader takes at once.
    pty.send(&("1".repeat(3000) + "q"));
    assert_eq!(pty.wait_exit().code(), Some(0));
}

#[test]
fn without_a_utf8_locale_everything_is_ascii_and_the_chart_is_drawn() {
    let home = Home::new();
    let path = corpus("jsonl/cuda-python-json.jsonl");
    for (name, value) in [("LC_ALL", "C"), ("LANG", "")] {
        let mut pty = Pty::spawn(home.command(&[path.to_str().unwrap()]).env(name, value), SIZE);
        pty.wait_for("#####");
        pty.send("4f");
        pty.wait_for("Phase entered");
        assert!(pty.raw.is_ascii());
    }
}

#[test]
fn no_color_sends_no_colour_and_keeps_the_selection_visible() {
    let home = Home::new();
    let mut pty = Pty::spawn(home.command(&["--demo"]).env("NO_COLOR", "1"), SIZE);
    pty.wait_for("▸");
    let raw = String::from_utf8_lossy(&pty.raw);
    assert!(!raw.contains("38;5") && raw.contains("\x1b[7m"));
}

#[test]
fn escapes_in_a_file_never_reach_the_terminal() {
    let home = Home::new();
    let evil = r"a\u001b[9J\u001b]0;owned\u0007\n\r\tb";
    let lines = std::fs::read_to_string(corpus("jsonl/cuda-phases.jsonl")).unwrap();
    let name = "x\x1b[9J\n.jsonl";
    std::fs::write(
        home.path(name),
        lines.replace("gpu-node-01", evil).replace("forward", evil).replace("Collected", evil) + "not json\n",
    )
    .unwrap();
    let mut pty = Pty::spawn(home.command(&["--warn", "1%", name]).env("TMUX", "x"), (160, 48));
    pty.wait_for("skipped");
    for (keys, shown) in [("4", "owned"), ("\r", "collector"), ("1p", "count"), ("1w", "Warnings")] {
        pty.send(keys);
        pty.wait_for(shown);
    }
    let raw = String::from_utf8_lossy(&pty.raw);
    assert!(["\x1b[9J", "\x1b]0;", "\n", "\t"].iter().all(|bytes| !raw.contains(bytes)));
}

#[test]
fn the_keyboard_works_while_records_come_on_standard_input() {
    let home = Home::new();
    let script = format!("cat '{}' | \"$0\" --follow -", corpus("jsonl/cuda-phases.jsonl").display());
    let mut pty = Pty::spawn(&through_shell(&home, "sh", &script), SIZE);
    pty.wait_for("15.1 GiB");
    pty.send("q");
    assert_eq!(pty.wait_exit().code(), Some(0));
    assert!(pty.is_restored());
}

#[test]
fn sigterm_ends_it_when_the_link_has_stalled() {
    let home = Home::new();
    let mut pty = Pty::spawn(&home.command(&["--backend", "cpu", "--sink", "sink"]), SIZE);
    pty.wait_for("allocated");
    // A frame of this size is more than a terminal holds unread.
    pty.resize((1000, 500));
    pty.send("2");
    wait_for("the frame to begin", || pty.has_unread().then_some(()));
    pty.signal(Signal::TERM);
    let status = || home.run(&["report", "sink", "--json"]).json()["sessions"][0]["status"].clone();
    wait_for("the sink to be closed", || (status() == "completed").then_some(()));
    assert_eq!(pty.wait_exit().code(), Some(0));
}

#[test]
fn a_suspended_dashboard_can_be_killed() {
    let home = Home::new();
    let script = "set -m; \"$0\" --backend cpu --sink sink; kill %1; read line";
    let mut pty = Pty::spawn(&through_shell(&home, "bash", script), SIZE);
    pty.wait_for("allocated");
    pty.send("\x1a");
    let status = || home.run(&["report", "sink", "--json"]).json()["sessions"][0]["status"].clone();
    wait_for("the sink to be closed", || (status() == "completed").then_some(()));
    assert!(pty.is_restored());
}
