//! Finds a stretch over which a floor climbed evenly, and says when its peaks will reach a limit.

use super::clock::duration;
use super::floor::Low;
use super::statistics::quantile;
use crate::model::Forecast;

/// A climb is cut into at most this many stairs.
const MOST_STAIRS: usize = 32;
/// Fewer stairs than this come about by chance, and in every warm-up.
const FEW_STAIRS: usize = 7;
pub const MANY_STAIRS: usize = 11;
/// The newest part of a stretch is left out, since it may be a tooth that has yet to fall.
const UNSETTLED: f64 = 1.0 / 8.0;
/// No stair may be more than this share of the whole rise.
const TALLEST_STAIR: f64 = 0.4;
/// The last stair must lie within this share of the stretch from its end.
const LONGEST_PAUSE: f64 = 0.3;
/// How far a floor of few and of many stairs may stray from a line, as a share of its rise.
const STRAY: [f64; 2] = [0.10, 0.14];
/// A climb whose second half is slower than this share of its first is levelling off.
const LEVELLING: f64 = 0.7;
/// Each stretch that is tried is this share of the previous one.
const NEXT_STRETCH: f64 = 0.85;

/// A least, likely and greatest value.
pub type Range = [f64; 3];

/// An even climb of the floor, up to the present.
#[derive(Clone, Copy, Debug)]
pub struct FittedGrowth {
    pub first: Low,
    pub last: Low,
    /// Bytes a second.
    pub rates: Range,
    /// How far the peaks stand above the floor.
    pub teeth: Range,
    pub stairs: usize,
    /// Its pace in the second half over that in the first.
    pub persistence: f64,
    pub tallest_stair: f64,
    /// The most that one stair rose beyond the pace of the others, as a buffer made once does.
    pub jump: f64,
    /// Memory never fell meanwhile, so it could be one long allocation.
    pub smooth: bool,
}

impl FittedGrowth {
    /// The even climbs of `shortest` seconds or more that end about now, the longest first.
    pub fn all(lows: &[Low], now: f64, shortest: f64) -> impl Iterator<Item = Self> {
        let mut longest = f64::INFINITY;
        (0..lows.len().saturating_sub(FEW_STAIRS))
            .take_while(move |&start| now - lows[start].at >= shortest)
            .filter(move |&start| {
                let due = now - lows[start].at <= longest;
                if due {
                    longest = (now - lows[start].at) * NEXT_STRETCH;
                }
                due
            })
            .filter_map(move |start| Self::fit(&lows[start..], now))
    }

    pub fn rate(&self) -> f64 {
        self.rates[1]
    }

    pub fn mean_stair(&self) -> f64 {
        (self.last.level - self.first.level) / self.stairs as f64
    }

    /// Where the floor is at `at` if it kept climbing.
    pub fn floor_at(&self, at: f64) -> f64 {
        self.last.level + self.rate() * (at - self.last.at)
    }

    /// Whether a value at `at` lies too far under the climb for the climb to have gone on:
    /// by more than some stairs and a share of the whole rise.
    pub fn is_undercut(&self, at: f64, level: f64, (stairs, share): (f64, f64)) -> bool {
        self.floor_at(at) - level > stairs * self.tallest_stair + share * (self.last.level - self.first.level)
    }

    /// When the peaks above `floor` reach `limit`. `seconds` is how long the climb has been seen.
    pub fn forecast(&self, floor: f64, limit: f64, seconds: f64) -> Forecast {
        let until =
            |tooth: usize, rate: usize| (limit - floor - self.teeth[tooth]).max(0.0) / self.rates[rate];
        let likely = until(1, 1);
        // The further ahead it looks, the more can change.
        let doubt = 1.1 + 0.1 * (likely / seconds).min(4.0);
        Forecast {
            likely: duration(likely),
            earliest: duration(until(2, 2) / doubt),
            latest: duration(until(0, 0) * doubt),
        }
    }

    fn fit(lows: &[Low], now: f64) -> Option<Self> {
        let settled = now - (now - lows[0].at) * UNSETTLED;
        let (settled, fresh) = lows.split_at(lows.partition_point(|low| low.at <= settled));
        if settled.len() <= FEW_STAIRS {
            return None;
        }
        let mut corners = [lows[0]; MOST_STAIRS + 1];
        let stairs = find_stairs(settled, &mut corners);
        let corners = &corners[..=stairs];
        if stairs < FEW_STAIRS || now - corners[stairs].at > LONGEST_PAUSE * (now - corners[0].at) {
            return None;
        }
        // A loaded machine stretches steps, so a climb may be even by step and not by time.
        let paces = [evenness(corners, |low| low.at), evenness(corners, |low| low.steps.into())];
        let persistence = paces.into_iter().flatten().reduce(f64::max).filter(|&pace| pace >= LEVELLING)?;
        let half = stairs.div_ceil(2);
        let slopes = corners.iter().zip(&corners[half..]).map(|(a, b)| (b.level - a.level) / (b.at - a.at));
        let rises =
            || corners.windows(2).map(|pair| (pair[1].level - pair[0].level, f64::from(pair[1].tooth)));
        let rates = spread(slopes, [0.0, 0.5, 1.0]);
        let beyond_pace = |pair: &[Low]| pair[1].level - pair[0].level - rates[0] * (pair[1].at - pair[0].at);
        let growth = Self {
            first: corners[0],
            last: corners[stairs],
            rates,
            jump: corners.windows(2).map(beyond_pace).fold(0.0, f64::max),
            // It takes one of the taller teeth to hit the limit, but the tallest may be a one-off.
            teeth: spread(rises().map(|(_, tooth)| tooth), [0.3, 0.88, 1.0]),
            stairs,
            persistence,
            tallest_stair: rises().map(|(rise, _)| rise).fold(0.0, f64::max),
            smooth: 2 * rises().filter(|(rise, tooth)| *tooth > rise / 4.0).count() < stairs,
        };
        let goes_on = fresh.iter().all(|low| !growth.is_undercut(low.at, low.level, (1.5, 0.04)));
        let is_one_jump = growth.tallest_stair > TALLEST_STAIR * (growth.last.level - growth.first.level);
        (goes_on && !is_one_jump).then_some(growth)
    }
}

/// Fills `corners`, after the first, with the lows that are clearly later and higher than the one
/// before, and counts them.
fn find_stairs(lows: &[Low], corners: &mut [Low]) -> usize {
    let (first, last) = (lows[0], lows[lows.len() - 1]);
    let (width, height) =
        ((last.at - first.at) / MOST_STAIRS as f64, (last.level - first.level) / MOST_STAIRS as f64);
    let (mut stairs, mut tooth) = (0, 0.0);
    for low in &lows[1..] {
        tooth = low.tooth.max(tooth);
        let previous = corners[stairs];
        if low.at - previous.at > width && low.level - previous.level > height && stairs < MOST_STAIRS {
            stairs += 1;
            corners[stairs] = Low { tooth: std::mem::take(&mut tooth), ..*low };
        }
    }
    stairs
}

/// The second half's pace over the first's, if the corners lie on a line.
fn evenness(corners: &[Low], progress: impl Fn(&Low) -> f64) -> Option<f64> {
    let (first, last) = (&corners[0], &corners[corners.len() - 1]);
    let (length, rise) = (progress(last) - progress(first), last.level - first.level);
    let share = |low: &Low| ((progress(low) - progress(first)) / length, (low.level - first.level) / rise);
    let stray = STRAY[usize::from(corners.len() > MANY_STAIRS)];
    let (way, risen) = share(&corners[corners.len() / 2]);
    let is_even = length > 0.0 && corners.iter().map(share).all(|(way, risen)| (way - risen).abs() <= stray);
    is_even.then(|| (1.0 - risen) * way / (risen * (1.0 - way)))
}

fn spread(values: impl Iterator<Item = f64>, shares: Range) -> Range {
    let mut sorted = [0.0; MOST_STAIRS];
    let count = sorted.iter_mut().zip(values).map(|(slot, value)| *slot = value).count();
    sorted[..count].sort_unstable_by(f64::total_cmp);
    shares.map(|share| quantile(&sorted[..count], share))
}
