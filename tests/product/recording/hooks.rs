use std::fs;
use std::io::Read;

use serde_json::Value;

use super::{Recorder, append, objects, sample, serve, wait_for_records};
use crate::support::{DEADLINE, Home, wait_for};

/// Follows a file that holds `history`, and returns once what is appended to it counts as live.
fn follow(home: &Home, host: &str, history: u64, arguments: &[&str]) -> Recorder {
    append(&home.path("job.jsonl"), &sample(host, history));
    let recorder = Recorder::start(home, &[&["--follow", "job.jsonl", "--sink", "sink"], arguments].concat());
    let loaded = wait_for_records(&home.path("sink"), 1).len();
    append(&home.path("job.jsonl"), &sample(host, history));
    wait_for_records(&home.path("sink"), loaded + 1);
    recorder
}

fn fill(home: &Home, host: &str, percents: &[u64]) {
    for percent in percents {
        append(&home.path("job.jsonl"), &sample(host, *percent));
    }
}

#[test]
fn a_command_gets_each_change_as_data_and_none_from_history() {
    let (home, host) = (Home::new(), "$(touch spliced)'\"; touch spliced #");
    let hook = r#"echo NOISE; echo NOISE >&2; printf %s "$STORMLOG_ALERT_SEVERITY|$STORMLOG_ALERT_HOST" >variables; cat >>alerts"#;
    let mut recorder = follow(&home, host, 85, &["--on-alert", hook]);
    fill(&home, host, &[86, 97, 98, 97]);
    wait_for("the hook", || objects(&home.path("alerts")).pop());
    assert_eq!(recorder.stop(), Some(0));

    let [alert] = &objects(&home.path("alerts"))[..] else { panic!("one change, one call") };
    assert_eq!([&alert["kind"], &alert["severity"], &alert["host"]], ["pressure", "critical", host]);
    assert_eq!([&alert["device_id"], &alert["allocated_bytes"]], [2, 97_u64 << 30]);
    assert_eq!(fs::read_to_string(home.path("variables")).unwrap(), format!("critical|{host}"));
    assert!(!home.path("spliced").exists());
    let mut shown = recorder.told();
    recorder.process.0.stdout.take().unwrap().read_to_string(&mut shown).unwrap();
    assert!(shown.contains(alert["message"].as_str().unwrap()) && !shown.contains("NOISE"), "{shown}");
}

#[test]
fn a_stuck_command_holds_up_neither_the_next_alert_nor_the_end() {
    let home = Home::new();
    let hook = "cat >>alerts; while [ -e job.jsonl ]; do sleep 0.2; done";
    let mut recorder = follow(&home, "a", 10, &["--on-alert", hook]);
    fill(&home, "a", &[85, 97]);
    wait_for("both alerts", || (objects(&home.path("alerts")).len() == 2).then_some(()));
    assert_eq!(recorder.stop(), Some(0));
}

#[test]
fn a_failing_command_is_reported_without_its_text() {
    let home = Home::new();
    let recorder = follow(&home, "a", 10, &["--on-alert", "./missing SECRET"]);
    fill(&home, "a", &[85]);
    assert!(recorder.wait_to_tell("--on-alert failed").contains("command not found"));
    assert!(!recorder.told().contains("SECRET"));
}

#[test]
fn a_webhook_is_tried_again_and_its_secret_is_never_shown() {
    let mut statuses = [503, 200, 404].into_iter();
    let (address, requests) = serve(move |_| (statuses.next().unwrap(), String::new()));
    let home = Home::new();
    let recorder =
        follow(&home, "<!channel>", 10, &["--webhook", &format!("http://{address}/SECRET?key=SECRET")]);
    fill(&home, "<!channel>", &[85]);
    let [first, second] = [(); 2].map(|()| requests.recv_timeout(DEADLINE).unwrap());
    assert_eq!(first, second);
    assert!(first.0.starts_with("POST /SECRET?key=SECRET ") && first.0.contains("application/json"));
    let alert: Value = serde_json::from_str(&first.1).unwrap();
    assert_eq!([&alert["severity"], &alert["host"]], ["warning", "<!channel>"]);
    assert!(alert["text"].as_str().unwrap().contains("warning on &lt;!channel&gt;: "));

    fill(&home, "<!channel>", &[97]);
    recorder.wait_to_tell(&format!("--webhook failed: {address} answered 404"));
    assert!(!recorder.told().contains("SECRET"));
}

/// Raises one alert at once, and ends when `duration` is over.
fn alert_once(home: &Home, address: std::net::SocketAddr, duration: &str) -> Recorder {
    let webhook = format!("http://{address}/");
    Recorder::start(
        home,
        &["--backend", "cpu", "--warn", "1KiB", "--duration", duration, "--webhook", &webhook],
    )
}

#[test]
fn the_end_waits_for_a_webhook_through_its_retries() {
    let mut statuses = [503, 503].into_iter();
    let (address, requests) = serve(move |_| (statuses.next().unwrap_or(200), String::new()));
    let home = Home::new();
    let mut recorder = alert_once(&home, address, "0.1");
    assert_eq!(recorder.exit_code(), Some(0));
    assert!((0..3).all(|_| requests.recv_timeout(DEADLINE).is_ok()));
    assert!(!recorder.told().contains("too slow"));
}

#[test]
fn a_webhook_that_is_cut_off_by_the_end_is_reported() {
    let (home, mute) = (Home::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let mut recorder = alert_once(&home, mute.local_addr().unwrap(), "1h");
    recorder.wait_to_tell("passed");
    assert_eq!(recorder.stop(), Some(0));
    assert!(recorder.told().contains("1 alert may not have reached --webhook"), "{}", recorder.told());
}

#[test]
fn the_watchdog_runs_the_cleanup_command_and_records_it() {
    let home = Home::new();
    let watchdog = ["--auto-cleanup", "--cleanup-at", "1KiB", "--on-cleanup", "cat >>cleanups"];
    let _recorder = Recorder::start(
        &home,
        &[&["--backend", "cpu", "--interval", "50ms", "--sink", "sink"], &watchdog[..]].concat(),
    );
    let is_cleanup = |record: &Value| record["event_type"] == "cleanup";
    wait_for("a cleanup", || super::records(&home.path("sink")).into_iter().find(is_cleanup));
    assert_eq!(objects(&home.path("cleanups"))[0]["level"], "standard");
}
