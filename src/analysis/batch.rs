//! The breakdown of a job's memory, and the largest batch that fits.
//!
//! The allocations of the first steps are replayed through a model of PyTorch's allocator, with
//! those that depend on the batch made larger or smaller.

mod allocator;
mod replay;
mod scaling;

use self::replay::Replay;
use self::scaling::Role;
use crate::model::{AllocationTrace, Breakdown, Bytes, StepPart, TrainingFacts};

const MOST_BATCH: u64 = 1 << 24;
/// Libraries load code onto the card as they meet new shapes.
const SPARE: Bytes = Bytes::mib(128);
/// The share of the limit that is kept free, and the same where the replay cannot show the waste.
const MARGIN: f64 = 0.02;
const WIDE_MARGIN: f64 = 0.14;
/// A loss over a vocabulary keeps up to this many bytes for each logit.
const BYTES_PER_LOGIT: u64 = 18;
/// A pass that was cut short would have taken up to this much more.
const UNFINISHED: f64 = 1.25;

/// What is known of the card.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Room {
    /// What the allocator can reach, or less where that is uncertain.
    pub limit: Option<Bytes>,
    pub outside: Option<Bytes>,
    pub unused: Option<Bytes>,
}

impl Room {
    /// Whether a figure has appeared, or moved by more than a 200th of the limit.
    pub fn differs_from(self, other: Self) -> bool {
        let least = self.limit.map_or(0, |limit| limit.0 / 200);
        [(self.limit, other.limit), (self.outside, other.outside), (self.unused, other.unused)]
            .into_iter()
            .any(|pair| match pair {
                (Some(new), Some(old)) => new.0.abs_diff(old.0) > least,
                (new, old) => new != old,
            })
    }
}

pub fn breakdown(facts: &TrainingFacts, trace: Option<&AllocationTrace>, room: Room) -> Breakdown {
    let has_stepped = facts.step > 0;
    let plain = Breakdown {
        step: facts.step,
        parameters: facts.parameters,
        gradients: facts.gradients,
        optimizer: facts.optimizer.filter(|_| has_stepped),
        activations: facts.saved,
        unused: room.unused,
        outside: room.outside,
        limit: room.limit,
        optimizer_name: facts.optimizer_name.clone(),
        expected_optimizer: facts.expected_optimizer.filter(|_| !has_stepped),
        is_sharded: facts.is_sharded,
        batch_size: facts.batch_size,
        shapes_vary: facts.shapes_vary,
        is_at_oom: facts.failure.is_some(),
        ..Breakdown::default()
    };
    let Some(trace) = trace else {
        let why = facts.no_trace.clone().unwrap_or_else(|| match room.unused {
            Some(_) => "it takes three steps".to_owned(),
            None => "it needs PyTorch's CUDA or ROCm allocator".to_owned(),
        });
        return Breakdown { no_forecast: Some(why), ..plain };
    };
    let mut replay = Replay::new(trace, facts.shapes_vary);
    let part_peaks = replay.part_peaks();
    let model = Needs::of(facts, trace, &mut replay);
    let (scaled, all) = (replay.highest(&[Role::Scaled]), replay.highest(&[Role::Scaled, Role::WeightCopy]));
    let grown = |bytes: u64| Bytes((bytes as f64 * model.longest) as u64);
    let batch = facts.batch_size.filter(|size| *size > 0);
    let largest =
        batch.zip(room.limit).map(|(batch, limit)| model.largest_batch(&replay, facts, batch, limit));
    Breakdown {
        activations: Some(grown(scaled).saturating_add(Bytes(all - scaled))),
        repeated_activations: Some(grown(replay.repeated())),
        largest_batch: largest,
        is_rough: model.is_rough,
        fixed: Some(Bytes(model.fixed)),
        bytes_per_sample: batch.map(|batch| Bytes(grown(scaled).0 / batch)),
        no_forecast: match (batch, room.limit) {
            (None, _) => Some("the model's input does not show the batch size".to_owned()),
            (_, None) => Some("the device's size is not known".to_owned()),
            _ => None,
        },
        part_peaks,
        ..plain
    }
}

/// What a job needs beyond what its trace shows.
struct Needs {
    /// State that was not there yet.
    later: u64,
    /// All that is needed with the smallest batch.
    fixed: u64,
    /// How much more the batch took later, with longer shapes.
    longest: f64,
    /// How much more it would have taken, had the pass not failed.
    unfinished: f64,
    margin: f64,
    is_rough: bool,
}

impl Needs {
    fn of(facts: &TrainingFacts, trace: &AllocationTrace, replay: &mut Replay) -> Self {
        let is_rough = replay.whole_steps < 2;
        let traced_peak = replay.peak(1.0);
        let (mut later, mut fixed, mut unfinished) = (0, 0, 1.0);
        let cut_short = facts.failure.filter(|it| replay.whole_steps == 0 && it.phase != StepPart::Optimizer);
        if is_rough {
            replay.keep_first_passes();
            let guessed = facts.expected_optimizer.unwrap_or(facts.trained.saturating_add(facts.trained));
            let state = facts.optimizer.filter(|_| facts.step > 0).unwrap_or(guessed);
            let gradients = facts.gradients.unwrap_or(facts.trained);
            // With one pass for each step, the gradients come as the activations go.
            let are_kept =
                cut_short.is_some() || facts.failure.is_none() && replay.count_of(StepPart::Backward) > 1;
            later = state.saturating_add(if are_kept { gradients } else { Bytes(0) }).0;
            fixed = [state, gradients, facts.optimizer_scratch]
                .into_iter()
                .fold(Bytes(replay.base()), Bytes::saturating_add)
                .0;
        }
        let scaled = replay.highest(&[Role::Scaled]).max(1) as f64;
        if let Some(failure) = cut_short {
            let seen = scaled + failure.requested.as_f64();
            let logits = trace.logits.min(1 << 44);
            let of_the_loss = replay.alive_from(2 * logits).saturating_add(failure.requested.0);
            let loss_to_come =
                if logits > 0 { (BYTES_PER_LOGIT * logits).saturating_sub(of_the_loss) } else { 0 };
            let progress = trace.progress.unwrap_or(1.0).clamp(0.001, 1.0);
            let loss_to_come = if failure.phase == StepPart::Forward { loss_to_come as f64 } else { 0.0 };
            unfinished = (UNFINISHED * seen / progress + loss_to_come) / scaled;
        }
        let failed_at = facts.failure.filter(|_| !is_rough).map_or(Bytes(0), |failure| failure.requested);
        let later_peak = facts.training_peak.filter(|_| !is_rough).map(|peak| peak.saturating_add(failed_at));
        let rise = later_peak.map_or(0, |peak| peak.0.saturating_sub(traced_peak + traced_peak / 50));
        // A rise is put down to the batch only if its shapes vary.
        let (rise_of_batch, rise_of_state) = if facts.shapes_vary { (rise, 0) } else { (0, rise) };
        let is_unsure = is_rough || facts.shapes_vary || trace.is_tuned;
        Self {
            later: later.saturating_add(rise_of_state),
            fixed: fixed.max(replay.peak(0.0)),
            longest: facts.longest.max(1.0 + rise_of_batch as f64 / scaled),
            unfinished,
            margin: if is_unsure { WIDE_MARGIN } else { MARGIN },
            is_rough,
        }
    }

    fn largest_batch(&self, replay: &Replay, facts: &TrainingFacts, batch: u64, limit: Bytes) -> u64 {
        let room = ((limit.as_f64() * (1.0 - self.margin)) as u64)
            .saturating_sub(SPARE.0)
            .saturating_sub(self.later);
        let factor = |size: u64| size as f64 / batch as f64 * self.longest * self.unfinished;
        let fits = |size: u64| replay.fits(factor(size), room);
        let (mut low, mut high) = (0, MOST_BATCH);
        while high - low > 1 + low / 200 {
            let middle = low.midpoint(high);
            *(if replay.peak(factor(middle)) <= room { &mut low } else { &mut high }) = middle;
        }
        // Whether a size fits is partly chance, so the three below it must fit too.
        let sizes = std::iter::successors(Some(low), |size| size.checked_sub(1 + size / 50))
            .take_while(|size| *size > 0);
        let (mut found, mut in_a_row) = (0, 0);
        for size in sizes {
            (found, in_a_row) = if fits(size) { (found.max(size), in_a_row + 1) } else { (0, 0) };
            if in_a_row == 4 {
                break;
            }
        }
        match facts.failure {
            _ if self.fixed > limit.0 && facts.failure.is_some() => 0,
            // The margins must not turn a tight fit into the claim that nothing fits.
            Some(_) => found.max(1).min(batch - 1),
            None if facts.training_peak.is_some_and(|peak| peak <= limit) => found.max(batch),
            None => found,
        }
    }
}
