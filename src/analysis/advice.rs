//! What to try. A rule gives advice only with the figures that show it applies, and quotes them.

mod death;
mod device;
mod evidence;
pub mod holder;
mod host;
mod host_use;
mod measure;
mod reason;
#[cfg(test)]
mod tests;
mod training;
mod xla;

pub use evidence::{Evidence, NEARLY_FULL, Topic, list};
pub use reason::{address_limit, limit_met, reason, ulimit_name};

use self::Topic::{Death, DeviceFull, DeviceOom, Error, Fragmented, HostFull, HostOom, Outside, Shm};
use crate::model::{Finding, Memory, Timestamp};
use crate::store::{Series, Store};

/// More than this is a list to work through, not advice.
const MOST: usize = 3;

/// The most specific first.
const RULES: &[AdviceRule] = &[
    last(&[DeviceOom, Error], device::kernel_resources),
    last(&[DeviceOom], device::start_up_share),
    last(&[HostOom], host::mappings),
    last(&[HostOom], host::locked_memory),
    last(&[HostOom], host::pinned_memory),
    last(&[DeviceOom], xla::padding),
    last(&[DeviceOom], training::model_too_large),
    last(&[DeviceOom], device::request_too_large),
    rule(&[HostOom], host::request_too_large),
    rule(&[Death], death::signal),
    rule(&[Death], death::nearly_full),
    rule(&[DeviceOom, DeviceFull, HostOom, HostFull, Shm, Death], host::leak),
    last(&[DeviceOom], device::cache_starves_library),
    last(&[DeviceOom, DeviceFull, Outside], device::other_ranks),
    rule(&[DeviceOom], device::neighbours),
    rule(&[DeviceFull], device::shared_card),
    last(&[DeviceOom, DeviceFull], device::private_pools),
    rule(&[DeviceOom], device::fragmentation),
    rule(&[Fragmented], device::split_blocks),
    rule(&[Fragmented], device::idle_cache),
    rule(&[DeviceOom, Fragmented], xla::fragmentation),
    rule(&[DeviceOom, DeviceFull], xla::pool),
    last(&[DeviceOom, DeviceFull], device::memory_fraction),
    last(&[DeviceOom], device::own_libraries),
    rule(&[DeviceOom, DeviceFull, Outside], device::outside_the_allocator),
    last(&[DeviceOom], xla::program),
    rule(&[DeviceOom], training::batch_that_fits),
    rule(&[DeviceOom], training::other_remedies),
    rule(&[DeviceOom, DeviceFull], device::live_tensors),
    last(&[HostOom, HostFull], host::ulimit),
    rule(&[HostOom, HostFull], host::memory_high),
    last(&[HostOom, HostFull], host::non_process),
    last(&[HostOom, HostFull], host::other_programs),
    rule(&[HostOom, HostFull], host::copy_in_each_rank),
    rule(&[HostOom], host::workers),
    rule(&[HostFull], host::largest_processes),
    rule(&[HostOom, HostFull], host::more_memory),
    rule(&[Shm], host::shared_memory),
];

struct AdviceRule {
    topics: &'static [Topic],
    advise: fn(&Evidence) -> Option<String>,
    is_last: bool,
}

const fn rule(topics: &'static [Topic], advise: fn(&Evidence) -> Option<String>) -> AdviceRule {
    AdviceRule { topics, advise, is_last: false }
}

/// A rule that explains the trouble fully, so that those after it are not asked once it fires.
const fn last(topics: &'static [Topic], advise: fn(&Evidence) -> Option<String>) -> AdviceRule {
    AdviceRule { topics, advise, is_last: true }
}

/// The advice of the rules that fire. If none does, it says how to get evidence.
pub fn advise(evidence: &Evidence) -> Vec<String> {
    let mut advice = Vec::new();
    for rule in RULES.iter().filter(|rule| rule.topics.contains(&evidence.topic)) {
        let Some(line) = (rule.advise)(evidence) else { continue };
        advice.push(line);
        if rule.is_last || advice.len() == MOST {
            break;
        }
    }
    if advice.is_empty() {
        advice.extend(measure::what_to_run(evidence));
    }
    advice
}

/// For a memory that was nearly full at `time`.
pub fn when_full(series: &Series, store: &Store, time: Timestamp, leak: Option<&Finding>) -> Vec<String> {
    let topic = match series.origin.device.memory {
        Memory::Device => DeviceFull,
        Memory::Shm => Shm,
        Memory::Tree | Memory::Cpu | Memory::Host | Memory::AddressSpace => HostFull,
    };
    advise(&Evidence { leak, ..Evidence::at(topic, series, store, time) })
}

/// For an allocator that held memory at `time` which it did not use.
pub fn when_fragmented(series: &Series, store: &Store, time: Timestamp) -> Vec<String> {
    advise(&Evidence::at(Fragmented, series, store, time))
}

/// For a card of which much is taken outside the job's allocator.
pub fn when_taken_outside(series: &Series, store: &Store) -> Vec<String> {
    advise(&Evidence::at(Outside, series, store, series.last_event))
}
