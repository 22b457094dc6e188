use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::recording::{Recorder, records, serve, wait_for_records};
use crate::support::Home;

/// A server with one DCGM card, whose clock is an hour slow and which keeps no history.
fn answer(head: &str) -> (u16, String) {
    // As from Prometheus, an answer bears the time that its question names.
    let asked = head.split_once("&time=").map(|(_, rest)| rest.split('.').next().unwrap().parse().unwrap());
    let now = asked.unwrap_or(SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() - 3600);
    let value = match head {
        _ if !head.contains("authorization: Bearer SECRET\r\n") => return (401, String::new()),
        _ if head.contains("/query_range?") => {
            return (422, json!({"error": "too many samples"}).to_string());
        }
        _ if head.contains("=vector") => Some(now),
        _ if head.contains("=timestamp") => Some(now - 5),
        _ if head.contains("FB_USED") => Some(1024),
        _ if head.contains("FB_FREE") => Some(3072),
        _ => None,
    };
    let series = value
        .map(|value| json!({"metric": {"Hostname": "a", "gpu": "1"}, "value": [now, value.to_string()]}));
    (200, json!({"status": "success", "data": {"result": Vec::from_iter(series)}}).to_string())
}

#[test]
fn a_refused_token_is_read_again_and_neither_skew_nor_missing_history_stops_it() {
    let (home, (address, requests)) = (Home::new(), serve(answer));
    fs::write(home.path("token"), "EXPIRED\n").unwrap();
    let url = format!("http://{address}/prefix/");
    let recorder = Recorder::start(
        &home,
        &["--prometheus", &url, "--token-file", "token", "--selector", "job=gpu", "--sink", "sink"],
    );
    assert!(recorder.wait_to_tell("401").contains("--token-file"));
    fs::write(home.path("token"), "SECRET\r\n").unwrap();

    wait_for_records(&home.path("sink"), 1);
    let record = &records(&home.path("sink"))[0];
    assert_eq!([&record["device_used_bytes"], &record["device_total_bytes"]], [1_u64 << 30, 4 << 30]);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    assert!((4..60).contains(&(now - record["timestamp_ns"].as_u64().unwrap() / 1_000_000_000)));
    recorder.wait_to_tell("1 h behind");
    assert!(recorder.wait_to_tell("history is missing").contains("too many samples"));
    assert!(!recorder.told().contains("SECRET") && !recorder.told().contains("EXPIRED"));
    for (head, _) in requests.try_iter().filter(|(head, _)| !head.contains("=vector")) {
        assert!(
            head.starts_with("GET /prefix/api/v1/query") && head.contains("%7Bjob%3D%22gpu%22%7D"),
            "{head}"
        );
    }
}

#[test]
fn a_server_with_tenants_is_told_which() {
    let (address, _requests) = serve(|head| {
        let is_named = head.contains("x-scope-orgid: team-a|team-b\r\n");
        if is_named { answer(head) } else { (401, "no org id\n".to_owned()) }
    });
    let (home, url) = (Home::new(), format!("http://{address}/prometheus"));
    fs::write(home.path("token"), "SECRET").unwrap();
    fs::write(home.path("tenant.toml"), "tenant = 'team-a|team-b'").unwrap();
    let status = |more: &[&str]| {
        home.run(&[&["status", "--prometheus", &url, "--token-file", "token"], more].concat())
    };
    for tenant in [["--tenant", "team-a|team-b"], ["--config", "tenant.toml"]] {
        assert_eq!(status(&[&tenant[..], &["--json"]].concat()).json()["devices"][0]["used_bytes"], 1 << 30);
    }
    for (words, code) in
        [(&[][..], 1), (&["--tenant", "X-Scope-OrgID: a"], 64), (&["--tenant", "a\r\nb"], 64)]
    {
        let refused = status(words);
        assert!(refused.code == Some(code) && refused.stderr.contains("--tenant"), "{refused:?}");
    }
}

#[test]
fn wrong_settings_are_refused_before_any_request() {
    let (home, (address, requests)) = (Home::new(), serve(answer));
    fs::write(home.path("words"), "two words\n").unwrap();
    for (flag, value) in [
        ("--token-file", "missing"),
        ("--token-file", "words"),
        ("--ca-file", "words"),
        ("--selector", "up{"),
    ] {
        let finished = home.run(&["record", "--prometheus", &format!("http://{address}"), flag, value]);
        assert!(finished.code == Some(1) && finished.stderr.contains(flag), "{finished:?}");
    }
    assert!(requests.try_recv().is_err());
}

#[test]
fn a_source_that_cannot_pick_devices_says_so() {
    let (home, (address, _requests)) = (Home::new(), serve(answer));
    fs::write(home.path("token"), "SECRET").unwrap();
    let (url, file) = (format!("http://{address}"), home.path("records.jsonl"));
    fs::write(&file, "").unwrap();
    for (words, source) in [
        (&["status", "--prometheus", &url, "--token-file", "token"][..], "--prometheus"),
        (&["record", "--demo", "--duration", "0"], "--demo"),
        (&[file.to_str().unwrap()], "--follow"),
    ] {
        let told = home.run(&[words, &["--device", "0"]].concat()).stderr;
        assert!(told.contains(&format!("--device is ignored with {source}")), "{told}");
    }
}
