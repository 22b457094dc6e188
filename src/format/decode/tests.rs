//! The decoders, against each other and against the encoder.

use std::sync::{Arc, LazyLock};

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::format::encode::write_record;
use crate::format::limits::CUT_SHORT;
use crate::format::tests::{corpus, mutated};
use crate::model::{
    Bytes, Device, EventKind, Extras, Memory, Origin, PhaseScope, Reading, RunId, Severity, Timestamp,
};
use crate::testing::{at, origin, sample, seeded};

fn plain(text: &str) -> Batch {
    Decoder::plain().decode(text.as_bytes(), &Defaults::new("test"))
}

fn only(record: &Value) -> Event {
    let mut batch = plain(&record.to_string());
    assert_eq!((batch.events.len(), &batch.examples[..]), (1, &[][..]));
    batch.events.remove(0)
}

fn encoded(event: &Event) -> String {
    let mut line = Vec::new();
    write_record(event, &mut line);
    String::from_utf8(line).unwrap()
}

/// Events with everything that only `metadata.stormlog_tui` can carry.
fn our_events() -> Vec<Event> {
    let named = |memory: Memory, label: &str| {
        let device = Device {
            id: memory.device_id(),
            memory,
            local_index: Some(3),
            label: Some(label.into()),
            slice_of: Device::card_in_label(label),
            name: Some("H100 \u{2028}é😀".into()),
            uuid: Some("GPU-1".into()),
            limit_source: Some("cgroup".into()),
            unified: true,
            ..origin(1).device.clone()
        };
        Arc::new(Origin { device, run: Some(RunId("20261225-1".into())), ..(*origin(1)).clone() })
    };
    let size = Some(Bytes(77));
    let extras = Extras {
        cap: size,
        interval_peak: size,
        largest_free: size,
        largest_allocation: size,
        allocations: Some(3),
        retries: Some(4),
        busy_percent: Some(5),
        celsius: Some(6),
        watts: Some(7),
        watts_limit: Some(8),
        approximate: true,
        ..Extras::default()
    };
    let over =
        Reading { used: Some(Bytes(9)), free: Some(Bytes(0)), total: Some(Bytes(8)), ..Reading::default() };
    let path = vec!["train".to_owned(), "前\n".to_owned()];
    let attributes = Some(json!({ "step": 7, "loss": 0.25, "tag": "a" }));
    let scope =
        PhaseScope { path, id: 2, parent: Some(1), thread_id: 9, thread_name: "main".into(), attributes };
    let limit = |memory| Event::new(at(1.0), EventKind::LimitSample, named(memory, "limit"));
    vec![
        Event {
            extras: Some(extras.into()),
            change: Some(-5),
            ..sample(&named(Memory::Device, "mig:0.1"), 0.0, 10)
        },
        limit(Memory::Host).with_reading(over),
        Event { change: Some(12), ..limit(Memory::Shm).with_reading(Reading { total: None, ..over }) },
        Event {
            severity: Some(Severity::Info),
            ..Event::new(at(2.0), EventKind::from_name("note"), origin(0))
        },
        Event {
            metadata: Metadata::from_object(&json!({ "backend": 1 })),
            ..Event::new(at(3.0), EventKind::Error, origin(0)).with_context("\u{85}\x1b")
        },
        scope.enter(at(4.0), &origin(2)),
        scope.exit(3, at(5.0), &origin(2)),
    ]
}

/// Lines of every schema, from every writer.
static LINES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let items = [
        "jsonl/cuda-phases.jsonl",
        "jsonl/cuda-degraded.jsonl",
        "jsonl/cuda-python-json.jsonl",
        "jsonl/device-only.jsonl",
        "jsonl/cuda-v3.jsonl",
        "sinks/jax-cpu/segment-000001.jsonl",
        "exports/cuda-v2.json",
        "exports/cuda-legacy.json",
        "../fixtures/mlx-oom/telemetry/segment-000001.jsonl",
        "oom/cuda/oom_dump_20261225T012224Z_13611_cuda_1/events.json",
    ];
    let mut lines = Vec::new();
    for item in items {
        let mut text = corpus(item);
        if !item.ends_with("jsonl") {
            let document: Value = serde_json::from_slice(&text).unwrap();
            let records = document.get("events").unwrap_or(&document).as_array().unwrap();
            text = records.iter().flat_map(|record| format!("{record}\n").into_bytes()).collect();
        }
        let records = text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        lines.extend(records.step_by(2).take(14).map(<[u8]>::to_vec));
    }
    let odd = [
        json!({ "timestamp": 1.5, "device_used_bytes": 5, "device": "/GPU:1", "metadata": { "total_bytes": 9, "rank": 2, "n": 1 } }),
        json!({ "timestamp_ns": null, "timestamp": 2, "memory_mb": 1.5, "total_memory": 9, "type": " Peak", "message": "m", "context": null }),
    ];
    let made: Vec<_> = our_events()
        .iter()
        .map(encoded)
        .chain(odd.iter().map(Value::to_string))
        .map(String::into_bytes)
        .collect();
    lines.extend(made.iter().cycle().take(4 * made.len()).cloned());
    lines
});

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn the_fast_decoder_equals_the_plain_one(
        (line, changed) in (0..LINES.len()).prop_flat_map(|line| (Just(line), prop::collection::vec(mutated(LINES[line].clone()), 6))),
        other in 0..LINES.len(),
        detail in prop::sample::select(vec![Detail::Whole, Detail::Figures]),
        end in prop::sample::select(vec!["\n", "\r\n", "\n\n", " \n[rank0]:"]),
    ) {
        // A line is met three times before its shape and origin are both known.
        let order = [&LINES[line]; 2].into_iter().chain([&LINES[other]; 2]).chain(&changed).chain(&changed).chain(&changed).chain([&LINES[line]]);
        let text: Vec<u8> = order.flat_map(|line| [line, end.as_bytes()].concat()).collect();
        let defaults = Defaults::new("test");
        let [fast, plain] = [Decoder::new(Origins::default()), Decoder::plain()].map(|decoder| decoder.keeping(detail).decode(&text, &defaults));
        prop_assert_eq!(fast, plain);
    }

    #[test]
    fn whatever_is_read_is_written_so_that_it_reads_the_same(line in (0..LINES.len()).prop_flat_map(|line| mutated(LINES[line].clone()))) {
        for event in Decoder::plain().decode(&line, &Defaults::new("test")).events {
            let again = plain(&encoded(&event)).events.remove(0);
            let figures = |event: &Event| (event.time, event.reading, event.change, event.body.clone(), event.severity, event.origin.device.clone());
            prop_assert_eq!(figures(&again), figures(&event));
        }
    }
}

#[test]
fn figures_alone_cost_only_the_metadata_of_routine_events() {
    let text = [corpus("jsonl/cuda-phases.jsonl"), corpus("jsonl/cuda-degraded.jsonl")].concat();
    let [whole, brief] = [Detail::Whole, Detail::Figures].map(|detail| {
        Decoder::new(Origins::default()).keeping(detail).decode(&text, &Defaults::new("test")).events
    });
    let without = |event: Event| {
        if event.kind.is_routine() { Event { metadata: Metadata::default(), ..event } } else { event }
    };
    assert_ne!(whole, brief);
    assert_eq!(whole.into_iter().map(without).collect::<Vec<_>>(), brief);
}

#[test]
fn known_shapes_are_read_without_the_plain_decoder() {
    let (mut decoder, defaults) = (Decoder::new(Origins::default()), Defaults::new("test"));
    let ours = our_events()
        .iter()
        .filter(|event| event.origin.device.memory != Memory::Host)
        .map(|event| encoded(event) + "\n")
        .collect::<String>();
    let text = [corpus("jsonl/cuda-phases.jsonl"), corpus("jsonl/cpu-v4.jsonl"), ours.into_bytes()].concat();
    decoder.decode(&text.repeat(2), &defaults);
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        let used = decoder.shapes.as_mut().unwrap().read(line, &defaults, &mut Vec::new());
        let kind = &Decoder::plain().decode(line, &defaults).events[0].kind;
        assert_eq!(
            used,
            (kind.is_routine() || kind.is_measurement()).then_some(line.len()),
            "{}",
            String::from_utf8_lossy(line)
        );
    }
}

#[test]
fn our_events_come_back_whole_from_one_ascii_line() {
    for event in our_events() {
        let line = encoded(&event);
        assert!(line.is_ascii() && !line.contains('\n'), "{line}");
        let again = plain(&line).events.remove(0);
        let metadata = again.metadata.parse();
        assert!(event.metadata.parse().iter().all(|(key, value)| metadata[key] == *value), "{line}");
        assert_eq!(Event { metadata: event.metadata.clone(), ..again }, event);
    }
}

#[test]
fn equal_origins_are_one_allocation() {
    let events = LineStream::new("test").push(&corpus("jsonl/cuda-phases.jsonl")).events;
    assert!(events.len() == 61 && events.iter().all(|event| Arc::ptr_eq(&event.origin, &events[0].origin)));
}

#[test]
fn a_stream_gives_the_same_in_pieces_of_any_size() {
    let text = [&corpus("jsonl/cuda-python-json.jsonl")[..], b"no record\n"].concat();
    let whole = LineStream::new("test").push(&text);
    for size in [1, 700, 5000] {
        let mut stream = LineStream::new("test");
        let (events, skipped): (Vec<_>, Vec<_>) = text
            .chunks(size)
            .map(|piece| stream.push(piece))
            .map(|batch| (batch.events, batch.examples))
            .unzip();
        assert_eq!((events.concat(), skipped.concat()), (whole.events.clone(), whole.examples.clone()));
    }
    assert_eq!((whole.events.len(), whole.examples[0].line), (23, 24));
}

#[test]
fn legacy_keys_fill_only_what_they_say() {
    let event = only(
        &json!({ "timestamp": 1.5, "memory_mb": 2.5, "device": "/GPU:1", "metadata_host": "a", "type": " SAMPLE", "total_memory": 99 }),
    );
    let expected =
        Reading { allocated: Some(Bytes::kib(2560)), total: Some(Bytes(99)), ..Reading::default() };
    assert_eq!((event.time, event.reading), (Timestamp(1_500_000_000), expected));
    assert_eq!((event.origin.host.as_str(), event.origin.device.id, event.event_type()), ("a", 1, "sample"));
}

#[test]
fn a_counter_that_its_collector_disowns_is_unknown() {
    let metadata = json!({ "collector_partial_fields": ["device_used_bytes"], "severity": "error" });
    let event = only(
        &json!({ "schema_version": 9, "timestamp_ns": 1, "allocator_allocated_bytes": 5.0, "device_used_bytes": 0, "metadata": metadata }),
    );
    assert_eq!(
        (event.reading.allocated, event.reading.used, event.severity),
        (Some(Bytes(5)), None, Some(Severity::Critical))
    );
}

#[test]
fn a_bad_line_names_its_fault() {
    let deep = format!(r#"{{"timestamp":1,"memory_mb":1,"x":{}{}}}"#, "[".repeat(200), "]".repeat(200));
    let long_host = json!({ "timestamp": 1, "memory_mb": 1, "host": "h".repeat(2000) }).to_string();
    for (line, fault) in [
        (r#"{"timestamp":1,"loss":0.5}"#, "no memory counter"),
        (r#"{"memory_allocated":5}"#, "no `timestamp_ns`"),
        (r#"{"timestamp":1798161725537,"memory_allocated":5}"#, "not Unix seconds"),
        (r#"{"timestamp_ns":1.79E+18,"memory_allocated":5}"#, "precision is lost"),
        (r#"{"timestamp":1,"memory_allocated":-5}"#, "out of range"),
        (r#"{"timestamp":1,"memory_allocated":"5 GB"}"#, "not a number"),
        (r#"{"timestamp":1,"memory_allocated":5.5}"#, "not a whole number"),
        (r#"{"timestamp":1,"memory_allo"#, CUT_SHORT),
        (&deep, "limit of 100 levels"),
        (&long_host, "limit of 1024 bytes"),
    ] {
        let batch = plain(line);
        assert!(batch.events.is_empty() && batch.examples[0].reason.contains(fault), "{line}: {batch:?}");
    }
}

#[test]
fn a_record_is_found_after_the_stump_of_another() {
    let line = encoded(&sample(&origin(0), 0.0, 1));
    for cut in (1..line.len()).step_by(7) {
        let batch = plain(&format!("{}{line}", &line[..cut]));
        assert_eq!((batch.events.len(), batch.skipped), (1, 1), "{}", &line[..cut]);
    }
    let twice = plain(&line.repeat(2));
    assert_eq!((twice.events.len(), twice.skipped), (2, 0));
}
