//! Which sizes a chart spans: up to the limit, or closely around memory that grows slowly.

use super::stacks::Stack;
use crate::model::Bytes;

/// Data that stays under this share of the limit is drawn on a scale of its own.
const FAR_BELOW: f64 = 0.15;
/// Growth that takes this much of the height is plain to see.
const PLAIN: f64 = 0.2;

/// From 0 to the limit, or to twice the data where that is far below it.
pub fn whole(stacks: &[Option<Stack>], limit: Option<f64>) -> (f64, f64) {
    let high = stacks.iter().flatten().map(|stack| stack.reserved).fold(1.0, f64::max);
    match limit {
        Some(limit) if high >= limit * FAR_BELOW => (0.0, limit.max(high)),
        Some(_) => (0.0, (high * 1.5).log2().ceil().exp2()),
        None => above(high),
    }
}

/// From 0 to a little over `high`. Steps of a quarter octave keep it still while the data creeps.
pub fn above(high: f64) -> (f64, f64) {
    (0.0, (((high.max(1.0) * 1.1).log2() * 4.0).ceil() / 4.0).exp2())
}

/// Closely around all of the data.
pub fn fitted(stacks: &[Option<Stack>]) -> Option<(f64, f64)> {
    let all = || stacks.iter().flatten();
    Some(around(
        all().map(|stack| stack.low).reduce(f64::min)?,
        all().map(|stack| stack.reserved).reduce(f64::max)?,
    ))
}

/// A range in which the rise of the lows is plain to see, unless it is in `whole` already. It
/// leaves out start-up, and if it must what is reserved, and then the peaks. `ahead` is room for a forecast.
pub fn around_growth(stacks: &[Option<Stack>], whole: (f64, f64), ahead: f64) -> Option<(f64, f64)> {
    let all: Vec<_> = stacks.iter().flatten().collect();
    let part = all.len() / 5;
    let floor = |from_end: usize| {
        all[all.len() - from_end * part..][..part].iter().map(|stack| stack.low).reduce(f64::min)
    };
    let (before, rise) = (floor(4)?, floor(1)? - floor(4)?);
    let began = all.iter().rposition(|stack| stack.low < before - rise).map_or(0, |before| before + 1);
    let since = all.get(began..).filter(|_| rise >= Bytes::mib(1).as_f64())?;
    let bottom = since.iter().map(|stack| stack.low).reduce(f64::min)?;
    let top = |figure: fn(&Stack) -> f64| since.iter().map(|stack| figure(stack)).fold(bottom, f64::max);
    let grown = top(|stack| stack.low) - bottom;
    let shows = |top: &f64| grown >= (top - bottom) * PLAIN;
    let top = [top(|stack| stack.reserved), top(|stack| stack.peak)].into_iter().find(shows);
    (grown < whole.1 * PLAIN).then(|| around(bottom, top.unwrap_or(bottom + 2.0 * grown) + ahead))
}

/// With a margin, on round sizes, so that it changes seldom.
fn around(low: f64, high: f64) -> (f64, f64) {
    let margin = ((high - low) / 12.0).max(high / 20_000.0).max(1.0);
    let unit = unit_for(high).0;
    let step = round_step((high - low + 2.0 * margin) / 6.0 / unit) * unit;
    ((((low - margin) / step).floor() * step).max(0.0), ((high + margin) / step).ceil() * step)
}

/// The unit that sizes up to `top` are given in.
pub fn unit_for(top: f64) -> (f64, &'static str) {
    let power = (((top * 1.024).max(1.0).log2() / 10.0) as usize).min(5);
    (1024_f64.powi(power as i32), ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power])
}

/// The first of 1, 2, 5, 10, 20 … that is at least `least`.
pub fn round_step(least: f64) -> f64 {
    let decade = 10_f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|multiple| multiple * decade)
        .find(|step| *step >= least)
        .unwrap_or(10.0 * decade)
}
