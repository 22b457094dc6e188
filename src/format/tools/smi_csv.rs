//! `nvidia-smi --query-gpu=… --format=csv`, and `rocm-smi --csv`.

use std::time::Duration;

use super::cards::{CardRow, Cards, size_in, whole};
use super::parser::Output;
use super::stamp::Stamp;
use crate::model::{Bytes, Timestamp};

/// With no column that names the card, rows this close together are of different cards.
const ONE_ROUND: Duration = Duration::from_millis(20);
const MOST_IDS: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Time,
    Index,
    /// A UUID or a bus id.
    Id,
    Name,
    /// Each with the unit of a bare number.
    Used(Bytes),
    Free(Bytes),
    Total(Bytes),
    Busy,
    Celsius,
    Watts,
    Other,
}

fn column(heading: &str) -> Column {
    let heading = heading.trim().trim_matches('"').trim().to_lowercase();
    let (name, unit) = heading.split_once(['[', '(']).unwrap_or((&heading, ""));
    let unit = unit.split([']', ')']).next().unwrap_or_default().trim();
    let named_unit = Bytes::of_unit(unit).filter(|_| !unit.is_empty());
    let is_size = unit.is_empty() || named_unit.is_some();
    let name = name.trim().replace([' ', '_'], ".");
    let unit = named_unit.unwrap_or(if name.ends_with("bytes") { Bytes(1) } else { Bytes::mib(1) });
    match [".bytes", ".mib", ".mb"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(&name) {
        "timestamp" | "time" => Column::Time,
        "index" | "device" | "gpu" | "gpu.index" => Column::Index,
        "uuid" | "gpu.uuid" | "pci.bus.id" | "gpu.bus.id" | "serial" => Column::Id,
        "name" | "gpu.name" => Column::Name,
        "memory.used" | "vram.total.used.memory" | "vram.used" if is_size => Column::Used(unit),
        "memory.free" if is_size => Column::Free(unit),
        "memory.total" | "vram.total.memory" | "vram.total" if is_size => Column::Total(unit),
        "utilization.gpu" | "gpu.use" | "gpu.use.percent" => Column::Busy,
        "temperature.gpu" => Column::Celsius,
        "power.draw" => Column::Watts,
        _ => Column::Other,
    }
}

pub struct SmiCsv {
    columns: Vec<Column>,
    delimiter: char,
    ids: Vec<String>,
    /// The time of the last row, and its place among the rows of that round.
    last: Option<(Option<Timestamp>, u16)>,
    /// The header comes again before each round, so a round's rows are different cards.
    has_rounds: bool,
}

impl SmiCsv {
    /// `None` unless the header names used or free memory.
    pub fn with_header(header: &str) -> Option<Self> {
        let delimiter = [',', ';', '\t'].into_iter().find(|it| header.contains(*it)).unwrap_or(',');
        let columns: Vec<_> = header.split(delimiter).map(column).collect();
        let is_header = columns.iter().any(|it| matches!(it, Column::Used(_) | Column::Free(_)))
            && !header.contains("--");
        is_header.then_some(Self { columns, delimiter, ids: Vec::new(), last: None, has_rounds: false })
    }

    /// Takes a header that comes later in the file.
    pub fn go_on_with(&mut self, next: Self) {
        (self.columns, self.delimiter, self.last, self.has_rounds) =
            (next.columns, next.delimiter, None, true);
    }

    /// Whether a line that is no row is likely a torn one, rather than other output.
    pub fn is_torn(&self, line: &str) -> bool {
        line.starts_with(|first: char| first.is_ascii_digit()) && line.contains(self.delimiter)
    }

    /// False if it is no row. `near` is the last time that the file gave outside the rows.
    pub fn row(&mut self, line: &str, near: Option<Timestamp>, cards: &mut Cards, out: &mut Output) -> bool {
        if line.split(self.delimiter).count() != self.columns.len() {
            return false;
        }
        let (mut row, mut index, mut id) = (CardRow { time: near, ..CardRow::default() }, None, None);
        for (column, cell) in self.columns.iter().zip(line.split(self.delimiter)) {
            let cell = cell.trim().trim_matches('"').trim();
            match *column {
                Column::Time => match time_in(cell, out) {
                    None => return false,
                    time => row.time = time,
                },
                Column::Index => {
                    row.is_amd = cell.starts_with("card");
                    let Ok(number) = cell.trim_start_matches("card").parse() else { return false };
                    index = Some(number);
                }
                Column::Id => id = id.or(Some(cell)),
                Column::Name => row.name = Some(cell),
                Column::Used(unit) => row.used = size_in(cell, unit),
                Column::Free(unit) => row.free = size_in(cell, unit),
                Column::Total(unit) => row.total = size_in(cell, unit),
                Column::Busy => row.extras.busy_percent = whole(cell),
                Column::Celsius => row.extras.celsius = whole(cell),
                Column::Watts => row.extras.watts = whole(cell),
                Column::Other => {}
            }
        }
        if row.used.or(row.free).is_none() {
            // A card that does not tell is no fault of the file.
            return line.contains('[') && (index.is_some() || row.time != near);
        }
        row.index = index.or_else(|| self.number_of(id?)).unwrap_or_else(|| self.place_in_round(row.time));
        cards.add(&row, out);
        true
    }

    fn number_of(&mut self, id: &str) -> Option<u16> {
        let place = self.ids.iter().position(|known| known == id).unwrap_or(self.ids.len());
        if place == self.ids.len() && place < MOST_IDS {
            self.ids.push(id.to_owned());
        }
        place.try_into().ok()
    }

    fn place_in_round(&mut self, time: Option<Timestamp>) -> u16 {
        let is_same_round = |before: Option<Timestamp>| match time.zip(before) {
            Some((time, before)) => time.distance_to(before) < ONE_ROUND,
            None => self.has_rounds,
        };
        let place = self
            .last
            .filter(|(before, _)| is_same_round(*before))
            .map_or(0, |(_, place)| place.saturating_add(1));
        self.last = Some((time, place));
        place
    }
}

fn time_in(cell: &str, out: &Output) -> Option<Timestamp> {
    match cell.parse::<f64>() {
        Ok(seconds) => (0.0..9e9).contains(&seconds).then(|| Timestamp::from_seconds(seconds)),
        Err(_) => Stamp::find(cell).filter(|_| cell.len() < 40)?.time(None, out),
    }
}

/// Whether a line looks like a row whose header was left out.
pub fn lacks_a_header(line: &str) -> bool {
    let is_figure = |cell: &&str| size_in(cell, Bytes(1)).is_some() || cell.ends_with(['%', 'W']);
    let cells: Vec<_> = line.split(", ").collect();
    let figures = cells.iter().filter(|cell| is_figure(cell)).count();
    figures > 0 && figures + 3 >= cells.len() && (cells.len() > 1 || line.ends_with(" MiB"))
}
