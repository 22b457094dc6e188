//! One series' samples, under a pyramid of min/max summaries.
//!
//! Each tier sums up `FANOUT` entries of the tier below, and every tier keeps only its newest
//! entries. Old history therefore loses its detail but never its extremes.

use std::collections::VecDeque;
use std::time::Duration;

use super::push_bounded;
use crate::model::{Bytes, Timestamp};

const FANOUT: usize = 8;
/// Stands for an unknown value, so that a sample needs no `Option`s.
const NONE: u64 = u64::MAX;

/// The chart's figures at one moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub time: Timestamp,
    pub allocated: Option<Bytes>,
    pub reserved: Option<Bytes>,
    pub used: Option<Bytes>,
    pub limit: Option<Bytes>,
    /// Samples are missing between the previous point and this one.
    pub after_gap: bool,
}

impl Point {
    /// Allocated where it is known, else used.
    pub fn pressing(&self) -> Option<Bytes> {
        self.allocated.or(self.used)
    }

    /// How full it is, where 1 is the limit.
    pub fn share(&self) -> Option<f64> {
        self.pressing()?.share_of(self.limit?)
    }
}

/// The least and greatest value of one figure over a stretch of time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extent {
    pub low: Bytes,
    pub high: Bytes,
}

/// A summary of consecutive points.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Column {
    pub first: Timestamp,
    pub last: Timestamp,
    /// Allocated, reserved, used and limit. An unknown figure has `low` above `high`.
    low: [u64; 4],
    high: [u64; 4],
    pub after_gap: bool,
}

impl Column {
    pub fn allocated(&self) -> Option<Extent> {
        self.extent(0)
    }

    pub fn reserved(&self) -> Option<Extent> {
        self.extent(1)
    }

    pub fn used(&self) -> Option<Extent> {
        self.extent(2)
    }

    pub fn limit(&self) -> Option<Extent> {
        self.extent(3)
    }

    pub fn pressing(&self) -> Option<Extent> {
        self.allocated().or_else(|| self.used())
    }

    fn extent(&self, figure: usize) -> Option<Extent> {
        let (low, high) = (Bytes(self.low[figure]), Bytes(self.high[figure]));
        (low <= high).then_some(Extent { low, high })
    }

    fn absorb(&mut self, later: &Self) {
        self.last = later.last;
        for figure in 0..4 {
            self.low[figure] = self.low[figure].min(later.low[figure]);
            self.high[figure] = self.high[figure].max(later.high[figure]);
        }
    }

    /// The highest of each figure, as one point.
    fn top(&self, time: Timestamp) -> Point {
        let [allocated, reserved, used, limit] = [0, 1, 2, 3].map(|figure| Some(self.extent(figure)?.high));
        Point { time, allocated, reserved, used, limit, after_gap: self.after_gap }
    }
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    /// The time, with the gap flag in its lowest bit.
    stamp: i64,
    figures: [u64; 4],
}

impl Sample {
    fn column(&self) -> Column {
        let time = Timestamp(self.stamp & !1);
        let high = self.figures.map(|figure| if figure == NONE { 0 } else { figure });
        Column { first: time, last: time, low: self.figures, high, after_gap: self.stamp & 1 == 1 }
    }
}

#[derive(Debug)]
struct Tier<T> {
    entries: VecDeque<T>,
    /// How many entries have left at the front.
    dropped: usize,
}

impl<T> Tier<T> {
    const fn new() -> Self {
        Self { entries: VecDeque::new(), dropped: 0 }
    }

    fn end(&self) -> usize {
        self.dropped + self.entries.len()
    }

    fn push(&mut self, entry: T, budget: usize) {
        self.dropped += usize::from(push_bounded(&mut self.entries, entry, Self::room(budget)));
    }

    fn thin(&mut self, budget: usize) {
        let excess = self.entries.len().saturating_sub(Self::room(budget));
        self.entries.drain(..excess);
        self.entries.shrink_to(Self::room(budget));
        self.dropped += excess;
    }

    /// At least the entries that the tier above has not summed up yet.
    fn room(budget: usize) -> usize {
        (budget / size_of::<T>()).max(FANOUT)
    }
}

/// A series' points, in time order.
#[derive(Debug)]
pub struct History {
    samples: Tier<Sample>,
    tiers: Vec<Tier<Column>>,
    budget: usize,
    /// How far the clock has been set back in all. Entries are stored this much later than they read.
    shift: i64,
}

impl History {
    pub(super) const fn new() -> Self {
        Self { samples: Tier::new(), tiers: Vec::new(), budget: 0, shift: 0 }
    }

    /// Samples get half of the budget, and each tier half of what is left.
    pub(super) fn set_budget(&mut self, budget: usize) {
        self.budget = budget;
        self.samples.thin(budget / 2);
        for (index, tier) in self.tiers.iter_mut().enumerate() {
            tier.thin(budget >> (index + 2));
        }
    }

    /// Appends a point that is no earlier than the last.
    pub(super) fn push(&mut self, point: &Point) {
        let figures = [point.allocated, point.reserved, point.used, point.limit]
            .map(|figure| figure.map_or(NONE, |bytes| bytes.0));
        self.samples.push(
            Sample {
                stamp: point.time.0.wrapping_add(self.shift) & !1 | i64::from(point.after_gap),
                figures,
            },
            self.budget / 2,
        );
        let mut level = 0;
        while self.bounds(level).end.is_multiple_of(FANOUT) {
            let end = self.bounds(level).end;
            let mut summary = self.stored(level, end - FANOUT);
            (end - FANOUT + 1..end).for_each(|index| summary.absorb(&self.stored(level, index)));
            if level == self.tiers.len() {
                self.tiers.push(Tier::new());
            }
            self.tiers[level].push(summary, self.budget >> (level + 2));
            level += 1;
        }
    }

    /// Moves all of history earlier, after the clock was set back.
    pub(super) fn shift_back(&mut self, by: Duration) {
        self.shift = self.shift.saturating_add(Timestamp(0).plus(by).0) & !1;
    }

    /// The time of the first point.
    pub fn start(&self) -> Option<Timestamp> {
        self.roots().next().map(|(level, index)| self.entry(level, index).first)
    }

    /// Sums up `from..=to` in `width` equal columns. A column with no point is `None`.
    pub fn columns(&self, from: Timestamp, to: Timestamp, width: usize) -> Vec<Option<Column>> {
        let mut columns = vec![None; width];
        if width > 0 {
            for (level, index) in self.roots() {
                self.spread(level, index, (from, to), &mut columns);
            }
        }
        columns
    }

    /// The last point at or before `time`, and whether it is exact. Where samples were thinned
    /// away it is the top of their summary.
    pub fn at(&self, time: Timestamp) -> Option<(Point, bool)> {
        let begun = |level: usize, index: usize| self.entry(level, index).first <= time;
        let (mut level, mut index) = self.roots().take_while(|&(level, index)| begun(level, index)).last()?;
        while let Some(children) = self.children(level, index) {
            level -= 1;
            index = children.take_while(|&child| begun(level, child)).last()?;
        }
        let entry = self.entry(level, index);
        Some((entry.top(entry.last.min(time)), level == 0))
    }

    #[cfg(any(test, feature = "internals"))]
    pub(super) fn footprint(&self) -> usize {
        let summaries: usize = self.tiers.iter().map(|tier| tier.entries.capacity()).sum();
        self.samples.entries.capacity() * size_of::<Sample>() + summaries * size_of::<Column>()
    }

    fn spread(
        &self,
        level: usize,
        index: usize,
        (from, to): (Timestamp, Timestamp),
        columns: &mut [Option<Column>],
    ) {
        let entry = self.entry(level, index);
        if entry.last < from || entry.first > to {
            return;
        }
        let width = columns.len();
        let scale = width as f64 / (to.0.saturating_sub(from.0) as f64 + 1.0);
        let place =
            |time: Timestamp| ((time.0.saturating_sub(from.0) as f64 * scale) as usize).min(width - 1);
        let (left, right) = (place(entry.first), place(entry.last));
        let whole = left == right && entry.first >= from && entry.last <= to;
        match self.children(level, index).filter(|_| !whole) {
            Some(children) => children.for_each(|child| self.spread(level - 1, child, (from, to), columns)),
            None => {
                for (offset, column) in columns[left..=right].iter_mut().enumerate() {
                    match column {
                        Some(column) => column.absorb(&entry),
                        None => *column = Some(Column { after_gap: entry.after_gap && offset == 0, ..entry }),
                    }
                }
            }
        }
    }

    /// The entries that no tier above sums up yet, oldest first. Together they cover everything.
    fn roots(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..=self.tiers.len()).rev().flat_map(|level| {
            let end = self.bounds(level).end;
            (end - end % FANOUT..end).map(move |index| (level, index))
        })
    }

    fn children(&self, level: usize, index: usize) -> Option<std::ops::Range<usize>> {
        let first = index * FANOUT;
        (level > 0 && first >= self.bounds(level - 1).start).then_some(first..first + FANOUT)
    }

    fn bounds(&self, level: usize) -> std::ops::Range<usize> {
        match level {
            0 => self.samples.dropped..self.samples.end(),
            _ => self.tiers[level - 1].dropped..self.tiers[level - 1].end(),
        }
    }

    fn entry(&self, level: usize, index: usize) -> Column {
        let stored = self.stored(level, index);
        let [first, last] =
            [stored.first, stored.last].map(|time| Timestamp(time.0.wrapping_sub(self.shift)));
        Column { first, last: last.max(first), ..stored }
    }

    fn stored(&self, level: usize, index: usize) -> Column {
        match level {
            0 => self.samples.entries[index - self.samples.dropped].column(),
            _ => self.tiers[level - 1].entries[index - self.tiers[level - 1].dropped],
        }
    }
}
