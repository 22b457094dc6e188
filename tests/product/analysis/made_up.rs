//! Files in which one thing happens.

use std::io::Write;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::{check, kinds_and_ranks};
use crate::support::{Home, Running, wait_for};

const GIB: f64 = (1_u64 << 30) as f64;
const LONG_AGO: f64 = 1_700_000_000.0;

/// A sample on a card of 80 GiB, with allocated, reserved and used in GiB.
fn sample(second: f64, [allocated, reserved, used]: [f64; 3]) -> Value {
    let bytes = |gib: f64| (gib * GIB) as u64;
    json!({
        "schema_version": 4, "session_id": "one", "timestamp_ns": (second * 1e9) as u64,
        "event_type": "sample", "collector": "stormlog.cuda_tracker", "sampling_interval_ms": 500,
        "pid": 7, "host": "node-a", "device_id": 0, "context": null, "metadata": { "backend": "cuda" },
        "allocator_allocated_bytes": bytes(allocated), "allocator_reserved_bytes": bytes(reserved),
        "device_used_bytes": bytes(used), "device_free_bytes": bytes(80.0 - used), "device_total_bytes": bytes(80.0),
    })
}

fn with(mut record: Value, fields: &Value) -> Value {
    record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    record
}

/// Appends a minute of records, made from their seconds since the first.
fn append(home: &Home, name: &str, record: impl Fn(f64) -> Value) -> PathBuf {
    let lines: Vec<_> = (0..120).map(|tick| record(f64::from(tick) / 2.0).to_string() + "\n").collect();
    let mut file = std::fs::File::options().create(true).append(true).open(home.path(name)).unwrap();
    file.write_all(lines.concat().as_bytes()).unwrap();
    home.path(name)
}

#[test]
fn growth_of_tensors_of_cache_and_of_the_rest_get_different_explanations() {
    let home = Home::new();
    let parts = [
        ([1.0, 1.0, 1.0], "leak", "outlive the step"),
        ([0.0, 1.0, 1.0], "fragmentation", "empty_cache"),
        ([0.0, 0.0, 1.0], "leak", "other processes"),
    ];
    for (index, (grows, kind, hint)) in parts.into_iter().enumerate() {
        let figures = |second: f64| [0, 1, 2].map(|part| 20.0 + part as f64 + grows[part] * second / 2.0);
        let path =
            append(&home, &format!("{index}.jsonl"), |second| sample(LONG_AGO + second, figures(second)));
        let (findings, _) = check(&home, &path);
        assert_eq!(kinds_and_ranks(&findings), [(kind, 0)]);
        let advice = findings[0]["advice"].to_string();
        let given: Vec<_> = parts.iter().map(|part| part.2).filter(|hint| advice.contains(hint)).collect();
        assert_eq!(given, [hint]);
    }
}

#[test]
fn jax_is_judged_by_live_bytes_against_its_pool() {
    let home = Home::new();
    let jax = json!({ "collector": "stormlog.jax.memory_tracker" });
    let idle = append(&home, "idle.jsonl", |second| with(sample(LONG_AGO + second, [4.0, 72.0, 72.0]), &jax));
    assert_eq!(check(&home, &idle), (vec![], Some(0)));

    let pool = with(jax, &json!({ "device_total_bytes": 8_u64 << 30, "device_free_bytes": null }));
    let confined =
        append(&home, "pool.jsonl", |second| with(sample(LONG_AGO + second, [7.76, 0.0, 7.76]), &pool));
    let (findings, code) = check(&home, &confined);
    assert_eq!((kinds_and_ranks(&findings), code), (vec![("pressure", 0)], Some(2)));
    assert_eq!(findings[0]["severity"], "critical");
    assert!(findings[0]["advice"][0].as_str().unwrap().contains("XLA_PYTHON_CLIENT_MEM_FRACTION"));
}

#[test]
fn with_driver_figures_alone_a_pool_is_said_to_look_like_use() {
    let home = Home::new();
    let driver = json!({ "allocator_allocated_bytes": null, "allocator_reserved_bytes": null });
    let path = append(&home, "driver.jsonl", |second| with(sample(LONG_AGO + second, [72.0; 3]), &driver));
    assert!(check(&home, &path).0[0]["advice"][0].as_str().unwrap().contains("includes cache"));
}

#[test]
fn clocks_that_step_or_disagree_lose_no_events_and_raise_nothing() {
    let home = Home::new();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let write = |offset: f64| {
        for (rank, skew) in [(0, 0.0), (1, -300.0)] {
            let who = json!({
                "session_id": rank.to_string(), "host": format!("node-{rank}"),
                "job_id": "job", "rank": rank, "local_rank": 0, "world_size": 2,
            });
            append(&home, &format!("run/{rank}.jsonl"), |second| {
                with(sample(now + skew + offset + second, [30.0; 3]), &who)
            });
        }
    };
    std::fs::create_dir(home.path("run")).unwrap();
    write(-60.0);
    let output = std::fs::File::create(home.path("out")).unwrap();
    let _recorder =
        Running(home.command(&["record", "--follow", "run", "--stdout"]).stdout(output).spawn().unwrap());
    let wait_for_samples = |count: usize| {
        wait_for("the samples", || {
            let text = std::fs::read_to_string(home.path("out")).unwrap();
            (text.matches("\"sample\"").count() == count).then_some(text)
        })
    };
    wait_for_samples(240);
    write(3600.0);
    write(60.0);
    assert!(!wait_for_samples(720).contains("stormlog_tui_alert"));
    assert_eq!(check(&home, &home.path("run")), (vec![], Some(0)));
}
