use std::fs;

use proptest::prelude::*;
use serde_json::Value;

use super::*;
use crate::model::Identity;
use crate::testing::{origin, sample, seeded};

fn session() -> SessionSummary {
    let identity = Identity { job_id: Some("../4 2".into()), rank: 3, local_rank: 3, world_size: 8 };
    SessionSummary::begin("node-a", 1, identity, Timestamp::now())
}

fn samples(range: std::ops::Range<u32>) -> Vec<Event> {
    range.map(|second| sample(&origin(0), f64::from(second), 100)).collect()
}

fn manifest(folder: &Path) -> Value {
    serde_json::from_slice(&fs::read(folder.join("manifest.json")).unwrap()).unwrap()
}

fn refusal(folder: &Path) -> String {
    open(folder, Bytes::gib(1), &session()).err().unwrap().to_string()
}

#[test]
fn placeholders_are_filled_and_cannot_leave_their_folder() {
    let expand = |template: &str| folder::expand(Path::new(template), &session());
    assert_eq!(
        expand("runs/{job_id}/{host}-{rank}/{a,b}{").unwrap(),
        Path::new("runs/.._4 2/node-a-3/{a,b}{")
    );
    for (slip, meant) in [("{job-id}", "{job_id}"), ("x/{RANK}", "{rank}"), ("{hostname}", "{host}")] {
        assert!(expand(slip).unwrap_err().to_string().contains(&format!("did you mean {meant}")), "{slip}");
    }
}

#[test]
fn a_sink_inside_what_is_followed_is_refused() {
    let home = tempfile::tempdir().unwrap();
    fs::create_dir(home.path().join("runs")).unwrap();
    std::os::unix::fs::symlink("runs", home.path().join("link")).unwrap();
    let check = |sink: &str| check_apart(&home.path().join(sink), &session(), &[home.path().join("runs")]);
    for inside in ["runs", "runs/copy/{rank}", "link/copy", "new/../runs/copy"] {
        assert!(check(inside).is_err(), "{inside}");
    }
    check("runs-copy").unwrap();
}

#[test]
fn a_small_sink_keeps_its_newest_records_within_its_size() {
    let folder = tempfile::tempdir().unwrap();
    let mut sink = open(folder.path(), Bytes::kib(32), &session()).unwrap();
    for batch in [0..1, 1..150, 150..153, 153..200] {
        let end = batch.end;
        sink.append(&samples(batch)).unwrap();
        let (kept, _) = ManifestWriter::read(folder.path(), "").unwrap();
        let read = |entry: &SegmentEntry| fs::read_to_string(folder.path().join(&entry.filename)).unwrap();
        let text: String = kept.segments.iter().map(read).collect();
        assert!(text.len() <= 32 << 10 && (end == 1 || text.len() > 20 << 10), "{} bytes", text.len());
        let newest = samples(end - text.lines().count() as u32..end);
        assert!(text.lines().eq(newest.iter().map(Event::to_json)));
    }
    sink.close(true).unwrap();
    let (rollovers, prunings) = sink.turnover();
    let listed = manifest(folder.path())["segments"].as_array().unwrap().clone();
    assert_eq!(listed.len() as u64, 1 + rollovers - prunings);
    for entry in listed {
        let text = fs::read_to_string(folder.path().join(entry["filename"].as_str().unwrap())).unwrap();
        assert_eq!([&entry["size_bytes"], &entry["event_count"]], [text.len(), text.lines().count()]);
        assert_eq!((&entry["closed"], &entry["session_id"]), (&true.into(), &"session-0".into()));
    }
}

#[test]
fn reopening_interrupts_the_running_session_and_leaves_a_torn_line_alone() {
    let (folder, first) = (tempfile::tempdir().unwrap(), session());
    let mut sink = open(folder.path(), Bytes::gib(1), &first).unwrap();
    sink.note_session(&first).unwrap();
    sink.append(&samples(0..3)).unwrap();
    assert!(refusal(folder.path()).contains(&format!("process {} on node-a", std::process::id())));
    drop(sink);
    let segment = folder.path().join("segment-000001.jsonl");
    let torn = fs::read_to_string(&segment).unwrap() + "{\"schema_ver";
    fs::write(&segment, &torn).unwrap();

    open(folder.path(), Bytes::gib(1), &session()).unwrap().append(&samples(3..4)).unwrap();
    let manifest = manifest(folder.path());
    assert_eq!(manifest["sessions"][0]["status"], "interrupted");
    assert_eq!(manifest["segments"][0]["event_count"], 3);
    assert_eq!(fs::read_to_string(&segment).unwrap(), torn);
    assert_eq!(fs::read_to_string(folder.path().join("segment-000002.jsonl")).unwrap().lines().count(), 1);
}

#[test]
fn what_was_compressed_keeps_its_numbers_and_sessions_and_is_never_pruned() {
    let (folder, first) = (tempfile::tempdir().unwrap(), session());
    let mut sink = open(folder.path(), Bytes::gib(1), &first).unwrap();
    sink.note_session(&first).unwrap();
    sink.append(&samples(0..3)).unwrap();
    drop(sink);
    for name in ["segment-000001.jsonl", "manifest.json"] {
        let packed = fs::File::create(folder.path().join(format!("{name}.gz"))).unwrap();
        let mut packed = flate2::write::GzEncoder::new(packed, flate2::Compression::fast());
        io::copy(&mut fs::File::open(folder.path().join(name)).unwrap(), &mut packed).unwrap();
        fs::remove_file(folder.path().join(name)).unwrap();
    }

    let mut sink = open(folder.path(), Bytes::kib(32), &session()).unwrap();
    let reopened = manifest(folder.path());
    assert_eq!(reopened["segments"][0]["filename"], "segment-000002.jsonl");
    assert_eq!(reopened["sessions"][0]["session_id"], first.session_id);
    sink.append(&samples(3..200)).unwrap();
    assert!(sink.turnover().1 > 0 && folder.path().join("segment-000001.jsonl.gz").exists());
}

#[test]
fn a_session_is_marked_incomplete_when_its_sink_fails() {
    let (folder, own) = (tempfile::tempdir().unwrap(), session());
    let mut sink = open(folder.path(), Bytes::gib(1), &own).unwrap();
    sink.note_session(&own).unwrap();
    sink.close(false).unwrap();
    assert_eq!(manifest(folder.path())["sessions"][0]["status"], "incomplete");
}

#[test]
fn sessions_keep_the_keys_and_values_that_we_do_not_know() {
    let folder = tempfile::tempdir().unwrap();
    let mut old: Value =
        serde_json::from_str(include_str!("../../../tests/corpus/sinks/cpu-three-sessions/manifest.json"))
            .unwrap();
    (old["sessions"][0]["experiment"], old["sessions"][1]["status"]) =
        ("lr-sweep".into(), "preempted".into());
    fs::write(folder.path().join("manifest.json"), format!("\u{feff}{old}")).unwrap();
    open(folder.path(), Bytes::gib(1), &session()).unwrap();
    let sessions = &manifest(folder.path())["sessions"];
    assert_eq!([&sessions[0], &sessions[1]], [&old["sessions"][0], &old["sessions"][1]]);
    assert_eq!(sessions[2]["status"], "interrupted");
}

#[test]
fn empty_segments_do_not_pile_up() {
    let folder = tempfile::tempdir().unwrap();
    for _ in 0..3 {
        open(folder.path(), Bytes::gib(1), &session()).unwrap();
    }
    assert_eq!(manifest(folder.path())["segments"].as_array().unwrap().len(), 1);
    assert!(folder.path().join("segment-000001.jsonl").exists());
}

#[test]
fn a_deleted_folder_is_a_failure_rather_than_a_silent_loss() {
    let folder = tempfile::tempdir().unwrap();
    let mut sink = open(folder.path(), Bytes::gib(1), &session()).unwrap();
    folder.close().unwrap();
    assert!(sink.append(&samples(0..1)).unwrap_err().to_string().contains("deleted"));
}

#[test]
fn a_manifest_that_is_not_ours_to_replace_is_left_alone() {
    let live =
        SessionSummary { pid: std::process::id().into(), source: "stormlog.tracker".into(), ..session() };
    let format = "stormlog.append_only_telemetry_sink";
    for (text, why) in [
        (r#"{"name": "my web app"}"#.to_owned(), "did not write"),
        ("notes".to_owned(), "did not write"),
        (serde_json::json!({"schema_version": 3, "format": format}).to_string(), "later version"),
        (serde_json::json!({"format": format, "sessions": [live]}).to_string(), "stormlog in process"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("manifest.json"), &text).unwrap();
        assert!(refusal(folder.path()).contains(why), "{text}");
        assert_eq!(fs::read_to_string(folder.path().join("manifest.json")).unwrap(), text);
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn a_template_is_filled_in_piece_by_piece_unless_a_placeholder_is_misspelt(
        pieces in prop::collection::vec(
            "\\{(host|rank|job_id|[0-9]{0,3}|Rank|jobid)\\}|host|rank|/|[^{}\\pC]{1,3}",
            0..8,
        ),
    ) {
        let mut session = session();
        (session.host, session.identity.rank, session.identity.job_id) = ("a/b".into(), 7, Some("..".into()));
        let filled = pieces.iter().map(|piece| match piece.as_str() {
            "{host}" => Some("a_b"),
            "{rank}" => Some("7"),
            "{job_id}" => Some("__"),
            "{Rank}" | "{jobid}" => None,
            text => Some(text),
        });
        let expanded = folder::expand(Path::new(&pieces.concat()), &session).ok();
        prop_assert_eq!(expanded.map(|path| path.display().to_string()), filled.collect::<Option<String>>());
    }

    #[test]
    fn a_damaged_manifest_costs_no_segment(at in 0..900_usize, cut in 0..40_usize, junk in "[ -~]{0,6}") {
        let mut text = include_str!("../../../tests/corpus/sinks/cuda-rollover/manifest.json").to_owned();
        text.replace_range(at..at + cut, &junk);
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("manifest.json"), text).unwrap();
        fs::write(folder.path().join("segment-000006.jsonl"), "{}\n").unwrap();
        if open(folder.path(), Bytes::gib(1), &session()).is_ok() {
            prop_assert_eq!(&manifest(folder.path())["segments"][1]["filename"], "segment-000007.jsonl");
        }
        prop_assert_eq!(fs::read(folder.path().join("segment-000006.jsonl")).unwrap(), b"{}\n");
    }
}
