//! The dashboard as a user drives it.

use std::io::Write;

use crate::support::pty::Pty;
use crate::support::sim::Sim;
use crate::support::{Home, corpus, wait_for};

const SIZE: (u16, u16) = (120, 36);
const CARD: &str = "gpu 0 name=H100 total=100G used=50G";

fn open(home: &Home, item: &str, size: (u16, u16)) -> Pty {
    Pty::spawn(&home.command(&[corpus(item).to_str().unwrap()]), size)
}

#[test]
fn the_leaking_rank_of_a_real_run_is_on_the_chart_and_in_the_headline() {
    let home = Home::new();
    let is_drawn = |screen: &str| screen.contains("died") && screen.matches("○ ended").count() >= 2;
    let screen = open(&home, "runs/leak-ddp", (80, 24)).wait_until("the whole frame", is_drawn);
    let lines: Vec<_> = screen.lines().collect();
    assert!(lines[1].contains("rank 1") && screen.contains("╭ rank 1"), "{screen}");
    assert_eq!(
        lines.iter().filter(|line| line.contains(" cpu ") && line.contains("MiB")).count(),
        3,
        "{screen}"
    );
}

#[test]
fn a_path_is_waited_for_and_drawn_as_it_grows() {
    let home = Home::new();
    let mut pty = Pty::spawn(&home.command(&["--follow", "later.jsonl"]), SIZE);
    pty.wait_until("the wait to be shown", |screen| {
        screen.contains("aiting") && screen.contains("later.jsonl")
    });
    let records = std::fs::read_to_string(corpus("jsonl/cuda-phases.jsonl")).unwrap();
    let sample =
        records.lines().find(|line| line.contains("\"sample\"") && line.contains("10152379392")).unwrap();
    let mut file = std::fs::File::create(home.path("later.jsonl")).unwrap();
    writeln!(file, "{sample}").unwrap();
    pty.wait_for("9.5 GiB");
    writeln!(file, "not a record {{\n{}", sample.replace("10152379392", "7516192768")).unwrap();
    pty.wait_until("the new figure and the bad line", |screen| {
        screen.contains("7.0 GiB") && screen.contains("1 line skipped")
    });
}

#[test]
fn an_edited_level_fires_once_rings_and_is_saved_with_the_comments() {
    let home = Home::new();
    let config = home.path("config/stormlog-tui/config.toml");
    std::fs::create_dir_all(config.parent().unwrap()).unwrap();
    std::fs::write(&config, "# mine\nwarn = 80 # as usual\ninterval = 0.05\n").unwrap();
    let mut pty =
        Pty::spawn(Sim::of(&home, CARD).attach(home.command(&["--sink", "sink"])).env("TMUX", "x"), SIZE);
    pty.wait_for("50.0 GiB");
    pty.send("t40GiBs");
    pty.wait_for("is not a size unit");
    pty.send("\x7f");
    pty.wait_until("the preview", |screen| {
        screen.contains("warning 40.0 GiB") && screen.contains("would have fired 1 time")
    });
    pty.send("\x13");
    pty.wait_for("saved to");
    pty.wait_for_bytes("\x07\x1b]2;stormlog-tui warning: cuda:0");
    pty.wait_for_bytes("\x1bPtmux;\x1b\x1b]9;stormlog-tui warning");
    assert_eq!(
        std::fs::read_to_string(&config).unwrap(),
        "# mine\nwarn = \"40GiB\" # as usual\ninterval = 0.05\n"
    );
    let count = |kind: &str| home.run(&["report", "sink", "--json"]).json()["event_types"][kind].as_u64();
    let samples = count("sample").unwrap();
    wait_for("more samples", || (count("sample")? > samples + 5 && !pty.text().is_empty()).then_some(()));
    assert_eq!(count("warning"), Some(1));
}

#[test]
fn cleanup_says_when_it_reaches_nothing_and_shows_what_a_command_freed() {
    let home = Home::new();
    let sim = Sim::of(&home, CARD);
    let mut pty = Pty::spawn(&sim.attach(home.command(&[])), SIZE);
    pty.wait_for("50.0 GiB");
    pty.send("c");
    assert!(pty.wait_for("--on-cleanup COMMAND").contains("no job is attached"));

    let arguments =
        ["--interval", "0.1", "--cleanup-at", "20GiB", "--on-cleanup", "echo gpu 0 used=30G >> gpus.txt"];
    let mut pty = Pty::spawn(&sim.attach(home.command(&arguments)), SIZE);
    pty.wait_for("auto off");
    pty.send("c");
    pty.wait_until("the amount", |screen| screen.contains("1 cleanup") && screen.contains("freed 20.0 GiB"));
    pty.send("a");
    pty.wait_until("an automatic cleanup", |screen| {
        screen.contains("2 cleanups") && screen.contains("freed 0 B")
    });
}

#[test]
fn e_exports_and_d_diagnoses_without_replacing_anything() {
    let home = Home::new();
    let mut pty = open(&home, "sinks/cuda-rollover", SIZE);
    pty.wait_for("13.0 GiB");
    pty.send("e\x15out.csv\t\r");
    pty.wait_for("exported 68 events to out.json");
    assert_eq!(home.run(&["report", "out.json", "--json"]).json()["events"], 68);
    pty.send("e\x15out.json\r");
    pty.wait_for("exists and was left alone");
    pty.send("d");
    let screen = pty.wait_for("bundle written to ");
    let bundle = screen.split("bundle written to ").nth(1).unwrap().split_whitespace().next().unwrap();
    assert!(home.path(bundle).join("manifest.json").exists(), "{bundle}");
}

#[test]
fn s_stops_and_starts_tracking_and_x_clears_the_events() {
    let home = Home::new();
    let mut pty = Pty::spawn(&home.command(&["--backend", "cpu"]), SIZE);
    pty.wait_for("● live");
    pty.send("4s");
    pty.wait_for("Memory tracking stopped");
    pty.send("x");
    pty.wait_for("No events");
    pty.send("s");
    pty.wait_until("a new session", |screen| {
        screen.contains("Memory tracking started") && screen.contains("● live")
    });
}

#[test]
fn a_follower_starts_on_the_latest_session_and_can_pick_another() {
    let home = Home::new();
    let mut pty = open(&home, "sinks/cpu-three-sessions", SIZE);
    assert!(!pty.wait_for("S sessions").contains("○ ended"));
    pty.send("S");
    pty.wait_for("interrupted");
    pty.send("jjj\r");
    pty.wait_for("○ ended");
}

#[test]
fn the_mouse_selects_and_zooms() {
    let home = Home::new();
    let mut pty = open(&home, "ranks/torchrun-4", (80, 24));
    let screen = pty
        .wait_until("four ranks", |screen| screen.matches("○ ended").count() >= 3 && screen.contains(" ago"));
    let row = screen.lines().position(|line| line.trim_start().starts_with("3 ")).unwrap() + 1;
    pty.send(&format!("\x1b[<0;20;{row}M"));
    pty.wait_for("╭ rank 3");
    pty.send("\x1b[<0;30;14M");
    pty.wait_for("╭ At ");
    pty.send("\x1b[<65;30;14M\x1b[<0;15;1M");
    pty.wait_for("Highest risk first");
}

#[test]
fn wrong_usage_exits_with_64_and_says_what_was_meant() {
    let home = Home::new();
    for (arguments, hint) in [
        (&["stauts"][..], "did you mean `status`"),
        (&["nowhere.jsonl"], "--follow nowhere.jsonl"),
        (&["--warn", "lots"], "85%"),
        (&["--warn", "99"], "not below critical"),
        (&["--demo", "--follow", "x"], "different sources"),
        (&["--folow", "x"], "--follow"),
    ] {
        let finished = home.run(arguments);
        assert!(finished.code == Some(64) && finished.stderr.contains(hint), "{finished:?}");
    }
}

#[test]
fn a_config_file_of_version_1_opens() {
    let home = Home::new();
    let config = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/config/v1.toml");
    let mut pty = Pty::spawn(&Sim::of(&home, CARD).attach(home.command(&["--config", config])), SIZE);
    pty.wait_until("its levels", |screen| {
        screen.contains("warning 85.5 %") && screen.contains("critical 97.0 GiB") && screen.contains("60 %")
    });
}
