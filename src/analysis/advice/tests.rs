use std::sync::Arc;

use serde_json::Value;

use super::*;
use crate::analysis::oom::explain;
use crate::model::OomReason::{Fragmentation, Full, Neighbour, StartupSetting, TooLargeRequest, Unknown};
use crate::model::{Bytes, Device, Event, Extras, Failure, OomCause, OomLimit, OomReason, Origin, Reading};
use crate::testing::{at, now_at, oom, origin, raised, sample};

fn store_of(samples: &[Event]) -> Store {
    let mut store = Store::new(Bytes::mib(1));
    for event in samples {
        store.record(event, now_at(0.0), true);
    }
    store
}

/// The finding for a failure of the first sample's series, a moment after the samples.
fn finding(samples: &[Event], failure: Failure) -> Finding {
    let mut store = store_of(samples);
    let event = oom(&samples.first().map_or(origin(0), |first| Arc::clone(&first.origin)), 0.2, failure);
    let series = store.record(&event, now_at(0.2), true).unwrap().series;
    explain(&event, None, store.series(series), &store, None).unwrap()
}

/// Each of `advice` is part of one line, and there are no other lines.
#[track_caller]
fn assert_advice(lines: &[String], advice: &[&str]) {
    let fits =
        lines.len() == advice.len() && lines.iter().zip(advice).all(|(line, part)| line.contains(part));
    assert!(fits, "{lines:#?} should be {advice:#?}");
}

#[track_caller]
fn assert_told(message: &str, reason: OomReason, advice: &[&str]) {
    let found = finding(&[], raised("RuntimeError", message));
    assert_eq!(found.reason, Some(reason), "{message}");
    assert_advice(&found.advice, advice);
}

fn torch_message(name: &str) -> String {
    let lines = include_str!("../../../tests/fixtures/torch-2.16-oom-messages.jsonl").lines();
    let mut cases = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
    cases.find(|case| case["case"] == name).unwrap()["message"].as_str().unwrap().to_owned()
}

#[test]
fn pytorch_s_own_messages_get_their_reason_and_one_piece_of_advice() {
    for (case, reason, advice) in [
        ("batch 31", Fragmentation, "2.9 GiB cached and 3.3 GiB free would hold the 3.8 GiB"),
        ("batch 48", Full, "take 22.0 GiB of 24.0 GiB, and it asked for 5.9 GiB more: use a smaller batch"),
        ("huge", TooLargeRequest, "90.0 GiB can never fit in 24.0 GiB"),
        ("graph", Full, "hold 20.0 GiB in private pools"),
        ("fraction", Full, "own cap of 12.0 GiB"),
        ("neighbour", Neighbour, "Other processes hold 18.0 GiB of 24.0 GiB"),
        ("library", Full, "holds 18.4 GiB outside PyTorch's allocator"),
    ] {
        assert_told(&torch_message(case), reason, &[advice]);
    }
    let capped = finding(&[], raised("OutOfMemoryError", &torch_message("fraction")));
    assert_eq!(capped.limit, Some(OomLimit::MemoryFraction));
}

#[test]
fn the_setting_against_fragmentation_is_the_back_end_s_and_only_if_it_is_off() {
    let message = torch_message("batch 31");
    assert_told(&message, Fragmentation, &["Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"]);
    assert_told(&message.replace("CUDA", "HIP"), Fragmentation, &["Set PYTORCH_HIP_ALLOC_CONF="]);
    let extras = Some(Arc::new(Extras { expandable_segments: true, ..Extras::default() }));
    let found =
        finding(&[Event { extras, ..sample(&origin(0), 0.0, 100) }], raised("RuntimeError", &message));
    assert_advice(&found.advice, &["one piece. Use fewer distinct shapes"]);
}

#[test]
fn the_figures_of_other_wordings_and_back_ends_decide_too() {
    let metal = |live, other| {
        format!(
            "MPS backend out of memory (MPS allocated: {live} GB, other allocations: {other} GB, max allowed: \
             18 GB). Tried to allocate 2 GB on private pool."
        )
    };
    assert_told(&metal(16, 1), Full, &["Live tensors take 16.0 GiB of 18.0 GiB"]);
    assert_told(&metal(5, 12), Full, &["Metal holds 12.0 GiB"]);
    assert_told(
        "CUDA out of memory. Tried to allocate 2.00 GiB (GPU 0; 40.00 GiB total capacity; 9.00 GiB already \
         allocated; 1.00 GiB free; 9.00 GiB reserved in total by PyTorch)",
        Neighbour,
        &["Other processes hold 30.0 GiB of 40.0 GiB"],
    );
    assert_told(
        "Free memory on device (20.0/80.0 GiB) on startup is less than desired GPU memory utilization (0.9, 72.0 GiB).",
        StartupSetting,
        &[
            "other processes hold 60.0 GiB and leave 20.0 GiB: stop them, or lower gpu_memory_utilization to 0.25",
        ],
    );
    assert_told(
        "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes.\n preallocated temp allocation: \
         9.00GiB\n total allocation: 10.00GiB",
        Unknown,
        &["needs 10.0 GiB, 9.0 GiB of it for temporaries"],
    );
    assert_told(
        "RESOURCE_EXHAUSTED: Attempting to allocate 1.00G. That was not possible. There are 3.00G free.",
        Unknown,
        &["3.0 GiB of the pool is free, but not in one piece"],
    );
}

#[test]
fn without_figures_it_says_only_what_to_run() {
    for message in ["CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "std::bad_alloc"] {
        assert_told(message, Unknown, &["start the job with `stormlog-tui run`"]);
    }
}

#[test]
fn an_error_with_no_sizes_is_explained_by_the_last_sample() {
    let advice = |live: u64, reserved: u64, used: u64| {
        let [allocated, reserved, used, free] =
            [live, reserved, used, 80 - used].map(|gib| Some(Bytes::gib(gib)));
        let card = sample(&origin(0), 0.0, 0);
        let reading = Reading { allocated, reserved, used, free, ..card.reading };
        finding(&[card.with_reading(reading)], raised("RuntimeError", "CUDNN_STATUS_ALLOC_FAILED")).advice
    };
    assert_advice(&advice(4, 78, 79), &["cuDNN asked the driver for memory while PyTorch cached 74.0 GiB"]);
    assert_advice(&advice(78, 78, 79), &["Live tensors take 78.0 GiB of 79.0 GiB"]);
    assert_advice(&advice(4, 4, 80), &["76.0 GiB is taken outside the allocator"]);
    assert_advice(&advice(4, 4, 5), &["cuDNN failed with 75.0 GiB free"]);
}

#[test]
fn an_allocator_s_limit_stands_for_a_capacity_that_is_not_known() {
    let reading = Reading { allocated: Some(Bytes::gib(15)), ..Reading::default() };
    let extras = Some(Arc::new(Extras { cap: Some(Bytes::gib(16)), ..Extras::default() }));
    let last = Event { extras, ..sample(&origin(0), 0.0, 0).with_reading(reading) };
    let found = finding(&[last], raised("RuntimeError", "[malloc] Unable to allocate 2147483648 bytes."));
    assert_eq!(found.reason, Some(Full));
    assert_advice(&found.advice, &["Live tensors take 15.0 GiB of 16.0 GiB, and it asked for 2.0 GiB more"]);
}

/// A sample of a host memory with a limit of 1,000 MiB.
fn on_host(memory: Memory, rank: u32, mib: u64) -> Event {
    let device = Device { id: -1, memory, limit_source: Some("cgroup".into()), ..Device::default() };
    let origin = Arc::new(Origin { device, ..Origin::clone(&origin(rank)) });
    let used = Some(Bytes::mib(mib));
    let reading = Reading { allocated: used, used, total: Some(Bytes::mib(1000)), ..Reading::default() };
    sample(&origin, 0.0, 0).with_reading(reading)
}

#[test]
fn a_full_host_is_blamed_on_whoever_holds_it() {
    for (ranks, reason, advice) in [
        (&[900][..], Full, &["990 MiB of 1000 MiB is in use"][..]),
        (&[450, 500], Full, &["Each of 2 ranks holds up to 500 MiB", "--mem in Slurm"]),
        (&[100], Neighbour, &["Other programs hold at least 890 MiB of 1000 MiB, and the job only 100 MiB"]),
    ] {
        let mut samples: Vec<_> =
            (0..).zip(ranks).map(|(rank, mib)| on_host(Memory::Tree, rank, *mib)).collect();
        samples.push(on_host(Memory::Host, 0, 990));
        let ending = Some("was killed by SIGKILL".to_owned());
        let address_limit = Some(Bytes::gib(9));
        let killed = Failure { cause: Some(OomCause::Host), ending, address_limit, ..Failure::default() };
        let found = finding(&samples, killed);
        assert_eq!((found.reason, found.limit), (Some(reason), Some(OomLimit::Cgroup)));
        assert_advice(&found.advice, advice);
        let store = store_of(&samples);
        assert_advice(&when_full(store.all().last().unwrap(), &store, at(0.0), None), advice);
    }
}

#[test]
fn limits_that_refuse_while_ram_is_free_are_named() {
    let roomy = [on_host(Memory::Host, 0, 100)];
    let locked = raised("DistBackendError", "Call to ibv_reg_mr failed with error Cannot allocate memory");
    let found = finding(&roomy, Failure { locked_limit: Some(Bytes::kib(64)), ..locked });
    assert!(found.message.contains("ran out of locked memory"), "{}", found.message);
    assert_advice(&found.advice, &["may lock only 64 KiB"]);
    let small =
        raised("RuntimeError", "unable to mmap 68 bytes from file </torch_1>: Cannot allocate memory (12)");
    assert_advice(&finding(&roomy, small).advice, &["A mapping of only 68 B was refused"]);
}
