use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::model::Device;
use crate::testing::{at, now_at, origin, sample, seeded};

const CORPUS: &str = include_str!("../../../tests/corpus/oom-messages.jsonl");

fn corpus() -> Vec<Value> {
    CORPUS.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The finding for an OOM of rank 3, whose last sample had 70 GiB allocated.
fn finding(metadata: &Value) -> Finding {
    let (mut store, rank) = (Store::new(Bytes::mib(1)), origin(3));
    let shm = Arc::new(Origin {
        device: Device { id: -1, pool: Pool::Shm, ..Device::default() },
        ..(*rank).clone()
    });
    store.record(&sample(&shm, 0.0, 60), now_at(0.0), true);
    store.record(&sample(&rank, 0.0, 70 << 10), now_at(0.0), true);
    let event = Event::new(at(1.0), EventKind::Error, rank).with_metadata(metadata);
    let series = store.record(&event, now_at(1.0), true).unwrap().series;
    explain(&event, None, store.series(series), &store, None).unwrap()
}

fn raised(message: &str) -> Finding {
    finding(&json!({ "oom_reason": "x", "exception_type": "RuntimeError", "exception_message": message }))
}

#[test]
fn the_corpus_is_classified_right_with_sizes_within_one_percent() {
    let cases = corpus();
    assert_eq!(cases.len(), 24);
    for case in cases {
        let message = case["message"].as_str().unwrap();
        let verdict = classify(case["exception_type"].as_str().unwrap(), message);
        assert_eq!(json!(verdict.map(|verdict| verdict.cause)), case["kind"], "{case}");
        match (Figures::read(message).requested, case["requested_bytes"].as_f64()) {
            (Some(found), Some(truth)) => assert!((found.as_f64() / truth - 1.0).abs() < 0.01, "{case}"),
            (found, truth) => assert!(found.is_none() && truth.is_none(), "{case}"),
        }
    }
}

#[test]
fn wordings_outside_the_corpus_are_understood() {
    use OomCause::{Device, Host};
    let quoted =
        "Caught ValueError in worker 0.\n  File \"a.py\", line 3\n    log('out of memory')\nValueError: no";
    for (name, message, cause, requested) in [
        ("OutOfMemoryError", "HIP out of memory. Tried to allocate 512 bytes.", Some(Device), Some(512)),
        (
            "cupy.cuda.memory.OutOfMemoryError",
            "Out of memory allocating 2,048,000 bytes",
            Some(Device),
            Some(2_048_000),
        ),
        (
            "XlaRuntimeError",
            "Attempting to reserve 1.50G at the bottom of memory. That was not possible.",
            Some(Device),
            Some(3 << 29),
        ),
        (
            "XlaRuntimeError",
            "RESOURCE_EXHAUSTED: Failed to allocate request for 2.00GiB (2147483648B)",
            Some(Device),
            Some(2 << 30),
        ),
        (
            "ResourceExhaustedError",
            "OOM when allocating tensor with shape[4,8] and type int64 on /device:CPU:0",
            Some(Host),
            Some(256),
        ),
        ("MemoryError", "Unable to allocate 1.00 EiB for an array", Some(Host), Some(1 << 60)),
        ("MemoryError", "Unable to allocate 745. GiB for an array", Some(Host), Some(745 << 30)),
        ("OSError", "[Errno 12] Cannot allocate memory", Some(Host), None),
        (
            "ProcessRaisedException",
            "Traceback:\n  File \"a.py\", line 3\n    grow()\nMemoryError\n",
            Some(Host),
            None,
        ),
        ("ValueError", quoted, None, None),
    ] {
        assert_eq!(classify(name, message).map(|verdict| verdict.cause), cause, "{message}");
        assert_eq!(Figures::read(message).requested, requested.map(Bytes), "{message}");
    }
}

#[test]
fn the_first_advice_follows_the_figures() {
    let cuda = |asked: &str, rest: &str| {
        format!(
            "CUDA out of memory. Tried to allocate {asked}. GPU 3 has a total capacity of 79.15 GiB of which {rest}"
        )
    };
    for (message, advice) in [
        (cuda("90.00 GiB", "1.00 GiB is free."), "can never fit"),
        (cuda("2.00 GiB", "39.00 GiB is free. 39.57 GiB allowed;"), "own cap of 39.6 GiB"),
        (
            cuda("2.00 GiB", "1.00 GiB is free. Process 7 has 6.00 GiB memory in use."),
            "Other processes hold 6.0 GiB",
        ),
        (
            cuda("2.00 GiB", "1.00 GiB is free. 9.00 GiB is reserved by PyTorch but unallocated."),
            "expandable_segments",
        ),
        (
            cuda(
                "2.00 GiB",
                "1.00 GiB is free. Process 7 has 78.00 GiB memory in use. 77.00 GiB is allocated by PyTorch",
            ),
            "smaller batch",
        ),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED".to_owned(), "cuBLAS allocates outside"),
        ("unable to allocate shared memory(shm)".to_owned(), "--shm-size"),
    ] {
        let first = &raised(&message).advice[0];
        assert!(first.contains(advice), "{message}: {first}");
    }
}

#[test]
fn the_account_names_rank_device_and_sizes() {
    let found = raised(corpus()[0]["message"].as_str().unwrap());
    assert_eq!(found.message, "rank 3 ran out of memory on cuda:3: it asked for 2.5 GiB with 1.1 GiB free");
    assert_eq!(
        found.evidence[1..],
        [
            "At the failure: 1.1 GiB free, 61.4 GiB in live tensors, 9.3 GiB cached, 79.2 GiB in all",
            "Last sample of cuda:3: 70.0 GiB in use of 80.0 GiB (88 %), and 512 MiB cached",
            "Also on the device: pid 48213 6.2 GiB",
        ]
    );
}

#[test]
fn a_full_shm_is_charted_in_place_of_the_rank_s_device() {
    let (shm, device) = (raised("out of shared memory"), raised("CUDA out of memory"));
    assert_ne!(shm.series, device.series);
    assert_eq!((shm.cause, shm.origin.identity.rank), (Some(OomCause::Shm), 3));
}

#[test]
fn a_reason_alone_still_gives_a_cause() {
    let cause = |reason: &str| finding(&json!({ "oom_reason": reason })).cause;
    assert_eq!(cause("torch.cuda.OutOfMemoryError"), Some(OomCause::Device));
    assert_eq!(cause("message_pattern:std::bad_alloc"), Some(OomCause::Host));
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_text_gives_an_account(case in 0..24_usize, cut in 0..700_usize, noise in "(\\PC|[0-9,.\n]|9{30}|İ){0,40}") {
        let message = corpus()[case]["message"].as_str().unwrap().to_owned();
        let (head, tail) = message.split_at(cut.min(message.len()));
        for text in [format!("{head}{noise}{tail}"), noise.repeat(9)] {
            let found = raised(&text);
            prop_assert!(found.cause.is_some() && !found.advice.is_empty());
        }
    }
}
