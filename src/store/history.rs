//! One series' samples, under a pyramid of min/max summaries.
//!
//! Each tier sums up `FANOUT` entries of the tier below, and every tier keeps only its newest
//! entries. Old history therefore loses its detail but never its extremes.

use std::collections::VecDeque;
use std::time::Duration;

use super::bounded::push_bounded;
use crate::model::{Bytes, Timestamp};

const FANOUT: usize = 8;
const FIGURES: usize = 5;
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
    /// Not allocated, and not to be had either. It counts as taken.
    pub set_aside: Option<Bytes>,
    /// The share of time that the device computed, from 0 to 100.
    pub busy_percent: Option<u8>,
    /// Samples are missing between the previous point and this one.
    pub after_gap: bool,
}

impl Point {
    /// Allocated and set aside where those are known, else used.
    pub fn pressing(&self) -> Option<Bytes> {
        Some(self.allocated.or(self.used)?.saturating_add(self.set_aside.unwrap_or(Bytes(0))))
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
    /// Allocated, reserved, used, limit and pressing. An unknown figure has `low` above `high`.
    low: [u64; FIGURES],
    high: [u64; FIGURES],
    /// The least and greatest utilisation.
    pub busy_percent: Option<(u8, u8)>,
    pub after_gap: bool,
}

impl Column {
    /// The top of `figure` in each column, once they are [`Self::filled`].
    pub fn held(columns: &[Option<Self>], figure: impl Fn(&Self) -> Option<Extent>) -> Vec<Option<Bytes>> {
        Self::filled(columns.to_vec()).iter().map(|column| Some(figure(column.as_ref()?)?.high)).collect()
    }

    /// With each column held until the next sample, unless a gap lies between the two.
    pub fn filled(mut columns: Vec<Option<Self>>) -> Vec<Option<Self>> {
        let mut last = 0;
        for index in 0..columns.len() {
            let Some(column) = columns[index] else { continue };
            if !column.after_gap {
                let held = columns[last];
                columns[last..index].fill(held);
            }
            last = index;
        }
        columns
    }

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
        self.extent(4)
    }

    fn extent(&self, figure: usize) -> Option<Extent> {
        let (low, high) = (Bytes(self.low[figure]), Bytes(self.high[figure]));
        (low <= high).then_some(Extent { low, high })
    }

    fn absorb(&mut self, later: &Self) {
        self.last = later.last;
        let both = self.busy_percent.zip(later.busy_percent).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
        self.busy_percent = both.or(self.busy_percent).or(later.busy_percent);
        for figure in 0..FIGURES {
            self.low[figure] = self.low[figure].min(later.low[figure]);
            self.high[figure] = self.high[figure].max(later.high[figure]);
        }
    }

    /// The highest of each figure, as one point.
    fn top(&self, time: Timestamp) -> Point {
        let [allocated, reserved, used, limit, pressing] =
            std::array::from_fn(|figure| Some(self.extent(figure)?.high));
        let set_aside =
            pressing.zip(allocated).map(|(all, live)| all.saturating_sub(live)).filter(|rest| rest.0 > 0);
        let busy_percent = self.busy_percent.map(|(_, high)| high);
        Point { time, allocated, reserved, used, limit, set_aside, busy_percent, after_gap: self.after_gap }
    }
}

#[derive(Clone, Copy, Debug)]
struct StoredSample {
    time: Timestamp,
    figures: [u64; FIGURES],
    busy_percent: Option<u8>,
    after_gap: bool,
}

impl StoredSample {
    fn column(&self) -> Column {
        Column {
            first: self.time,
            last: self.time,
            low: self.figures,
            high: self.figures.map(|figure| if figure == NONE { 0 } else { figure }),
            busy_percent: self.busy_percent.map(|busy| (busy, busy)),
            after_gap: self.after_gap,
        }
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
    samples: Tier<StoredSample>,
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
        let figures = [point.allocated, point.reserved, point.used, point.limit, point.pressing()]
            .map(|figure| figure.map_or(NONE, |bytes| bytes.0));
        self.samples.push(
            StoredSample {
                time: Timestamp(point.time.0.wrapping_add(self.shift)),
                figures,
                busy_percent: point.busy_percent,
                after_gap: point.after_gap,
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
        self.shift = self.shift.saturating_add(Timestamp(0).plus(by).0);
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
        self.samples.entries.capacity() * size_of::<StoredSample>() + summaries * size_of::<Column>()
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
