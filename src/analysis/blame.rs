//! Names the phase whose growth is kept.
//!
//! Most of what a phase takes, a later one gives back, so its change alone says nothing. What is
//! given back is the same on a steady peer, or it scales with the batch. With that taken off, one
//! phase should be left with just the leak and the others with nothing.

use std::sync::Arc;

use super::leak::Leak;
use super::phases::{Block, Ledger, Phase};
use super::statistics::{centre_and_spread, median};

const FEWEST_BLOCKS: usize = 4;
/// How far off the guilty phase and any other may be, as a share of the leak for each step.
const GUILTY_TOLERANCE: f64 = 0.12;
const INNOCENT_TOLERANCE: f64 = 0.015;
/// In squared standard errors: the most that one phase counts against a suspect, the most that
/// the suspect itself may be off, and the lead that it needs over every other.
const UNEXPLAINED: f64 = 16.0;
const FITTING: f64 = 6.0;
const LEAD: f64 = 9.0;

/// A value and its standard error.
type Estimate = (f64, f64);

/// How much one phase changes memory in a step.
struct Habit {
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

impl Habit {
    fn of(mut blocks: Vec<Block>) -> Option<Self> {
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
struct Suspect<'a> {
    path: Option<&'a Arc<str>>,
    /// What it would have to keep each time that it runs.
    leak: f64,
    runs: u32,
    /// It changes memory by nearly the same amount in every step.
    regular: bool,
    habit: Option<Habit>,
    /// Its habit where there is no leak.
    innocent: Option<Habit>,
}

/// The phase that keeps what leaks, if the evidence singles one out.
/// `peers` are steady ranks of the same job.
pub fn blame(ledger: &Ledger, peers: &[&Ledger], leak: &Leak, is_heap: bool) -> Option<Arc<str>> {
    let (onset, rate) = (leak.climb.onset.at, leak.gained().as_f64() / leak.age);
    let began_clean = early_growth(ledger).is_some_and(|early| early.abs() < rate / 5.0);
    let suspects: Vec<_> =
        ledger.phases().iter().filter_map(|phase| suspect(phase, peers, onset, rate, began_clean)).collect();
    let is_rare = |suspect: &Suspect| 2 * (suspect.runs as usize) < leak.climb.growth.stairs;
    let change = |suspect: &Suspect| {
        suspect.habit.as_ref().filter(|_| !is_rare(suspect)).map_or(f64::MIN, |habit| habit.mean.0)
    };
    let taker = (0..suspects.len()).max_by(|&a, &b| change(&suspects[a]).total_cmp(&change(&suspects[b])))?;
    // With no batch at all, the phase that takes most would still take its own leak.
    let no_batch = |guilty: usize| if guilty == taker { suspects[taker].leak } else { 0.0 };
    let less = |own: Estimate, other: Estimate| (own.0 - other.0, own.1.hypot(other.1));

    let beyond_innocent =
        |suspect: &Suspect, _| Some(less(suspect.habit.as_ref()?.mean, suspect.innocent.as_ref()?.mean));
    let fixed_part = |suspect: &Suspect, guilty| Some(suspect.habit.as_ref()?.at_batch(no_batch(guilty)));
    let fixed_beyond_innocent = |suspect: &Suspect, guilty| {
        Some(less(fixed_part(suspect, guilty)?, suspect.innocent.as_ref()?.at_batch(0.0)))
    };
    // An estimate errs the same way in every step, and with no one to compare with that stays in.
    let fixed_alone = |suspect: &Suspect, guilty| {
        let (kept, error) = fixed_part(suspect, guilty)?;
        let blocks = if ledger.estimated { suspect.habit.as_ref()?.blocks } else { 1 };
        Some((kept, error * (blocks as f64).sqrt()))
    };
    let guilty = verdict(&suspects, beyond_innocent)
        .or_else(|| verdict(&suspects, fixed_beyond_innocent))
        .or_else(|| verdict(&suspects, fixed_alone))?;
    // A phase cannot have made more stairs than it has had runs.
    let possible = !is_rare(&suspects[guilty]);
    // A heap grows in whichever phase next needs room, and then does so by fits and starts.
    let credible = !is_heap || suspects[guilty].regular;
    suspects[guilty].path.filter(|_| possible && credible).cloned()
}

/// Bytes a second that all phases together kept in the job's early steps.
fn early_growth(ledger: &Ledger) -> Option<f64> {
    let blocks = &ledger.phases().iter().max_by_key(|phase| phase.runs)?.early;
    let steps = blocks.first()?.at..blocks.last()?.at;
    let all = ledger.phases().iter().flat_map(|phase| &phase.early).filter(|block| steps.contains(&block.at));
    Some(all.map(|block| f64::from(block.change)).sum::<f64>() / f64::from(steps.end - steps.start))
}

fn suspect<'a>(
    phase: &'a Phase,
    peers: &[&Ledger],
    onset: f64,
    rate: f64,
    began_clean: bool,
) -> Option<Suspect<'a>> {
    let is_since = |block: &Block| f64::from(block.at) >= onset;
    let since: Vec<_> = phase.blocks.iter().copied().filter(is_since).collect();

    let (from, runs_before) = since.first().map_or((onset, 0), |block| (block.at.into(), block.runs_before));
    if phase.last_run <= from || (phase.runs as usize) < FEWEST_BLOCKS {
        return None;
    }
    let elsewhere = peers.iter().flat_map(|peer| peer.phases()).filter(|other| other.path == phase.path);
    let elsewhere = elsewhere.flat_map(|other| other.blocks.iter().copied().filter(is_since));
    let leak = rate * (phase.last_run - from) / f64::from((phase.runs - runs_before).max(2) - 1);
    let habit = Habit::of(since);
    let spread = habit.as_ref().map(|habit| habit.mean.1 * ((habit.blocks << phase.halvings) as f64).sqrt());
    Some(Suspect {
        path: phase.path.as_ref(),
        leak,
        regular: spread.is_some_and(|spread| spread < leak / 2.0),
        runs: phase.runs - runs_before,
        habit,
        innocent: Habit::of(elsewhere.collect())
            .or_else(|| Habit::of(phase.early.clone()).filter(|_| began_clean)),
    })
}

/// The suspect whose guilt explains what every phase keeps far better than any other's.
/// `kept` says what a phase keeps, supposing that the one with the given index is guilty.
fn verdict(suspects: &[Suspect], kept: impl Fn(&Suspect, usize) -> Option<Estimate>) -> Option<usize> {
    let misfit = |index: usize, guilty: usize| {
        let leak = suspects[guilty].leak;
        let (expected, tolerance) =
            if index == guilty { (leak, GUILTY_TOLERANCE) } else { (0.0, INNOCENT_TOLERANCE) };
        kept(&suspects[index], guilty).map_or(0.0, |(kept, error)| {
            ((kept - expected) / error.hypot(tolerance * leak)).powi(2).min(UNEXPLAINED)
        })
    };
    let total = |guilty: usize| (0..suspects.len()).map(|index| misfit(index, guilty)).sum::<f64>();
    let mut totals: Vec<_> = (0..suspects.len()).map(|guilty| (total(guilty), guilty)).collect();
    totals.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let (&(best, guilty), &(second, _)) = (totals.first()?, totals.get(1)?);
    let measured = kept(&suspects[guilty], guilty).is_some();
    (measured && second - best >= LEAD && misfit(guilty, guilty) <= FITTING).then_some(guilty)
}
