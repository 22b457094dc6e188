//! The public Rust API, used from outside the crate.

use std::process::Command;

use stormlog_tui::{Backend, Cursor, SessionStatus, TrackerSession};

use crate::support::{Finished, Home, corpus};

#[test]
fn the_example_sees_its_own_alert_and_cleanup() {
    // `cargo test` builds the examples. With a filter on the target, build them first.
    let example = std::path::Path::new(env!("CARGO_BIN_EXE_stormlog-tui")).with_file_name("examples/embed");
    let finished =
        Finished::from(Command::new(example).output().expect("run `cargo build --examples` first"));
    assert_eq!(finished.code, Some(0), "{finished:?}");
    let begins: Vec<_> = finished.stdout.lines().map(|line| line.split([' ', ':']).next().unwrap()).collect();
    assert_eq!(
        begins[..7],
        ["tracking", "alert", "the", "start", "phase_enter", "warning", "phase_exit"],
        "{finished:?}"
    );
    let freed = finished.stdout.split("the cleanup freed ").nth(1).unwrap().lines().next().unwrap();
    assert!(freed.parse::<stormlog_tui::Bytes>().unwrap() > stormlog_tui::Bytes::mib(60), "{freed}");
}

#[test]
fn a_followed_sink_is_polled_in_bounded_batches_of_v4_records() {
    let session = TrackerSession::builder()
        .follow(corpus("exports/cuda-v2.json"))
        .follow(corpus("sinks/cuda-rollover"))
        .build()
        .unwrap();
    session.start().unwrap();
    let first = session.poll(Cursor::default());
    let second = session.poll(first.next);
    let recorded = first
        .events
        .iter()
        .chain(&second.events)
        .filter(|event| !event.to_json().contains("stormlog_tui_alert"));
    let records: Vec<serde_json::Value> =
        recorded.map(|event| serde_json::from_str(&event.to_json()).unwrap()).collect();
    assert_eq!((first.events.len(), records.len()), (50, 18 + 68));
    assert!(
        records.iter().all(|record| record["schema_version"] == 4 && record.as_object().unwrap().len() == 23)
    );
}

#[test]
fn a_session_records_a_sink_that_report_reads() {
    let home = Home::new();
    let session = TrackerSession::builder().backend(Backend::Cpu).sink(home.path("sink")).build().unwrap();
    session.start().unwrap();
    session.stop();
    let (summary, report) = (session.summary().unwrap(), home.run(&["report", "sink", "--json"]).json());
    assert_eq!(summary.status, SessionStatus::Completed);
    assert_eq!(
        (&report["sessions"][0]["id"], &report["sessions"][0]["status"]),
        (&summary.session_id.into(), &"completed".into())
    );
}
