//! The tables that `nvidia-smi` and `rocm-smi` print for people.

use super::cards::{CardRow, Cards, number_and_unit, size_in, whole};
use super::parser::{Output, size};
use crate::model::{Bytes, Timestamp};

#[derive(Default)]
pub struct SmiTable {
    /// The card whose first line has come: its index and name, or for `rocm-smi`, its size.
    card: Option<(u16, String)>,
    total: Option<Bytes>,
    /// It is within `rocm-smi`'s summary, which has only percentages.
    in_summary: bool,
    pub needs_limit: bool,
}

impl SmiTable {
    /// Whether the line was part of a table. `time` is the last that the file gave.
    pub fn line(
        &mut self,
        line: &str,
        time: impl Fn(&Output) -> Option<Timestamp>,
        cards: &mut Cards,
        out: &mut Output,
    ) -> bool {
        let row = match line.as_bytes().first() {
            Some(b'|') => self.nvidia(line),
            Some(b'G') if line.starts_with("GPU[") => self.rocm(line),
            Some(b'D' | b'G') if line.contains("VRAM%") => {
                self.in_summary = true;
                None
            }
            Some(b'0'..=b'9') if self.in_summary => self.summary(line, out),
            _ => {
                self.in_summary &= line.starts_with(['=', ' ']) && !line.contains("End of");
                return false;
            }
        };
        let Some(row) = row else { return false };
        let name = self.card.take().map(|(_, name)| name);
        cards.add(&CardRow { time: time(out), name: name.as_deref(), ..row }, out);
        true
    }

    /// `|   0  NVIDIA A40   On  | …`, and below it `| 0%  26C  P0  22W / 300W | 0MiB / 46068MiB | 0% …`.
    fn nvidia(&mut self, line: &str) -> Option<CardRow<'static>> {
        let cells: Vec<_> = line.split('|').collect();
        let [_, first, middle, last, _] = cells[..] else { return None };
        let words: Vec<_> = first.split_whitespace().collect();
        let Some((used, total)) = middle.split_once('/').filter(|_| middle.contains("MiB")) else {
            if let [index, name @ .., "On" | "Off" | "TCC" | "WDDM" | "MCDM"] = &words[..] {
                self.card = index.parse().ok().map(|index| (index, name.join(" ")));
            }
            return None;
        };
        let mut row = CardRow {
            index: self.card.as_ref()?.0,
            used: Some(size_in(used, Bytes::mib(1))?),
            total: size_in(total, Bytes::mib(1)),
            ..CardRow::default()
        };
        let with_unit = |unit| words.iter().filter(move |word| word.ends_with(unit)).map(|word| whole(word));
        row.extras.celsius = with_unit('C').next().flatten();
        (row.extras.watts, row.extras.watts_limit) =
            (with_unit('W').nth_back(1).flatten(), with_unit('W').next_back().flatten());
        row.extras.busy_percent = whole(last);
        Some(row)
    }

    /// `GPU[0] : VRAM Total Memory (B): 206141652992`, and then the used part.
    fn rocm(&mut self, line: &str) -> Option<CardRow<'static>> {
        let index = line.strip_prefix("GPU[")?.split_once(']')?.0.parse().ok()?;
        let (label, value) = line.rsplit_once(':')?;
        if label.ends_with(": VRAM Total Memory (B)") {
            self.total = size_in(value, Bytes(1));
        }
        let used = size_in(value, Bytes(1)).filter(|_| label.ends_with(": VRAM Total Used Memory (B)"))?;
        Some(CardRow {
            index,
            is_amd: true,
            used: Some(used),
            total: self.total.take(),
            ..CardRow::default()
        })
    }

    /// It ends with VRAM% and GPU%.
    fn summary(&mut self, line: &str, out: &Output) -> Option<CardRow<'static>> {
        let index = line.split_whitespace().next()?.parse().ok()?;
        let mut from_the_end = line.split_whitespace().rev();
        let (busy, (percent, "%")) = (whole(from_the_end.next()?), number_and_unit(from_the_end.next()?)?)
        else {
            return None;
        };
        self.needs_limit = out.file.options.limit.is_none();
        let total = out.file.options.limit?;
        let mut row = CardRow {
            index,
            is_amd: true,
            used: size(percent / 100.0, total),
            total: Some(total),
            ..CardRow::default()
        };
        (row.extras.busy_percent, row.extras.approximate) = (busy, true);
        Some(row)
    }
}
