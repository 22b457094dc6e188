//! Names the phase whose growth is kept.
//!
//! Most of what a phase takes, a later one gives back, so its change alone says nothing. What is
//! given back is the same on a steady peer, or it scales with the batch. With that taken off, one
//! phase should be left with just the leak and the others with nothing.

use std::sync::Arc;

use super::leak::Leak;
use super::phases::{PhaseHistory, PhaseStats, StepBlock};
use super::statistics::{centre_and_spread, median};

const FEWEST_BLOCKS: usize = 4;
/// How far off the leaking phase and any other may be, as a share of the leak for each step.
const LEAKING_TOLERANCE: f64 = 0.12;
const OTHER_TOLERANCE: f64 = 0.015;
/// In squared standard errors: the most that one phase counts against a candidate, the most that
/// the candidate itself may be off, and the lead that it needs over every other.
const UNEXPLAINED: f64 = 16.0;
const FITTING: f64 = 6.0;
const LEAD: f64 = 9.0;

/// A value and its standard error.
type Estimate = (f64, f64);

/// How much one phase changes memory in a step.
struct StepChange {
    mean: Estimate,
    blocks: usize,
    /// How that depends on the batch, if it clearly does.
    scaling: Option<Scaling>,
}

struct Scaling {
    slope: f64,
    intercept: f64,
    /// The standard error at the mean batch, and that batch with its spread.
    error: f64,
    batch: Estimate,
}

impl StepChange {
    fn of(mut blocks: Vec<StepBlock>) -> Option<Self> {
        if blocks.len() < FEWEST_BLOCKS {
            return None;
        }

        let (mean, spread) = centre_and_spread(blocks.iter().map(|block| block.change.into()));
        let count = blocks.len();
        blocks.retain(|block| !block.batch.is_nan());
        blocks.sort_unstable_by(|a, b| a.batch.total_cmp(&b.batch));
        let pairs = blocks.iter().zip(&blocks[blocks.len() / 2..]).filter(|(a, b)| a.batch < b.batch);
        let slopes = pairs.map(|(a, b)| f64::from(b.change - a.change) / f64::from(b.batch - a.batch));
        let scaling = median(slopes.collect()).filter(|_| blocks.len() >= FEWEST_BLOCKS).and_then(|slope| {
            let rest = blocks.iter().map(|block| f64::from(block.change) - slope * f64::from(block.batch));
            let (intercept, left) = centre_and_spread(rest);
            let batch = centre_and_spread(blocks.iter().map(|block| block.batch.into()));
            (left < spread / 2.0 && batch.1 > 0.0).then(|| Scaling {
                slope,
                intercept,
                error: left / (blocks.len() as f64).sqrt(),
                batch,
            })
        });
        Some(Self { mean: (mean, spread / (count as f64).sqrt()), blocks: count, scaling })
    }

    /// The change that there would be with a batch of this size.
    fn at_batch(&self, batch: f64) -> Estimate {
        self.scaling.as_ref().map_or(self.mean, |line| {
            let reach = 1.5 * (batch - line.batch.0) / line.batch.1;
            (line.intercept + line.slope * batch, line.error * reach.hypot(1.0))
        })
    }
}

/// A phase that has run since the leak began.
struct Candidate<'a> {
    path: Option<&'a Arc<str>>,
    /// What it would have to keep each time that it runs.
    leak: f64,
    runs: u32,
    /// It changes memory by nearly the same amount in every step.
    regular: bool,
    per_step: Option<StepChange>,
    /// The same where there is no leak.
    baseline: Option<StepChange>,
}

/// The phase that keeps what leaks, if the evidence singles one out.
/// `peers` are steady ranks of the same job.
pub fn blame(phases: &PhaseHistory, peers: &[&PhaseHistory], leak: &Leak, is_heap: bool) -> Option<Arc<str>> {
    let (onset, rate) = (leak.climb.onset.at, leak.gained().as_f64() / leak.age);
    let began_clean = early_growth(phases).is_some_and(|early| early.abs() < rate / 5.0);
    let candidates: Vec<_> =
        phases.all().iter().filter_map(|phase| candidate(phase, peers, onset, rate, began_clean)).collect();
    let is_rare = |candidate: &Candidate| 2 * (candidate.runs as usize) < leak.climb.growth.stairs;
    let change = |candidate: &Candidate| {
        candidate
            .per_step
            .as_ref()
            .filter(|_| !is_rare(candidate))
            .map_or(f64::MIN, |per_step| per_step.mean.0)
    };
    let taker =
        (0..candidates.len()).max_by(|&a, &b| change(&candidates[a]).total_cmp(&change(&candidates[b])))?;
    // With no batch at all, the phase that takes most would still take its own leak.
    let no_batch = |leaking: usize| if leaking == taker { candidates[taker].leak } else { 0.0 };
    let less = |own: Estimate, other: Estimate| (own.0 - other.0, own.1.hypot(other.1));

    let beyond_baseline = |candidate: &Candidate, _| {
        Some(less(candidate.per_step.as_ref()?.mean, candidate.baseline.as_ref()?.mean))
    };
    let fixed_part =
        |candidate: &Candidate, leaking| Some(candidate.per_step.as_ref()?.at_batch(no_batch(leaking)));
    let fixed_beyond_baseline = |candidate: &Candidate, leaking| {
        Some(less(fixed_part(candidate, leaking)?, candidate.baseline.as_ref()?.at_batch(0.0)))
    };
    // An estimate errs the same way in every step, and with no one to compare with that stays in.
    let fixed_alone = |candidate: &Candidate, leaking| {
        let (kept, error) = fixed_part(candidate, leaking)?;
        let blocks = if phases.estimated { candidate.per_step.as_ref()?.blocks } else { 1 };
        Some((kept, error * (blocks as f64).sqrt()))
    };
    let leaking = best_fit(&candidates, beyond_baseline)
        .or_else(|| best_fit(&candidates, fixed_beyond_baseline))
        .or_else(|| best_fit(&candidates, fixed_alone))?;
    // A phase cannot have made more stairs than it has had runs.
    let possible = !is_rare(&candidates[leaking]);
    // A heap grows in whichever phase next needs room, and then does so by fits and starts.
    let credible = !is_heap || candidates[leaking].regular;
    candidates[leaking].path.filter(|_| possible && credible).cloned()
}

/// Bytes a second that all phases together kept in the job's early steps.
fn early_growth(phases: &PhaseHistory) -> Option<f64> {
    let blocks = &phases.all().iter().max_by_key(|phase| phase.runs)?.early;
    let steps = blocks.first()?.at..blocks.last()?.at;
    let all = phases.all().iter().flat_map(|phase| &phase.early).filter(|block| steps.contains(&block.at));
    Some(all.map(|block| f64::from(block.change)).sum::<f64>() / f64::from(steps.end - steps.start))
}

fn candidate<'a>(
    phase: &'a PhaseStats,
    peers: &[&PhaseHistory],
    onset: f64,
    rate: f64,
    began_clean: bool,
) -> Option<Candidate<'a>> {
    let is_since = |block: &StepBlock| f64::from(block.at) >= onset;
    let since: Vec<_> = phase.blocks.iter().copied().filter(is_since).collect();

    let (from, runs_before) = since.first().map_or((onset, 0), |block| (block.at.into(), block.runs_before));
    if phase.last_run <= from || (phase.runs as usize) < FEWEST_BLOCKS {
        return None;
    }
    let elsewhere = peers.iter().flat_map(|peer| peer.all()).filter(|other| other.path == phase.path);
    let elsewhere = elsewhere.flat_map(|other| other.blocks.iter().copied().filter(is_since));
    let leak = rate * (phase.last_run - from) / f64::from((phase.runs - runs_before).max(2) - 1);
    let per_step = StepChange::of(since);
    let spread = per_step
        .as_ref()
        .map(|per_step| per_step.mean.1 * ((per_step.blocks << phase.halvings) as f64).sqrt());
    Some(Candidate {
        path: phase.path.as_ref(),
        leak,
        regular: spread.is_some_and(|spread| spread < leak / 2.0),
        runs: phase.runs - runs_before,
        per_step,
        baseline: StepChange::of(elsewhere.collect())
            .or_else(|| StepChange::of(phase.early.clone()).filter(|_| began_clean)),
    })
}

/// The candidate whose leak explains what every phase keeps far better than any other's.
/// `kept` says what a phase keeps, supposing that the one with the given index is leaking.
fn best_fit(candidates: &[Candidate], kept: impl Fn(&Candidate, usize) -> Option<Estimate>) -> Option<usize> {
    let misfit = |index: usize, leaking: usize| {
        let leak = candidates[leaking].leak;
        let (expected, tolerance) =
            if index == leaking { (leak, LEAKING_TOLERANCE) } else { (0.0, OTHER_TOLERANCE) };
        kept(&candidates[index], leaking).map_or(0.0, |(kept, error)| {
            ((kept - expected) / error.hypot(tolerance * leak)).powi(2).min(UNEXPLAINED)
        })
    };
    let total = |leaking: usize| (0..candidates.len()).map(|index| misfit(index, leaking)).sum::<f64>();
    let mut totals: Vec<_> = (0..candidates.len()).map(|leaking| (total(leaking), leaking)).collect();
    totals.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let (&(best, leaking), &(second, _)) = (totals.first()?, totals.get(1)?);
    let measured = kept(&candidates[leaking], leaking).is_some();
    (measured && second - best >= LEAD && misfit(leaking, leaking) <= FITTING).then_some(leaking)
}
