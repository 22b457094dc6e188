//! What an allocator holds beyond its live tensors: cache and fragments.
//!
//! Between a step's peaks most of a healthy pool is idle, so it is judged at the peaks.

use super::hysteresis::{CLEAR_AFTER, Hysteresis};
use crate::model::{Bytes, Levels};
use crate::store::Series;

/// This share of the recent peak is at the peak.
const NEAR_PEAK: f64 = 0.95;
/// Samples at the peak that must be over the level in a row.
const STREAK: u32 = 3;
/// Less trapped memory than this share of the limit, or than this size, harms nothing.
const HARMLESS_SHARE: f64 = 0.01;
const HARMLESS_SIZE: Bytes = Bytes::mib(64);

/// The pool at one of its peaks.
#[derive(Clone, Copy, Debug)]
pub struct Idle {
    pub at: f64,
    /// Reserved, less allocated.
    pub cache: Option<Bytes>,
    /// The part of it that is in split blocks.
    pub trapped: Option<Bytes>,
    pub fragmentation: Option<f64>,
    /// That is JAX's measure rather than PyTorch's.
    pub by_largest_block: bool,
}

impl Idle {
    /// The level that applies to its measure of fragmentation.
    pub fn level(self, levels: &Levels) -> f64 {
        if self.by_largest_block { levels.fragmentation_jax } else { levels.fragmentation }
    }
}

#[derive(Debug, Default)]
pub struct CacheGauge {
    pub alert: Hysteresis,
    pub latest: Option<Idle>,
    /// The least cache at any peak.
    pub least: Option<Bytes>,
    streak: u32,
    over_since: Option<f64>,
}

impl CacheGauge {
    /// `in_phases` says that the job marks phases, whose lulls may be long.
    pub fn update(&mut self, series: &Series, at: f64, recent_peak: f64, in_phases: bool, levels: &Levels) {
        let reading = &series.reading;
        let Some(allocated) = reading.allocated else { return };
        let allocated = allocated.saturating_add(series.extras.set_aside.unwrap_or(Bytes(0)));
        let cache = reading.pool().map(|pool| pool.saturating_sub(allocated));
        let measure = series.fragmentation();
        let idle = Idle {
            at,
            cache,
            trapped: reading.inactive,
            fragmentation: measure.map(|measure| measure.value),
            by_largest_block: measure.is_some_and(|measure| measure.by_largest_block),
        };
        let (value, level) = against_level(idle, series, levels);
        let is_over = value > 0.0 && value >= level;
        self.over_since = is_over.then(|| self.over_since.unwrap_or(at));
        let lasting =
            !in_phases && self.over_since.is_some_and(|since| at - since >= CLEAR_AFTER.as_secs_f64());
        if lasting || allocated.as_f64() >= NEAR_PEAK * recent_peak {
            self.latest = Some(idle);
            self.least = self.least.or(cache).min(cache);
            self.streak = if is_over { self.streak + 1 } else { 0 };
            if self.streak >= STREAK {
                self.alert = Hysteresis::Up;
            }
        }
        if !is_over {
            self.alert.update(value, level, at);
        }
    }

    /// The latest peak and its fragmentation, while the alert is up.
    pub fn over_level(&self) -> Option<(Idle, f64)> {
        let idle = self.latest.filter(|_| self.alert.is_up())?;
        Some((idle, idle.fragmentation?))
    }

    /// The fragmentation at the latest peak, if it reaches the level. Unlike the alert, it needs no streak.
    pub fn at_level(&self, series: &Series, levels: &Levels) -> Option<f64> {
        let (value, level) = against_level(self.latest?, series, levels);
        (value > 0.0 && value >= level).then_some(value)
    }

    /// Judges the latest peak afresh, after the user moved the level.
    pub fn move_level(&mut self, series: &Series, levels: &Levels) {
        if let Some(idle) = self.latest {
            let (value, level) = against_level(idle, series, levels);
            self.alert = Hysteresis::at(value, level);
        }
    }
}

fn against_level(idle: Idle, series: &Series, levels: &Levels) -> (f64, f64) {
    let limit = series.latest.and_then(|latest| latest.limit);
    let harmless = limit.map_or(HARMLESS_SIZE.as_f64(), |limit| limit.as_f64() * HARMLESS_SHARE);
    let matters = idle.by_largest_block || idle.trapped.is_some_and(|bytes| bytes.as_f64() >= harmless);
    (idle.fragmentation.filter(|_| matters).unwrap_or(0.0), idle.level(levels))
}
