//! `--ssh` between this version and the released one, in both directions.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use super::fields::assert_keeps;
use super::{released, released_text};
use crate::recording::Recorder;
use crate::support::Home;

#[test]
fn a_host_answers_the_released_command_with_the_released_notes() {
    let (home, sink) = (Home::new(), released("sink").display().to_string());
    let torn = format!("not a record\n{}", crate::recording::sample("a", 1));
    std::fs::write(home.path("torn.jsonl"), torn).unwrap();
    let options = ["--stdout", "--relay", "--interval", "0.5", "--backend", "cpu", "--device", "0,1"];
    let mut relay =
        Recorder::start(&home, &[&options[..], &["--follow", &sink, "--follow", "torn.jsonl"]].concat());
    let mut notes = Vec::<Value>::new();
    // A blank line comes each second, so this gives up after a minute.
    let (mut lines, mut blanks) = (BufReader::new(relay.process.0.stdout.take().unwrap()).lines(), 0);
    while !(notes.contains(&json!({"state": "live"})) && notes.iter().any(|note| note["skipped"].is_object()))
    {
        let line = lines.next().unwrap().unwrap();
        match line.strip_prefix("#stormlog-tui/1 ") {
            Some(note) => notes.push(note.parse().unwrap()),
            None if line.is_empty() => blanks += 1,
            None => assert_eq!(line.parse::<Value>().unwrap()["schema_version"], 4),
        }
        assert!(blanks < 60, "{notes:#?}");
    }
    assert!(notes[0]["hello"].is_object());
    // Whether loading is told depends on how long it takes.
    notes.retain(|note| !note["state"].is_object());
    assert_keeps("relay-notes", &notes);
}

#[test]
fn a_released_host_is_asked_with_flags_that_it_has_and_is_understood() {
    let home = Home::new();
    let ssh = "while [ \"$1\" != -- ]; do shift; done; echo \"$3\" >asked; cat \"$STREAM\"
while echo; do sleep 0.2; done";
    std::fs::write(home.path("ssh"), ssh).unwrap();
    let words = "status --json --ssh old --backend nvidia --device 0,1 --interval 1 --ssh-command";
    let mut command = home.command(&[words.split(' ').collect(), vec!["sh ssh"]].concat());
    let status =
        crate::support::Finished::from(command.env("STREAM", released("relay.txt")).output().unwrap()).json();
    let devices = status["devices"].as_array().unwrap().iter();
    let seen: Value =
        devices.map(|device| json!([device["host"], device["label"], device["used_bytes"]])).collect();
    assert_eq!(seen, json!([["old", "cuda:0", 38_u64 << 30], ["old", "cuda:1", 77_u64 << 30]]), "{status}");

    let (flags, asked) = (released_text("flags.txt"), std::fs::read_to_string(home.path("asked")).unwrap());
    let record = flags.lines().find(|line| line.starts_with("stormlog-tui record ")).unwrap();
    assert!(asked.starts_with("stormlog-tui record --stdout --relay "), "{asked}");
    for flag in asked.split_whitespace().filter(|word| word.starts_with("--")) {
        assert!(record.split([' ', '=']).any(|known| known == flag), "the release has no {flag}");
    }
}
