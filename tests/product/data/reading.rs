//! Every record counts once while a sink is compressed, unpacked or moved, or a warning names the gap.

use std::fs;

use serde_json::{Value, json};

use super::{put, record, samples, shell, succeed};
use crate::recording::{Recorder, objects, records};
use crate::support::{Home, wait_for};

const SEGMENTS: u64 = 20;
const EACH: u64 = 50;

/// A sink in `top/sink`, in which each segment holds one alert.
fn sink() -> Home {
    let (home, mut listed) = (Home::new(), Vec::new());
    for index in 1..=SEGMENTS {
        let (name, first) = (format!("segment-{index:06}.jsonl"), (index - 1) * EACH);
        let full = record(0, first + 10, 99).to_string() + "\n";
        let text = samples(0, first..first + 10) + &full + &samples(0, first + 11..first + EACH);
        put(&home, &format!("top/sink/{name}"), text);
        listed.push(json!({ "filename": name, "event_count": EACH, "closed": true }));
    }
    let manifest = json!({ "format": "stormlog.append_only_telemetry_sink", "segments": listed });
    put(&home, "top/sink/manifest.json", manifest.to_string());
    home
}

/// The count of events, and the warnings, after `change` was made in the sink's folder.
fn read_after(change: &str) -> (u64, String) {
    let home = sink();
    shell(&home, &format!("cd top/sink; n=segment-000007.jsonl; {change}"));
    let report = succeed(&home, "report --json top").json();
    let warnings = report["warnings"].as_array().unwrap().iter().filter_map(Value::as_str);
    (report["events"].as_u64().unwrap(), warnings.collect::<Vec<_>>().join("\n"))
}

#[test]
fn a_segment_beside_its_compressed_form_counts_once_whichever_is_short() {
    for change in [
        "gzip -k $n",
        "gzip $n; gzip -dc $n.gz | head -n 9 >$n",
        "gzip $n; gzip -dc $n.gz | head -c 3000 >$n",
        "gzip $n; : >$n",
        "head -n 9 $n | gzip >$n.gz",
        "gzip -c $n | head -c 400 >$n.gz",
        "gzip -c $n | head -c 12 >$n.gz",
        ": >$n.gz",
    ] {
        assert_eq!(read_after(change), (SEGMENTS * EACH, String::new()), "{change}");
    }
}

#[test]
fn a_file_that_took_the_name_of_a_compressed_one_is_read_as_well() {
    let home = Home::new();
    for name in ["log.jsonl", "segment-000001.jsonl"] {
        put(&home, &format!("{name}.d/{name}"), samples(0, 0..30));
        shell(&home, &format!("gzip {name}.d/{name}"));
        put(&home, &format!("{name}.d/{name}"), samples(0, 30..40));
        assert_eq!(succeed(&home, &format!("report --json {name}.d")).json()["events"], 40);
    }
}

#[test]
fn a_missing_or_short_segment_is_named() {
    for (change, gone, named) in [
        ("rm $n", EACH, "segment-000007.jsonl: it is missing"),
        ("rm $n manifest.json; gzip *", EACH, "segment-000007.jsonl: it is missing"),
        ("rm segment-00000[789].jsonl", 3 * EACH, "segment-000007.jsonl to segment-000009.jsonl"),
        ("rm segment-000001.jsonl", EACH, "segment-000001.jsonl: it is missing"),
        ("rm segment-000020.jsonl", EACH, "segment-000020.jsonl: it is missing"),
        ("rm $n; ln -s unmounted $n", EACH, "segment-000007.jsonl: it is missing"),
        ("head -n 9 $n >part; mv part $n", EACH - 9, "segment-000007.jsonl: it holds 9 of the 50 records"),
    ] {
        let (events, warnings) = read_after(change);
        assert_eq!(events, SEGMENTS * EACH - gone, "{change}");
        assert!(warnings.contains(named) && warnings.lines().count() == 1, "{change}: {warnings}");
    }
}

#[test]
fn a_copy_of_a_sink_beside_it_gets_one_warning() {
    let (_, warnings) = read_after("cp -r . ../backup");
    assert!(warnings.contains("counts twice") && warnings.lines().count() == 1, "{warnings}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_report_misses_nothing_that_gzip_takes_away_under_it() {
    use std::process::Stdio;

    use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

    let home = sink();
    put(&home, "top/sink/segment-000001.jsonl", samples(1, 0..20_000));
    // The report is stopped again and again, until it is caught reading the first segment.
    let report = wait_for("the report to be caught", || {
        let mut report = home.command(&["report", "--json", "top"]).stdout(Stdio::piped()).spawn().unwrap();
        let pid = Pid::from_child(&report);
        while report.try_wait().unwrap().is_none() {
            kill_process(pid, Signal::STOP).unwrap();
            waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
                .unwrap();
            let open = fs::read_dir(format!("/proc/{}/fd", report.id())).into_iter().flatten().flatten();
            if open
                .filter_map(|file| file.path().read_link().ok())
                .any(|path| path.ends_with("segment-000001.jsonl"))
            {
                return Some(report);
            }
            kill_process(pid, Signal::CONT).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        None
    });
    shell(&home, "gzip top/sink/*.jsonl");
    kill_process(Pid::from_child(&report), Signal::CONT).unwrap();
    let report = crate::support::Finished::from(report.wait_with_output().unwrap()).json();
    assert_eq!(
        (&report["events"], &report["warnings"]),
        (&json!(20_000 + (SEGMENTS - 1) * EACH), &json!([]))
    );
}

/// Follows `top` through each of `changes`. Gives how many of the sink's records were counted,
/// and how many times the hook was called.
fn follow_through(before: &str, changes: &[&str]) -> (usize, usize) {
    let home = sink();
    shell(&home, &format!("tar -cf sink.tar -C top sink; cd top; {before}"));
    let mut recorder = Recorder::start(&home, &["-f", "top", "--sink", "copy", "--on-alert", "cat >>alerts"]);
    let mut marks = 0;
    // The folder that sorts last is read last, so its new record shows that a whole pass is over.
    let mut catch_up = || {
        for _ in 0..2 {
            marks += 1;
            put(&home, &format!("top/zz/segment-{marks:06}.jsonl"), samples(3, marks..marks + 1));
            let seen = || records(&home.path("copy")).iter().filter(|record| record["rank"] == 3).count();
            wait_for("the follower", || (seen() as u64 == marks).then_some(()));
        }
    };
    catch_up();
    for change in changes {
        shell(&home, &format!("cd top; {change}"));
        catch_up();
    }
    assert_eq!(recorder.stop(), Some(0));
    let is_counted = |record: &&Value| record["rank"] == 0 && record["event_type"] == "sample";
    let alerts = objects(&home.path("alerts"));
    let calls = alerts.iter().filter(|alert| alert["kind"] == "pressure").count();
    (records(&home.path("copy")).iter().filter(is_counted).count(), calls)
}

const ONCE: (usize, usize) = ((SEGMENTS * EACH) as usize, 0);
const UNPACK: &str = "tar -xf ../sink.tar";

#[test]
fn a_followed_sink_counts_once_through_gzip_and_gunzip() {
    let changes =
        ["gzip sink/segment-00000* sink/segment-00001*", "gzip -d sink/*.gz", "gzip -k sink/*.jsonl"];
    assert_eq!(follow_through("", &changes), ONCE);
}

#[test]
fn a_followed_sink_counts_once_when_it_is_unpacked_over_itself() {
    let cut = "for n in sink/*.jsonl; do head -c 5000 $n >part; mv part $n; done";
    assert_eq!(
        follow_through("", &[UNPACK, cut, UNPACK, "rm sink/*.jsonl", UNPACK, "gzip sink/*", UNPACK]),
        ONCE
    );
}

#[test]
fn a_followed_sink_counts_once_when_it_is_moved_copied_or_restored() {
    assert_eq!(
        follow_through("", &["mv sink renamed", "cp -r renamed backup", "rm -r renamed backup", UNPACK]),
        ONCE
    );
}

#[test]
fn old_records_that_turn_up_late_count_and_call_no_hook() {
    assert_eq!(follow_through("rm sink/segment-00000*", &[UNPACK]), ONCE);
    assert_eq!(follow_through("touch -t 202001010000 sink/*; mv sink ..", &["mv ../sink ."]), ONCE);
}
