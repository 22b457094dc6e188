//! Summaries that a few wild values do not move.

/// The value at `share` of the way through `sorted`, which must not be empty.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

/// The middle value, or the lower of the two.
pub fn median(mut values: Vec<f64>) -> Option<f64> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// The mean and standard deviation of at least two values, with the outer sixths pulled in.
/// Wild values that recur are part of the mean, so what they would add counts as deviation.
pub fn centre_and_spread(values: impl Iterator<Item = f64>) -> (f64, f64) {
    /// Pulling in the ends of a normal sample narrows it by about this much.
    const NARROWING: f64 = 0.7;
    let mut values: Vec<f64> = values.collect();
    values.sort_unstable_by(f64::total_cmp);
    let (count, outer) = (values.len() as f64, values.len() / 6);
    let pulled_in =
        || values.iter().map(|value| value.max(values[outer]).min(values[values.len() - 1 - outer]));
    let mean = pulled_in().sum::<f64>() / count;
    let variance = pulled_in().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    let inner = &values[outer.min(1)..values.len() - outer.min(1)];
    let pull = inner.iter().sum::<f64>() / inner.len() as f64 - mean;
    (mean + pull, (variance.sqrt() / NARROWING).hypot(pull * count.sqrt()))
}
