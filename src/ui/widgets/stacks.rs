//! A series' history as a chart's columns: a low, a peak and what is reserved above them.

use crate::app::TimeRange;
use crate::model::Timestamp;
use crate::store::{Column, Series};

/// One column of an area chart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stack {
    pub low: f64,
    pub peak: f64,
    /// At least the peak.
    pub reserved: f64,
}

/// The history of a window, a column to a cell.
pub struct Slots {
    /// The times at the plot's two edges.
    pub from: Timestamp,
    pub to: Timestamp,
    pub columns: Vec<Option<Column>>,
}

impl Slots {
    /// The window takes the first `used` of so many `cells`.
    pub fn new(series: &Series, window: TimeRange, used: u16, cells: u16) -> Self {
        let used = i64::from(used.max(1));
        // A scrolling window moves by whole cells, so that old data does not shimmer.
        let cell = (window.span().as_nanos() as i64 / used).saturating_add(1);
        let end = if window.is_whole {
            window.to.0
        } else {
            (window.to.0.div_euclid(cell) + 1).saturating_mul(cell).saturating_sub(1)
        };
        let from = Timestamp(end.saturating_sub(cell.saturating_mul(used)) + 1);
        // Zoomed in, the data reaches the edges only with the samples beyond them.
        let beyond = (2 * series.interval().as_nanos() / cell as u128 + 1).min(used as u128) as i64;
        let lead = if window.is_whole { 0 } else { beyond };
        let trail = if window.at_end { 0 } else { lead };
        let first = Timestamp(from.0.saturating_sub(lead.saturating_mul(cell)));
        let last = Timestamp(end.saturating_add(trail.saturating_mul(cell)));
        let columns = Column::filled(series.history.columns(first, last, (lead + used + trail) as usize));
        let to = Timestamp(from.0.saturating_add(cell.saturating_mul(cells.into())));
        Self { from, to, columns: columns[lead as usize..(lead + used) as usize].to_vec() }
    }

    pub fn memory(&self) -> Vec<Option<Stack>> {
        self.stacks(|column| {
            let extent = column.pressing()?;
            let reserved = column.reserved().map_or(extent.high, |reserved| reserved.high);
            Some(Stack { low: extent.low.as_f64(), peak: extent.high.as_f64(), reserved: reserved.as_f64() })
        })
    }

    pub fn utilisation(&self) -> Vec<Option<Stack>> {
        self.stacks(|column| {
            column.busy_percent.map(|(low, high)| Stack { low: low.into(), peak: high.into(), reserved: 0.0 })
        })
    }

    /// Which of so many cells a time falls in.
    pub fn cell_of(&self, time: Timestamp, cells: u16) -> Option<u16> {
        let share = time.since(self.from).div_duration_f64(self.to.since(self.from));
        (self.from..=self.to)
            .contains(&time)
            .then(|| ((share * f64::from(cells)) as u16).min(cells.saturating_sub(1)))
    }

    fn stacks(&self, stack: impl Fn(&Column) -> Option<Stack>) -> Vec<Option<Stack>> {
        let mut stacks: Vec<_> = self.columns.iter().map(|column| stack(column.as_ref()?)).collect();
        let radius = (stacks.len() / 20).max(3);
        for stretch in stacks.split_mut(Option::is_none) {
            let figure = |figure: fn(&Stack) -> f64| stretch.iter().flatten().map(figure).collect::<Vec<_>>();
            let lows = envelope(&figure(|stack| stack.low), radius, f64::min, f64::max);
            let peaks = envelope(&figure(|stack| stack.peak), radius, f64::max, f64::min);
            for ((stack, low), peak) in stretch.iter_mut().flatten().zip(lows).zip(peaks) {
                *stack = Stack { low, peak, reserved: stack.reserved.max(peak) };
            }
        }
        stacks
    }
}

/// Joins the peaks, or the lows, of teeth that are too close to tell apart: a morphological
/// closing or opening. Away from the ends it leaves slopes and steps as they are, and no extreme is lost.
fn envelope(
    values: &[f64],
    radius: usize,
    outer: fn(f64, f64) -> f64,
    inner: fn(f64, f64) -> f64,
) -> Vec<f64> {
    let sweep = |values: &[f64], pick: fn(f64, f64) -> f64| -> Vec<f64> {
        let near = |index: usize| &values[index.saturating_sub(radius)..values.len().min(index + radius + 1)];
        (0..values.len()).filter_map(|index| near(index).iter().copied().reduce(pick)).collect()
    };
    sweep(&sweep(values, outer), inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn teeth_become_a_band_and_slopes_steps_and_spikes_stay() {
        let peaks = |values: &[f64]| envelope(values, 1, f64::max, f64::min);
        let lows = |values: &[f64]| envelope(values, 1, f64::min, f64::max);
        assert_eq!(peaks(&[1.0, 9.0, 1.0, 5.0, 9.0, 1.0]), [9.0; 6]);
        assert_eq!(lows(&[1.0, 9.0, 5.0, 1.0, 9.0, 1.0]), [1.0; 6]);
        for same in [[1.0, 1.0, 3.0, 5.0, 5.0], [1.0, 1.0, 7.0, 7.0, 7.0]] {
            assert_eq!([peaks(&same), lows(&same)], [same, same]);
        }
        assert_eq!(peaks(&[1.0, 1.0, 8.0, 1.0, 1.0]), [1.0, 1.0, 8.0, 1.0, 1.0]);
    }
}
