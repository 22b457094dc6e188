use std::sync::Arc;

use proptest::prelude::*;
use serde_json::Value;

use super::*;
use crate::model::{Bytes, Device, Origin};
use crate::testing::{now_at, oom, origin, sample, seeded};

const CORPUS: &str = include_str!("../../../tests/corpus/oom-messages.jsonl");

fn corpus() -> Vec<Value> {
    CORPUS.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The finding for an OOM of rank 3, whose last sample had 70 GiB allocated.
fn finding(failure: Failure) -> Finding {
    let (mut store, rank) = (Store::new(Bytes::mib(1)), origin(3));
    let shm = Arc::new(Origin {
        device: Device { id: -1, memory: crate::model::Memory::Shm, ..Device::default() },
        ..(*rank).clone()
    });
    store.record(&sample(&shm, 0.0, 60), now_at(0.0), true);
    store.record(&sample(&rank, 0.0, 70 << 10), now_at(0.0), true);
    let event = oom(&rank, 1.0, failure);
    let series = store.record(&event, now_at(1.0), true).unwrap().series;
    explain(&event, None, store.series(series), &store, None).unwrap()
}

fn raised(message: &str) -> Finding {
    finding(crate::testing::raised("RuntimeError", message))
}

#[test]
fn the_finding_names_rank_device_and_sizes() {
    let found = raised(corpus()[0]["message"].as_str().unwrap());
    assert_eq!(found.message, "rank 3 ran out of memory on cuda:3: it asked for 2.5 GiB with 1.1 GiB free");
    assert_eq!(
        found.evidence[1..],
        [
            "At the failure: 1.1 GiB free, 61.4 GiB in live tensors, 9.3 GiB cached, 6.2 GiB in other processes, 79.2 GiB in all",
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
    let cause = |reason: &str| finding(Failure { trigger: Some(reason.into()), ..Failure::default() }).cause;
    assert_eq!(cause("torch.cuda.OutOfMemoryError"), Some(OomCause::Device));
    assert_eq!(cause("message_pattern:std::bad_alloc"), Some(OomCause::Host));
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn any_text_gives_a_finding(case in 0..24_usize, cut in 0..700_usize, noise in "(\\PC|[0-9,.\n]|9{30}|İ){0,40}") {
        let message = corpus()[case]["message"].as_str().unwrap().to_owned();
        let (head, tail) = message.split_at(cut.min(message.len()));
        for text in [format!("{head}{noise}{tail}"), noise.repeat(9)] {
            let found = raised(&text);
            prop_assert!(found.cause.is_some() && !found.advice.is_empty());
        }
    }
}
