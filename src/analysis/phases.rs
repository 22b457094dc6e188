//! Each phase's count, time and peak, and how much memory it leaves behind in a step.

use std::sync::Arc;

use super::clock::duration;
use crate::model::{Bytes, PhaseFigures, PhaseMark, Timestamp, is_step, step_part};

/// Names that hold a step number would grow without end. Later ones count as no phase.
pub const MAX_PHASES: usize = 64;
/// Phases whose exits were lost must not pile up.
const MAX_OPEN: usize = 32;
/// A phase's record has at most this many blocks, each of at most `LONGEST_BLOCK` steps.
const MAX_BLOCKS: usize = 24;
const LONGEST_BLOCK: u32 = 16;
/// The runs of a phase that are kept singly, to show how it behaved before a leak began.
const EARLY_RUNS: std::ops::Range<u32> = 8..20;
/// Stands for the time between phases.
const NO_PHASE: usize = 0;

/// The average of a few consecutive steps, for one phase.
#[derive(Clone, Copy, Debug)]
pub struct StepBlock {
    /// When its first step began, and in how many earlier steps the phase ran.
    pub at: f32,
    pub runs_before: u32,
    /// Memory after the phase, less memory before it.
    pub change: f32,
    /// The same for the phase that takes most, which stands for the size of the batch. It is NaN
    /// where that was not measured.
    pub batch: f32,
}

/// The time in which one path is the innermost open phase.
#[derive(Debug, Default)]
pub struct PhaseStats {
    pub path: Option<Arc<str>>,
    /// In how many steps it ran, and when the last of them began.
    pub runs: u32,
    pub last_run: f64,
    pub blocks: Vec<StepBlock>,
    pub early: Vec<StepBlock>,
    /// Each block stands for `1 << halvings` steps.
    pub halvings: u32,
    filling: Option<(StepBlock, u32)>,
    /// Its change in this step: `None` if it has not run, NaN if it ran unmeasured.
    change: Option<f64>,
    last_change: f64,
    entered_this_step: bool,
    entered_at: f64,
    has_children: bool,
    count: u64,
    seconds: f64,
    peak: Option<Bytes>,
}

impl PhaseStats {
    fn note(&mut self, step: StepBlock) {
        if EARLY_RUNS.contains(&step.runs_before) {
            self.early.reserve_exact(EARLY_RUNS.len() - self.early.len());
            self.early.push(step);
        }
        let (sum, steps) = self.filling.get_or_insert((StepBlock { change: 0.0, batch: 0.0, ..step }, 0));
        let share = 1.0 / (1_u32 << self.halvings) as f32;
        (sum.change, sum.batch) = (sum.change + step.change * share, sum.batch + step.batch * share);
        *steps += 1;
        if *steps < 1 << self.halvings {
            return;
        }
        if self.blocks.len() == self.blocks.capacity() {
            self.blocks.reserve_exact(MAX_BLOCKS / 3);
        }
        self.blocks.extend(self.filling.take().map(|(block, _)| block));
        if self.blocks.len() < MAX_BLOCKS {
            return;
        }
        if 1 << self.halvings == LONGEST_BLOCK {
            self.blocks.remove(0);
            return;
        }
        for index in 0..MAX_BLOCKS / 2 {
            let (first, second) = (self.blocks[2 * index], self.blocks[2 * index + 1]);
            let (change, batch) = (first.change.midpoint(second.change), first.batch.midpoint(second.batch));
            self.blocks[index] = StepBlock { change, batch, ..first };
        }
        self.blocks.truncate(MAX_BLOCKS / 2);
        self.halvings += 1;
    }
}

#[derive(Clone, Copy, Debug)]
struct Open {
    scope: u64,
    phase: usize,
    since: f64,
    stamp: (Timestamp, u32),
}

/// The time since the last mark.
#[derive(Debug, Default)]
struct SinceMark {
    since: f64,
    /// Memory at its start, if that is known.
    level: Option<f64>,
    /// Its last two samples.
    samples: [Option<(f64, f64)>; 2],
}

impl SinceMark {
    /// Memory at its end, from the line through its last two samples.
    fn level_at(&self, at: f64) -> Option<f64> {
        let [(t0, v0), (t1, v1)] = [self.samples[0]?, self.samples[1]?];
        (at - t1 <= 2.0 * (t1 - t0) && t1 > t0).then(|| v1 + (v1 - v0) * (at - t1) / (t1 - t0))
    }
}

/// A phase's entry or exit.
pub struct Boundary<'a> {
    pub mark: &'a PhaseMark,
    pub entering: bool,
    pub at: f64,
    /// The same moment with the gaps counted, since a phase goes on while no samples come.
    pub elapsed: f64,
    /// The mark's own time, and how often the clock had been set back by then.
    pub stamp: (Timestamp, u32),
    /// Memory as measured for this very mark.
    pub value: Option<Bytes>,
}

#[derive(Debug, Default)]
pub struct PhaseHistory {
    /// Empty until the first mark.
    phases: Vec<PhaseStats>,
    open: Vec<Open>,
    stretch: SinceMark,
    /// A step ends when a phase is entered for the second time.
    steps: u32,
    step_began: f64,
    steps_without_batch: u32,
    latest_phase: usize,
    /// The allocator's peak counter at the last mark, if that mark read it.
    counter_at_mark: Option<Bytes>,
    /// Its latest known value.
    counter: Option<Bytes>,
    /// Memory at the marks was worked out from the samples, not measured.
    pub estimated: bool,
    /// There were more than [`MAX_PHASES`].
    pub overflowed: bool,
}

impl PhaseHistory {
    pub fn all(&self) -> &[PhaseStats] {
        &self.phases
    }

    /// The path that was entered or left last, and whether it is still open.
    pub fn last_seen(&self) -> Option<(&Arc<str>, bool)> {
        let open = self.open.last().map(|open| open.phase);
        Some((self.phases.get(open.unwrap_or(self.latest_phase))?.path.as_ref()?, open.is_some()))
    }

    /// `peak` may lie between this sample and the previous one.
    pub fn sample(&mut self, at: f64, value: Bytes, peak: Bytes) {
        self.stretch.samples = [self.stretch.samples[1], Some((at, value.as_f64()))];
        // A peak since the previous sample may belong to the previous phase.
        let is_since_mark =
            self.stretch.samples[0].is_some() || self.counter_at_mark.is_some_and(|counter| peak > counter);
        self.note_peak(if is_since_mark { peak } else { value });
        if peak > value {
            self.counter = Some(peak);
        }
    }

    /// Before a mark is crossed. `moved_to` is the peak counter, if the mark found it changed.
    pub fn note_counter(&mut self, moved_to: Option<Bytes>, was_read: bool) {
        if let Some(peak) = moved_to {
            self.note_peak(peak);
            self.counter = Some(peak);
        }
        self.counter_at_mark = was_read.then_some(self.counter.unwrap_or(Bytes(0)));
    }

    /// If that ends a step, gives the seconds since the phase was last entered.
    pub fn cross(&mut self, boundary: &Boundary) -> Option<f64> {
        /// Nothing is taken to happen in fewer seconds between two phases.
        const INSTANT: f64 = 0.005;
        let &Boundary { mark, entering, at, elapsed, stamp, value } = boundary;
        if self.phases.is_empty() {
            self.phases.push(PhaseStats::default());
        }
        let ending = &mut self.phases[self.open.last().map_or(NO_PHASE, |open| open.phase)];
        ending.has_children |= entering;
        let passed_through = ending.has_children && at - self.stretch.since < INSTANT;
        let level = (value.map(Bytes::as_f64).or_else(|| self.stretch.level_at(at)))
            .or(self.stretch.level.filter(|_| passed_through));
        self.estimated = value.is_none();
        let change = level.zip(self.stretch.level).map(|(after, before)| after - before);
        *ending.change.get_or_insert(0.0) += change.unwrap_or(if passed_through { 0.0 } else { f64::NAN });
        self.stretch = SinceMark { since: at, level, samples: [None; 2] };

        let step = if entering { self.enter(mark, at, elapsed, stamp) } else { None };
        value.inspect(|&value| self.note_peak(value));
        let left = self.open.iter().rposition(|open| !entering && open.scope == mark.scope);
        if let Some(open) = left.map(|index| self.open.remove(index)) {
            // Marks can arrive long after the samples of their time, so their own times are truer.
            let own = (stamp.1 == open.stamp.1).then(|| stamp.0.since(open.stamp.0).as_secs_f64());
            self.phases[open.phase].seconds += own.unwrap_or(elapsed - open.since);
        }
        step
    }

    /// The table's rows, without kept growth. `elapsed` ends the phases that are still open.
    pub fn figures(&self, elapsed: f64) -> impl Iterator<Item = PhaseFigures> {
        self.phases.iter().enumerate().filter_map(move |(index, phase)| {
            let open = self.open.iter().filter(|open| open.phase == index).map(|open| elapsed - open.since);
            Some(PhaseFigures {
                path: phase.path.clone()?,
                count: phase.count,
                time: duration(phase.seconds + open.sum::<f64>()),
                peak: phase.peak,
                kept_bytes: None,
            })
        })
    }

    /// Memory was this high in the phases that are open.
    fn note_peak(&mut self, value: Bytes) {
        for open in &self.open {
            self.phases[open.phase].peak = self.phases[open.phase].peak.max(Some(value));
        }
    }

    fn enter(&mut self, mark: &PhaseMark, at: f64, elapsed: f64, stamp: (Timestamp, u32)) -> Option<f64> {
        let index = self.find_or_add(&mark.path);
        // The first group of steps follows on the single steps before it.
        let has_stepped = |phase: &PhaseStats| phase.count > 0 && phase.path.as_deref().is_some_and(is_step);
        let is_new_step = self.phases[index].count == 0 && is_step(&mark.path);
        let before =
            if is_new_step { self.phases.iter().position(has_stepped).unwrap_or(index) } else { index };
        let since = at - self.phases[before].entered_at;
        self.phases[index].entered_at = at;
        // With accumulation, a step has several passes.
        let ends_step = self.phases[before].entered_this_step && step_part(&mark.path).is_none();
        if ends_step {
            self.end_step(at);
        }
        self.phases[index].entered_this_step = index != NO_PHASE;
        self.phases[index].count += 1;
        if self.open.len() == MAX_OPEN {
            self.open.remove(0);
        }
        self.open.push(Open { scope: mark.scope, phase: index, since: elapsed, stamp });
        self.latest_phase = index;
        ends_step.then_some(since)
    }

    fn find_or_add(&mut self, path: &Arc<str>) -> usize {
        // Phases come in the same order in every step.
        let mut likeliest_first = (self.latest_phase + 1..self.phases.len()).chain(1..=self.latest_phase);
        likeliest_first.find(|&index| self.phases[index].path.as_ref() == Some(path)).unwrap_or_else(|| {
            if self.phases.len() > MAX_PHASES {
                self.overflowed = true;
                return NO_PHASE;
            }
            self.phases.push(PhaseStats { path: Some(Arc::clone(path)), ..PhaseStats::default() });
            self.phases.len() - 1
        })
    }

    fn end_step(&mut self, at: f64) {
        for phase in &mut self.phases {
            phase.last_change = phase.change.filter(|change| !change.is_nan()).unwrap_or(phase.last_change);
        }
        let regular = self.phases.iter().filter(|phase| phase.runs >= self.steps / 4);
        let ran = regular.filter_map(|phase| Some((phase.last_change, phase.change?)));
        let batch = ran.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(0.0, |(_, change)| change) as f32;
        self.steps_without_batch += u32::from(batch.is_nan());
        let batch_is_seldom_known = self.steps_without_batch > 2 + self.steps / 2;
        for phase in &mut self.phases {
            phase.entered_this_step = false;
            let Some(change) = phase.change.take().map(|change| change as f32) else { continue };
            if !change.is_nan() && (!batch.is_nan() || batch_is_seldom_known) {
                phase.note(StepBlock { at: self.step_began as f32, runs_before: phase.runs, change, batch });
            }
            (phase.runs, phase.last_run) = (phase.runs.saturating_add(1), self.step_began);
        }
        (self.steps, self.step_began) = (self.steps.saturating_add(1), at);
    }
}
