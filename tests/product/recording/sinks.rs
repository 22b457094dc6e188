use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use super::{Recorder, after_shell, append, records, sample, segments, statuses, wait_for_records};
use crate::support::{Home, corpus, wait_for};

const QUICK: [&str; 6] = ["--backend", "cpu", "--interval", "20ms", "--sink", "sink"];

#[test]
fn a_recording_runs_from_start_to_stop_in_the_folder_of_its_rank() {
    let home = Home::new();
    let mut command =
        home.command(&["record", "--backend", "cpu", "--duration", "0", "--sink", "{job_id}/{rank}"]);
    command.envs([("SLURM_JOB_ID", "77"), ("SLURM_PROCID", "3"), ("SLURM_NTASKS", "4")]);
    assert!(command.status().unwrap().success());
    let sink = home.path("77/3");
    let records = records(&sink);
    assert_eq!([&records[0]["event_type"], &records[records.len() - 1]["event_type"]], ["start", "stop"]);
    assert!(records.iter().any(|record| record["event_type"] == "sample" && record["rank"] == 3));
    assert_eq!(statuses(&sink), ["completed"]);
}

#[test]
fn one_record_reaches_the_file_with_none_to_push_it() {
    let home = Home::new();
    let _recorder = Recorder::start(&home, &["--follow", "job.jsonl", "--sink", "sink"]);
    for count in 1..=2 {
        append(&home.path("job.jsonl"), &sample("a", count));
        assert_eq!(wait_for_records(&home.path("sink"), count as usize).len() as u64, count);
    }
}

#[test]
fn a_second_writer_is_refused_until_the_first_is_killed() {
    let (home, once) = (Home::new(), [&["record", "--duration", "0"], &QUICK[..]].concat());
    let mut first = Recorder::start(&home, &QUICK);
    wait_for_records(&home.path("sink"), 3);
    let second = home.run(&once);
    assert_eq!(second.code, Some(1));
    assert!(second.stderr.contains(&format!("process {} on", first.process.0.id())), "{second:?}");
    assert_eq!(
        (statuses(&home.path("sink")), segments(&home.path("sink")).len()),
        (vec!["running".to_owned()], 1)
    );

    first.signal(Signal::KILL);
    first.exit_code();
    let left = records(&home.path("sink"));
    assert_eq!(home.run(&once).code, Some(0));
    assert_eq!(statuses(&home.path("sink")), ["interrupted", "completed"]);
    assert!(records(&home.path("sink")).starts_with(&left));
}

#[test]
fn a_sink_that_can_take_no_more_is_switched_off_and_tracking_goes_on() {
    let home = Home::new();
    let command = after_shell(&home, "ulimit -f 20", &[&["record", "--stdout"], &QUICK[..]].concat());
    let mut recorder = Recorder::spawn(&home, command);
    assert!(recorder.wait_to_tell("recording to sink is off").contains("File too large"));
    let kept = fs::read_to_string(&segments(&home.path("sink"))[0]).unwrap();
    assert!(kept.len() > 8000 && kept.ends_with("}\n"));
    let stream = std::io::BufReader::new(recorder.process.0.stdout.take().unwrap());
    let wanted = kept.lines().count() + 30;
    assert_eq!(std::io::BufRead::lines(stream).take(wanted).count(), wanted);
    assert_eq!(recorder.exit_code(), Some(1));
    assert_eq!(statuses(&home.path("sink")), ["incomplete"]);
}

#[test]
fn a_folder_that_cannot_be_written_is_refused_at_once() {
    let home = Home::new();
    fs::write(home.path("file"), "mine").unwrap();
    fs::create_dir(home.path("read-only")).unwrap();
    fs::set_permissions(home.path("read-only"), fs::Permissions::from_mode(0o555)).unwrap();
    // Permissions do not bind root, for whom a lock file that cannot be opened stands in.
    fs::create_dir(home.path("read-only/.lock")).ok();
    for sink in ["file", "file/below", "read-only"] {
        let finished = home.run(&["record", "--sink", sink]);
        assert_eq!(finished.code, Some(1));
        assert!(finished.stderr.contains(&format!("cannot record to {sink}: ")), "{finished:?}");
    }
    assert_eq!(fs::read_to_string(home.path("file")).unwrap(), "mine");
}

#[test]
fn a_sink_inside_the_followed_folder_is_refused() {
    let finished = Home::new().run(&["record", "--follow", ".", "--sink", "copy", "--duration", "1"]);
    assert!(finished.code == Some(1) && finished.stderr.contains("read again"), "{finished:?}");
}

#[test]
fn a_small_sink_rolls_over_and_stays_within_its_size() {
    let home = Home::new();
    let mut recorder = Recorder::start(&home, &[&QUICK[..], &["--sink-max", "32KiB"]].concat());
    wait_for("pruning", || {
        segments(&home.path("sink")).first().filter(|first| !first.ends_with("segment-000001.jsonl")).cloned()
    });
    assert_eq!(recorder.stop(), Some(0));
    let size: u64 =
        segments(&home.path("sink")).iter().map(|segment| segment.metadata().unwrap().len()).sum();
    assert!((16 << 10..=32 << 10).contains(&size), "{size}");
    assert_eq!(home.run(&["report", "--json", "sink"]).json()["skipped_lines"], 0);
}

#[test]
fn a_copy_of_several_ranks_keeps_their_sessions() {
    let (home, ranks) = (Home::new(), corpus("ranks/torchrun-4"));
    let mut recorder = Recorder::start(&home, &["--follow", ranks.to_str().unwrap(), "--sink", "sink"]);
    let original = home.run(&["report", "--json", ranks.to_str().unwrap()]).json();
    wait_for_records(&home.path("sink"), original["events"].as_u64().unwrap() as usize);
    assert_eq!(recorder.stop(), Some(0));
    assert_eq!(statuses(&home.path("sink")), ["completed"; 4]);
    assert_eq!(home.run(&["report", "--json", "sink"]).json()["devices"], original["devices"]);
}
