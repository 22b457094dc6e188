//! How fast one process's memory has been changing lately.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::model::Bytes;

const POINTS: usize = 30;
const FEWEST_POINTS: usize = 4;
/// Points come no closer than this, so that the window spans a minute or so.
const SPACING: Duration = Duration::from_millis(1500);

#[derive(Debug, Default)]
pub struct Growth {
    points: VecDeque<(Instant, Bytes)>,
    on_device: bool,
}

impl Growth {
    /// Adds a figure of device memory, or of host memory. Changing between them starts anew.
    pub fn note(&mut self, tick: Instant, size: Bytes, on_device: bool) {
        if std::mem::replace(&mut self.on_device, on_device) != on_device {
            self.points.clear();
        }
        if self.points.back().is_none_or(|(last, _)| tick.duration_since(*last) >= SPACING) {
            self.points.drain(..self.points.len().saturating_sub(POINTS - 1));
            self.points.push_back((tick, size));
        }
    }

    /// The least-squares slope in bytes a second; 0 if it does not stand out from the swings.
    pub fn rate(&self) -> Option<f64> {
        let (start, _) = *self.points.front().filter(|_| self.points.len() >= FEWEST_POINTS)?;
        let count = self.points.len() as f64;
        let points =
            || self.points.iter().map(|(at, size)| (at.duration_since(start).as_secs_f64(), size.as_f64()));
        let (mean_x, mean_y) =
            points().fold((0.0, 0.0), |sum, (x, y)| (sum.0 + x / count, sum.1 + y / count));
        let centred = || points().map(|(x, y)| (x - mean_x, y - mean_y));
        let spread: f64 = centred().map(|(x, _)| x * x).sum();
        let slope = centred().map(|(x, y)| x * y).sum::<f64>() / spread;
        let residue: f64 = centred().map(|(x, y)| (y - slope * x).powi(2)).sum();
        let error = (residue / (count - 2.0) / spread).sqrt();
        Some(if slope.abs() > (3.0 * error).max(1.0) { slope } else { 0.0 })
    }
}
