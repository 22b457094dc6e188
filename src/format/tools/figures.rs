//! The memory figures that frameworks print or log, and the series that they make.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::cards::number_and_unit;
use super::parser::{Output, card, size, whole_of};
use crate::model::{Bytes, Device, Extras, Memory, Origin, Reading, Timestamp};

const MOST_RANKS: usize = 8192;
const MIB: Bytes = Bytes::mib(1);
const GIB: Bytes = Bytes::gib(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    Allocated,
    Reserved,
    /// Highest-so-far counters.
    PeakAllocated,
    PeakReserved,
    /// Reserved, as a percentage of the card.
    Percent,
    /// The whole host's.
    Host,
}

/// The text before a number, what the number is, and its unit where it names none.
type Key = (&'static str, Figure, Bytes);

/// The keys of one framework's line. Its first must be there, and the others may follow.
#[rustfmt::skip]
const PRINTED: &[&[Key]] = &[
    // Megatron-LM
    &[("memory (MB) | allocated:", Figure::Allocated, MIB), ("max allocated:", Figure::PeakAllocated, MIB), ("| reserved:", Figure::Reserved, MIB)],
    // DeepSpeed
    &[("MA ", Figure::Allocated, GIB), ("Max_MA ", Figure::PeakAllocated, GIB), (" CA ", Figure::Reserved, GIB)],
    &[(" MemAllocated=", Figure::Allocated, GIB), ("MaxMemAllocated=", Figure::PeakAllocated, GIB)],
    // verl
    &[("memory allocated (GB):", Figure::Allocated, GIB), ("memory reserved (GB):", Figure::Reserved, GIB)],
    &[("perf/max_memory_allocated_gb:", Figure::PeakAllocated, GIB), ("perf/max_memory_reserved_gb:", Figure::PeakReserved, GIB),
      ("perf/cpu_memory_used_gb:", Figure::Host, GIB)],
    // nanoGPT's descendants, torchvision's references, Detectron2, ms-swift
    &[("peak memory allocated:", Figure::PeakAllocated, MIB), ("reserved:", Figure::PeakReserved, MIB)],
    &[("max mem:", Figure::PeakAllocated, MIB)],
    &[("max_mem:", Figure::PeakAllocated, MIB)],
    &[("'memory(GiB)':", Figure::PeakReserved, GIB)],
];
/// A line with none of these has no figure.
pub const MARKS: [&str; 9] = [
    "memory (MB) |",
    "Max_MA ",
    "MemAllocated=",
    "memory allocated",
    "max_memory_allocated_gb:",
    "max mem:",
    "max_mem:",
    "memory(GiB)",
    "GiB(",
];

/// One moment's figures, by [`Figure`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures([Option<f64>; 6]);

impl Figures {
    /// In bytes, or for a percentage as it is.
    pub fn set(&mut self, figure: Figure, value: f64) {
        self.0[figure as usize] = Some(value);
    }

    pub fn has(&self, figure: Figure) -> bool {
        self.0[figure as usize].is_some()
    }

    fn size(&self, figure: Figure) -> Option<Bytes> {
        size(self.0[figure as usize]?, Bytes(1))
    }

    pub fn printed_in(line: &str) -> Option<Self> {
        let value = |&(key, _, usual): &Key| {
            let (number, rest) = number_and_unit(line.split_once(key)?.1.trim_start_matches([' ', '\'']))?;
            let unit = &rest[..rest.bytes().take_while(u8::is_ascii_alphabetic).count()];
            Some(number * Bytes::of_unit(unit).filter(|_| !unit.is_empty()).unwrap_or(usual).as_f64())
        };
        let mut found = Self::default();
        if let Some(keys) = PRINTED.iter().find(|keys| value(&keys[0]).is_some()) {
            keys.iter()
                .filter_map(|key| Some((key.1, value(key)?)))
                .for_each(|(figure, value)| found.set(figure, value));
            return Some(found);
        }
        // torchtitan: `memory: 173.94GiB(97.53%)`, the most that was reserved since the last such line.
        let (reserved, rest) = number_and_unit(line.split_once(" memory:")?.1)?;
        found.set(Figure::Percent, number_and_unit(rest.strip_prefix("GiB(")?)?.0);
        found.set(Figure::Reserved, reserved * GIB.as_f64());
        Some(found)
    }
}

struct RankSeries {
    origin: Arc<Origin>,
    readings: u64,
    peak: Option<Bytes>,
    /// The card's size, and the percentage that it was worked out from.
    total: Option<(Bytes, f64)>,
}

/// A framework does not say which card it is on.
#[derive(Default)]
pub struct FigureSeries {
    ranks: HashMap<Option<u32>, RankSeries>,
    host: Option<Arc<Origin>>,
}

impl FigureSeries {
    pub fn add(
        &mut self,
        tool: &str,
        rank: Option<u32>,
        time: Option<Timestamp>,
        figures: &Figures,
        out: &mut Output,
    ) {
        if self.ranks.len() == MOST_RANKS && !self.ranks.contains_key(&rank) {
            return;
        }
        let series = self.ranks.entry(rank).or_insert_with(|| {
            let origin = out.origin(tool, rank, Device { label: Some("gpu".to_owned()), ..card(0) });
            RankSeries { origin, readings: 0, peak: None, total: None }
        });
        let time =
            time.unwrap_or_else(|| out.assumed_time(&series.origin, series.readings, Duration::from_secs(1)));
        series.readings += 1;
        let [allocated, reserved, peak, peak_reserved] =
            [Figure::Allocated, Figure::Reserved, Figure::PeakAllocated, Figure::PeakReserved]
                .map(|it| figures.size(it));
        let percent = figures.0[Figure::Percent as usize]
            .filter(|now| series.total.is_none_or(|(_, best)| *now > best + 10.0));
        series.total = whole_of(reserved, percent).zip(percent).or(series.total);
        let (is_counter, total) = (allocated.or(reserved).is_none(), series.total.map(|(total, _)| total));
        let (allocated, reserved) = if is_counter { (peak, peak_reserved) } else { (allocated, reserved) };
        let interval_peak = peak.filter(|peak| !is_counter && series.peak.replace(*peak) != Some(*peak));
        // With no figure for tensors, the pool is what the job is known to use.
        let used = reserved.filter(|_| allocated.is_none());
        if allocated.or(used).is_some() {
            let extras = Extras { interval_peak, peak_counter: is_counter, ..Extras::default() };
            out.sample(
                time,
                &series.origin,
                Reading { allocated, reserved, used, total, ..Reading::default() },
                &extras,
            );
        }
        if let Some(used) = figures.size(Figure::Host) {
            let device =
                || Device { id: -1, memory: Memory::Host, backend: "cpu".to_owned(), ..Device::default() };
            let host = self.host.get_or_insert_with(|| out.origin(tool, None, device()));
            out.sample(time, host, Reading { used: Some(used), ..Reading::default() }, &Extras::default());
        }
    }
}
