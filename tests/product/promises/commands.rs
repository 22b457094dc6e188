//! Commands, flags and exit codes.

use super::released_text;
use crate::support::sim::Sim;
use crate::support::{Finished, Home, corpus};

/// Each line of `flags.txt` is a command with all its flags, and a value for those that take one.
/// The parser reads from the left, so it reaches a last `--help` only if it knows all of them.
#[test]
fn every_command_takes_its_flags() {
    let (home, lines) = (Home::new(), released_text("flags.txt"));
    assert_eq!(lines.lines().count(), 12);
    for line in lines.lines() {
        let words: Vec<_> = line.split(' ').skip(1).collect();
        let finished = home.run(&[&words[..], &["--help"]].concat());
        let command = words.first().filter(|word| !word.starts_with('-')).unwrap_or(&"");
        let usage = format!("Usage: stormlog-tui {command}");
        assert!(finished.code == Some(0) && finished.stdout.contains(&usage), "{line}\n{}", finished.stderr);
        assert_eq!(home.run(&[&words[..], &["--no-such-flag", "--help"]].concat()).code, Some(64), "{line}");
    }
}

#[test]
fn the_commands_that_only_print_still_print() {
    let home = Home::new();
    for (words, text) in [
        (&["--version"][..], "stormlog-tui "),
        (&["-V"], "stormlog-tui "),
        (&["help", "run"], "Usage: stormlog-tui run"),
        (&["man"], ".TH stormlog-tui"),
        (&["probe"], "on_cleanup"),
    ] {
        let finished = home.run(words);
        assert!(finished.code == Some(0) && finished.stdout.contains(text), "{words:?}: {finished:?}");
    }
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        assert!(home.run(&["completions", shell]).stdout.contains("oom-dir"), "{shell}");
    }
}

#[test]
fn exit_codes_mean_what_they_meant() {
    let home = Home::new();
    std::fs::write(home.path("not-executable"), "").unwrap();
    std::fs::write(home.path("wrong.toml"), "warn = \"much\"").unwrap();
    for (name, item) in [("healthy", "runs/healthy"), ("oom", "oom/cuda")] {
        std::os::unix::fs::symlink(corpus(item), home.path(name)).unwrap();
    }
    for (line, code) in [
        ("report healthy --check", 0),
        ("report oom", 0),
        ("report oom --check", 2),
        ("report healthy --check --warn 1MiB", 2),
        ("report missing", 1),
        ("report healthy --config wrong.toml", 1),
        ("export healthy -o all.csv", 0),
        ("export healthy -o none.csv --rank 7", 1),
        ("status --follow healthy", 0),
        ("healthy", 0),
        ("runs", 0),
        ("attach no-such-run", 1),
        ("report", 64),
        ("report healthy --warn much", 64),
        ("run", 64),
        ("run --headless -- true", 0),
        ("run --headless -- sh -c 'exit 7'", 7),
        ("run --headless -- sh -c 'kill -TERM $$'", 143),
        ("run --headless -- ./no-such-program", 127),
        ("run --headless -- ./not-executable", 126),
    ] {
        let words = shlex::split(line).unwrap();
        let finished = home.run(&words.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(finished.code, Some(code), "{line}: {finished:?}");
    }
}

#[test]
fn diagnose_exits_with_2_on_a_full_card() {
    let home = Home::new();
    let sim = Sim::of(&home, "gpu 0 total=16G used=1G\ngpu 1 total=16G used=15G");
    for (device, code) in [("0", 0), ("1", 2)] {
        let mut command = sim.attach(home.command(&["diagnose", "--duration", "0.1", "--device", device]));
        let finished = Finished::from(command.output().unwrap());
        assert_eq!(finished.code, Some(code), "{finished:?}");
        assert!(home.path(finished.stdout.trim()).join("manifest.json").exists(), "{finished:?}");
    }
}
