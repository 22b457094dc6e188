use std::sync::Arc;

use crate::analysis::oom::explain;
use crate::model::{Bytes, Device, Memory, Origin};
use crate::store::Store;
use crate::testing::{now_at, oom, origin, raised, sample};

fn device(memory: Memory, id: i32, local_index: Option<u16>) -> Arc<Origin> {
    let device = Device { id, memory, local_index, backend: "cuda".into(), ..Device::default() };
    Arc::new(Origin { device, ..Origin::clone(&origin(0)) })
}

/// The last sample beside an OOM at 10 s. Each device's GiB are sampled at 5, 9 and 11 s.
fn last_sample(devices: &[(Arc<Origin>, [u64; 3])], message: &str) -> Option<String> {
    let mut store = Store::new(Bytes::mib(1));
    for (device, sizes) in devices {
        for (second, gib) in [5.0, 9.0, 11.0].into_iter().zip(sizes) {
            store.record(&sample(device, second, gib << 10), now_at(second), true);
        }
    }
    let event = oom(&devices[0].0, 10.0, raised("RuntimeError", message));
    let series = store.record(&event, now_at(12.0), true).unwrap().series;
    let evidence = explain(&event, None, store.series(series), &store, None).unwrap().evidence;
    evidence
        .iter()
        .find_map(|line| Some(line.strip_prefix("Last sample of ")?.split_once(" in use")?.0.to_owned()))
}

#[test]
fn it_is_of_the_card_that_the_message_names_by_the_jobs_own_number() {
    let card = |id, local| device(Memory::Device, id, Some(local));
    let cards = [(card(5, 0), [10, 11, 1]), (card(0, 1), [70, 79, 1])];
    for (number, expected) in [(0, "11.0 GiB"), (1, "79.0 GiB")] {
        let message = format!(
            "CUDA out of memory. Tried to allocate 2.00 GiB. GPU {number} has a total capacity of 80 GiB"
        );
        assert!(last_sample(&cards, &message).unwrap().ends_with(expected), "GPU {number}");
    }
}

#[test]
fn without_a_probe_it_is_of_the_only_card_or_of_one_that_was_full() {
    let (tree, card) = ((device(Memory::Tree, -1, None), [3; 3]), |id| device(Memory::Device, id, None));
    for (cards, expected) in [
        (vec![(card(2), [60, 1, 0])], Some("cuda:2: 60.0 GiB")),
        (vec![(card(2), [60, 1, 0]), (card(3), [79, 1, 0])], Some("cuda:3: 79.0 GiB")),
        (vec![(card(2), [60, 1, 0]), (card(3), [50, 1, 0])], None),
        (vec![], None),
    ] {
        let devices: Vec<_> = [tree.clone()].into_iter().chain(cards).collect();
        assert_eq!(last_sample(&devices, "CUDA error: out of memory").as_deref(), expected);
    }
}

#[test]
fn a_card_is_not_shown_for_the_host() {
    let card = (device(Memory::Device, 0, None), [10; 3]);
    let message = "DefaultCPUAllocator: can't allocate memory";
    assert_eq!(last_sample(std::slice::from_ref(&card), message), None);
    let host = (device(Memory::Host, -1, None), [20, 30, 79]);
    assert_eq!(last_sample(&[card, host], message).unwrap(), "host: 30.0 GiB");
}
