//! TensorBoard's event files, and the tags under which frameworks log memory.

use std::collections::BTreeSet;
use std::io;

use prost::Message;

use super::figures::{Figure, FigureSeries, Figures};
use super::parser::{CUT_OFF, Output, Parser};
use crate::format::limits;
use crate::model::Timestamp;
use crate::model::text::count;

const GIB: f64 = (1_u64 << 30) as f64;
/// The end of a tag, what it is, and its unit.
const TAGS: [(&str, Figure, f64); 17] = [
    // torchtitan, which resets its peaks each time it logs them
    ("memory/max_active(GiB)", Figure::Allocated, GIB),
    ("memory/max_reserved(GiB)", Figure::Reserved, GIB),
    ("memory/max_reserved(%)", Figure::Percent, 1.0),
    // verl
    ("perf/max_memory_allocated_gb", Figure::PeakAllocated, GIB),
    ("perf/max_memory_reserved_gb", Figure::PeakReserved, GIB),
    ("perf/cpu_memory_used_gb", Figure::Host, GIB),
    // Composer
    ("memory/current_allocated_mem", Figure::Allocated, 1e9),
    ("memory/current_reserved_mem", Figure::Reserved, 1e9),
    ("memory/peak_allocated_mem", Figure::PeakAllocated, 1e9),
    ("memory/peak_reserved_mem", Figure::PeakReserved, 1e9),
    // Megatron-LM
    ("mem-allocated-bytes", Figure::Allocated, 1.0),
    ("mem-reserved-bytes", Figure::Reserved, 1.0),
    ("mem-max-allocated-bytes", Figure::PeakAllocated, 1.0),
    // Lightning
    ("/allocated_bytes.all.current", Figure::Allocated, 1.0),
    ("/reserved_bytes.all.current", Figure::Reserved, 1.0),
    ("/allocated_bytes.all.peak", Figure::PeakAllocated, 1.0),
    // ms-swift
    ("memory(GiB)", Figure::PeakReserved, GIB),
];
const HEADER: usize = 12;
/// A longer record is an image or a graph, and is passed over unread.
const LONGEST: u64 = 1 << 20;
const TAGS_NAMED: usize = 5;

#[derive(Message)]
struct TensorBoardEvent {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<SummaryValue>,
}

#[derive(Message)]
struct SummaryValue {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple: Option<f32>,
    #[prost(message, optional, tag = "8")]
    tensor: Option<Tensor>,
}

#[derive(Message)]
struct Tensor {
    #[prost(bytes, tag = "4")]
    content: Vec<u8>,
    #[prost(float, repeated, tag = "5")]
    floats: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    doubles: Vec<f64>,
}

impl SummaryValue {
    fn number(&self) -> Option<f64> {
        let in_tensor = |tensor: &Tensor| {
            let packed = tensor.content[..].try_into().ok().map(f32::from_le_bytes);
            let single = tensor.floats.first().copied().or(packed).map(f64::from);
            single
                .or(tensor.doubles.first().copied())
                .or(tensor.content[..].try_into().ok().map(f64::from_le_bytes))
        };
        self.simple.map(f64::from).or_else(|| in_tensor(self.tensor.as_ref()?))
    }
}

fn is_sound(data: &[u8], checksum: &[u8]) -> bool {
    crc32c::crc32c(data).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes() == checksum
}

/// The length of the record that begins here, if its header is sound.
pub fn record_length(bytes: &[u8]) -> Option<u64> {
    let (length, rest) = bytes.split_first_chunk()?;
    is_sound(length, rest.get(..4)?).then(|| u64::from_le_bytes(*length))
}

#[derive(Default)]
pub struct EventFile {
    records: u64,
    /// What is left of a record that is passed over.
    to_skip: u64,
    is_damaged: bool,
    /// Each tag has a record of its own, so those of one step are gathered.
    gathered: Option<(i64, Timestamp, Figures)>,
    series: FigureSeries,
    other_tags: BTreeSet<String>,
}

impl EventFile {
    fn record(&mut self, event: &TensorBoardEvent, out: &mut Output) {
        for value in event.summary.iter().flat_map(|summary| &summary.values) {
            let known = TAGS.iter().find(|(end, ..)| value.tag.ends_with(end));
            let Some(((_, figure, unit), number)) = known.zip(value.number()) else {
                if self.other_tags.len() < 1000 {
                    self.other_tags
                        .insert(value.tag[..value.tag.floor_char_boundary(limits::NAME)].to_owned());
                }
                continue;
            };
            if self.gathered.is_some_and(|(step, _, figures)| step != event.step || figures.has(*figure)) {
                self.pause(out);
            }
            let time = Timestamp::from_seconds(event.wall_time);
            self.gathered.get_or_insert((event.step, time, Figures::default())).2.set(*figure, number * unit);
        }
    }
}

impl Parser for EventFile {
    fn feed(&mut self, bytes: &[u8], out: &mut Output) -> io::Result<usize> {
        let mut rest = bytes;
        loop {
            let skipped =
                if self.is_damaged { rest.len() } else { self.to_skip.min(rest.len() as u64) as usize };
            (rest, self.to_skip) = (&rest[skipped..], self.to_skip.saturating_sub(skipped as u64));
            let Some(after) = rest.get(HEADER..) else { break };
            match record_length(rest) {
                None => self.is_damaged = true,
                Some(length) if length > LONGEST => self.to_skip = length.saturating_add(HEADER as u64 + 4),
                Some(length) => {
                    let Some((data, checksum)) =
                        after.get(..length as usize + 4).map(|all| all.split_at(length as usize))
                    else {
                        break;
                    };
                    self.records += 1;
                    match TensorBoardEvent::decode(data).ok().filter(|_| is_sound(data, checksum)) {
                        Some(event) => self.record(&event, out),
                        None => out.skip(self.records, "the record is damaged"),
                    }
                    rest = &after[data.len() + 4..];
                }
            }
        }
        Ok(bytes.len() - rest.len())
    }

    fn pause(&mut self, out: &mut Output) {
        if let Some((_, time, figures)) = self.gathered.take() {
            self.series.add("tensorboard", None, Some(time), &figures, out);
        }
    }

    fn finish(&mut self, rest: &[u8], _: &mut Output) -> Option<String> {
        let damage = self
            .is_damaged
            .then(|| format!("it is damaged after record {}; what came before was read", self.records));
        damage.or_else(|| (!rest.is_empty() || self.to_skip > 0).then(|| CUT_OFF.to_owned()))
    }

    fn contents(&self) -> String {
        let named: Vec<_> = self.other_tags.iter().take(TAGS_NAMED).map(String::as_str).collect();
        let such_as =
            if named.is_empty() { String::new() } else { format!(", such as {}", named.join(", ")) };
        format!(
            "it is a TensorBoard file with {}{such_as}, and no memory figure",
            count(self.other_tags.len() as u64, "tag")
        )
    }
}
