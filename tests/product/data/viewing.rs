//! Looking at something changes nothing.

use super::{contents, put, samples, succeed};
use crate::recording::{Recorder, objects, wait_for_records};
use crate::support::pty::Pty;
use crate::support::{Home, wait_for};

/// A home whose config file names a hook and a small sink, which holds a run.
fn configured() -> Home {
    let home = Home::new();
    let config = "sink = \"mine\"\nsink_max = \"64KiB\"\non_alert = \"cat >>paged\"\n";
    put(&home, "config/stormlog-tui/config.toml", config);
    put(&home, "big.jsonl", samples(0, 0..500));
    succeed(&home, "record --backend cpu --duration 0 --warn 99.9 --critical 100");
    home
}

#[test]
fn a_dashboard_on_files_records_only_to_a_typed_sink() {
    let home = configured();
    let before = contents(&home.path("mine"));
    for words in [&["big.jsonl"][..], &["--follow", "big.jsonl"], &["big.jsonl", "--sink", "typed"]] {
        let mut screen = Pty::spawn(&home.command(words), (120, 30));
        screen.wait_for("10.0 GiB");
        if words.contains(&"typed") {
            wait_for_records(&home.path("typed"), 10);
        }
        screen.send("q");
        assert!(screen.wait_exit().success());
        assert!(contents(&home.path("mine")) == before, "{words:?}");
    }
}

#[test]
fn the_demo_uses_only_typed_sinks_and_hooks() {
    let home = configured();
    let before = contents(&home.path("mine"));
    let (address, requests) = crate::recording::serve(|_| (200, String::new()));
    let webhook = format!("http://{address}/");
    // The webhook shows when an alert has been given out.
    let words = ["--demo", "--webhook", &webhook];
    let mut screen = Pty::spawn(&home.command(&words), (120, 30));
    // Under the config's small limit the demo's history would take a thousand segments.
    let typed = ["--sink", "typed", "--sink-max", "1GiB"];
    let mut recorder = Recorder::start(&home, &[&words[..], &typed].concat());
    let mut ooms = 0;
    wait_for("both to run out of memory", || {
        screen.text();
        ooms += requests.try_iter().filter(|(_, body)| body.contains(r#""kind":"oom""#)).count();
        (ooms >= 2).then_some(())
    });
    screen.send("q");
    assert_eq!(screen.wait_exit().code(), Some(0), "{}", screen.text());
    assert_eq!(recorder.stop(), Some(0), "{}", recorder.told());
    assert_eq!(objects(&home.path("paged")).len(), 0);
    assert!(contents(&home.path("mine")) == before);
    wait_for_records(&home.path("typed"), 1);
}
