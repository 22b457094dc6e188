//! The series of the cards in a sampler's file.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::parser::{Output, card};
use crate::model::{Bytes, Device, Extras, Origin, Reading, Timestamp};

const MOST_CARDS: usize = 4096;
/// The default of `dmon`.
const ASSUMED_INTERVAL: Duration = Duration::from_secs(1);

/// One reading of one card.
#[derive(Default)]
pub struct CardRow<'a> {
    pub time: Option<Timestamp>,
    pub index: u16,
    pub name: Option<&'a str>,
    pub is_amd: bool,
    pub used: Option<Bytes>,
    pub free: Option<Bytes>,
    pub total: Option<Bytes>,
    pub extras: Extras,
}

#[derive(Default)]
pub struct Cards {
    /// Each with the number of its readings.
    known: HashMap<u16, (Arc<Origin>, u64)>,
}

impl Cards {
    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub fn add(&mut self, row: &CardRow, out: &mut Output) {
        if self.known.len() == MOST_CARDS && !self.known.contains_key(&row.index) {
            return;
        }
        let (origin, count) = self.known.entry(row.index).or_insert_with(|| {
            let name = row.name.map(|name| name[..name.floor_char_boundary(80)].to_owned());
            let backend = if row.is_amd { "rocm" } else { "cuda" }.to_owned();
            (out.origin("sampler", None, Device { backend, name, ..card(row.index.into()) }), 0)
        });
        let time = row.time.unwrap_or_else(|| out.assumed_time(origin, *count, ASSUMED_INTERVAL));
        *count += 1;
        let used = row.used.or_else(|| row.total.or(out.file.options.limit)?.checked_sub(row.free?));
        out.sample(
            time,
            origin,
            Reading { used, free: row.free, total: row.total, ..Reading::default() },
            &row.extras,
        );
    }
}

/// `69.05 W` is 69.05 and `W`. A placeholder such as `[N/A]` or `-` is `None`.
pub fn number_and_unit(cell: &str) -> Option<(f64, &str)> {
    let cell = cell.trim();
    let (number, unit) =
        cell.split_at(cell.bytes().take_while(|byte| byte.is_ascii_digit() || *byte == b'.').count());
    Some((number.parse().ok()?, unit.trim_start()))
}

pub fn whole(cell: &str) -> Option<u32> {
    number_and_unit(cell).map(|(number, _)| number.round() as u32)
}

/// `unit` holds where the cell names none.
pub fn size_in(cell: &str, unit: Bytes) -> Option<Bytes> {
    let (number, own) = number_and_unit(cell)?;
    super::parser::size(number, if own.is_empty() { unit } else { Bytes::of_unit(own)? })
}
