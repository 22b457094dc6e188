use std::fs;
use std::path::Path;

use super::*;
use crate::format::decode::{Decoder, Defaults};
use crate::model::{AlertKind, Bytes, CallSite, CleanupOutcome, Failure, Holder, Memory, OomCause, Site};
use crate::testing::{at, origin, raised};

fn decode(line: &str) -> Event {
    Decoder::plain().decode(line.as_bytes(), &Defaults::new("test")).events.remove(0)
}

fn stored(kind: &str, metadata: &Value) -> Event {
    decode(&json!({ "timestamp_ns": 1, "event_type": kind, "metadata": metadata }).to_string())
}

fn metadata_of(event: &Event) -> Value {
    serde_json::from_str::<Value>(&event.to_json()).unwrap()["metadata"].take()
}

fn failure() -> Failure {
    let (file, function) = ("a (1).py".to_owned(), "<module>".to_owned());
    Failure {
        cause: Some(OomCause::Device),
        pid: Some(7),
        site: Some(Site { file: file.clone(), line: 41, function: function.clone() }),
        free: Some(Bytes(12_345)),
        holders: vec![Holder { name: Some("python".into()), pid: Some(8), rank: Some(1), bytes: Bytes(9) }],
        facts: vec!["It was the first rank to fail".into()],
        label: Some("step 3".into()),
        call_sites: vec![CallSite { file, line: 2, function, bytes: Bytes(5), growth: None }],
        bundle: Some("/bundles/1".into()),
        trigger: Some("torch.OutOfMemoryError".into()),
        ..raised("OutOfMemoryError", "CUDA out of memory")
    }
}

#[test]
fn every_body_is_read_back_as_it_was_written() {
    let alert =
        |severity| Body::Alert(AlertChange { kind: AlertKind::Leak, severity, percent: Some(80.5) }.into());
    let health = |health, retry| {
        let (before, error) = (Some(Health::Unhealthy), Some("GPU is lost".to_owned()));
        Body::Health(HealthChange { health, before, error, failures: Some(3), retry }.into())
    };
    let cleanup = CleanupOutcome { reached: 1, freed: vec![("host".into(), -1)], errors: vec!["no".into()] };
    let not_an_oom = Body::Failure(Failure { cause: None, trigger: None, bundle: None, ..failure() }.into());
    for (kind, body) in [
        (EventKind::Sample, Body::Sample),
        (EventKind::Critical, alert(Severity::Critical)),
        (EventKind::AlertCleared, alert(Severity::Info)),
        (EventKind::Warning, Body::Other),
        (EventKind::Error, Body::Other),
        (EventKind::Error, Body::Failure(failure().into())),
        (EventKind::Died, not_an_oom.clone()),
        (EventKind::Failed, not_an_oom),
        (EventKind::Cleanup, Body::Cleanup(cleanup.into())),
        (EventKind::CollectorDegraded, health(Health::Degraded, Some(Duration::from_millis(1500)))),
        (EventKind::CollectorRecovered, health(Health::Healthy, None)),
        (EventKind::Stop, Body::Stop { exit_status: Some(137) }),
        (EventKind::Notice, Body::Notice { topic: "disk".into() }),
    ] {
        let line = Event::new(at(0.0), kind.clone(), origin(0)).with_body(body.clone()).to_json();
        let again = decode(&line);
        assert_eq!((&again.kind, &again.body), (&kind, &body));
        assert_eq!(again.to_json(), line);
    }
}

#[test]
fn a_site_and_a_holder_are_also_stored_and_read_as_the_first_release_has_them() {
    let mut metadata = metadata_of(&Event::failed(at(0.0), EventKind::Error, origin(0), failure()));
    let incident = &mut metadata["stormlog_tui_incident"];
    assert_eq!(incident["facts"][1], "Raised at a (1).py:41 (<module>)");
    assert_eq!(incident["holders"][0]["name"], "python (pid 8, rank 1)");

    incident["holders"] = json!([{ "name": "python (pid 8, rank 1)", "bytes": 9 }]);
    incident.as_object_mut().unwrap().remove("site");
    assert_eq!(stored("error", &metadata).failure(), Some(&failure()));
}

#[test]
fn a_later_release_s_values_cost_only_themselves_and_are_carried_along() {
    let incident = json!({ "cause": "swap", "recovered": true, "requested": 5, "new": [1] });
    let event =
        stored("error", &json!({ "oom_reason": "x", "stormlog_tui_incident": incident, "mine": 1.50 }));
    let failure = event.failure().unwrap();
    assert_eq!((failure.cause, failure.recovered, failure.requested), (None, true, Some(Bytes(5))));
    let written = metadata_of(&event);
    assert_eq!((&written["stormlog_tui_incident"], &written["mine"]), (&incident, &json!(1.5)));

    let origin =
        stored("limit_sample", &json!({ "stormlog_tui": { "pool": "locked", "run": "r", "label": "l" } }))
            .origin;
    assert_eq!((origin.device.label().as_str(), origin.device.memory), ("l", Memory::Host));
    assert!(origin.run.is_some());

    for ours in [json!({ "new": [1] }), json!({ "cap": 5, "new": 1, "newer": 2 })] {
        assert_eq!(metadata_of(&stored("sample", &json!({ "stormlog_tui": ours })))["stormlog_tui"], ours);
    }
}

#[test]
fn a_changed_body_replaces_its_own_keys_and_no_others() {
    let event = stored("stop", &json!({ "exit_status": 0, "mine": "kept" }));
    let written = metadata_of(&event.with_body(Body::Stop { exit_status: Some(1) }));
    assert_eq!((&written["exit_status"], &written["mine"]), (&json!(1), &json!("kept")));
}

/// `model` cannot make these two functions visible to `format` alone.
#[test]
fn no_other_module_touches_the_text_of_metadata() {
    fn users(path: &Path) -> Vec<String> {
        match path.read_dir() {
            Ok(entries) => entries.flat_map(|entry| users(&entry.unwrap().path())).collect(),
            Err(_) if fs::read_to_string(path).unwrap().contains("stored_json") => {
                vec![path.display().to_string()]
            }
            Err(_) => Vec::new(),
        }
    }
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/");
    let users = users(source.as_ref());
    let outside = users.iter().map(|path| &path[source.len()..]).filter(|path| !path.starts_with("format/"));
    assert_eq!(outside.collect::<Vec<_>>(), ["model/event.rs"]);
}

#[test]
fn a_census_whose_numbers_were_saved_as_floats_is_read() {
    let census = |bytes: Value| {
        let holders = json!([{ "name": "losses", "depth": 0, "what": "a list", "bytes": bytes }]);
        json!({ CENSUS: { "pid": 7.0, "trigger": "request", "found": bytes, "holders": holders } })
    };
    let Body::Census(read) = stored("census", &census(json!(4096.0))).body else { panic!("not a census") };
    assert_eq!((read.pid, read.holders[0].bytes), (7, Bytes(4096)));
}
