//! One measurement of one memory, and what follows from it.

use serde::{Deserialize, Serialize};

use super::Bytes;

/// The counters of a telemetry record. `None` is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reading {
    /// Bytes in live tensors.
    pub allocated: Option<Bytes>,
    /// Bytes that the framework's allocator holds, its cache included.
    pub reserved: Option<Bytes>,
    /// Bytes in blocks that the allocator cannot reuse yet.
    pub active: Option<Bytes>,
    /// Free bytes trapped in split blocks.
    pub inactive: Option<Bytes>,
    /// The device's own figure for memory in use.
    pub used: Option<Bytes>,
    /// The device's own figure for free memory.
    pub free: Option<Bytes>,
    /// The device's capacity, or the limit that stands for it.
    pub total: Option<Bytes>,
}

impl Reading {
    /// The figure that predicts failure: allocated where an allocator reports it, else used.
    #[must_use]
    pub fn pressing(&self) -> Option<Bytes> {
        self.allocated.or(self.used)
    }

    /// Reserved, unless it is below allocated, which JAX on GPUs writes for "unknown".
    pub(crate) fn pool(&self) -> Option<Bytes> {
        self.reserved.filter(|&reserved| self.allocated.is_none_or(|allocated| reserved >= allocated))
    }

    /// How far [`Self::pressing`] can grow, given the allocator's own `cap` if it has one.
    pub(crate) fn limit(&self, cap: Option<Bytes>) -> Option<Bytes> {
        let held = if self.allocated.is_some() { self.pool() } else { self.used };
        let reach = held.zip(self.free).map(|(held, free)| held.saturating_add(free));
        [reach, self.total, cap].into_iter().flatten().filter(|limit| limit.0 > 0).min()
    }
}

/// What a source knows beyond the record's counters. Stored under `metadata.stormlog_tui`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extras {
    /// The allocator's own limit, such as JAX's pool or PyTorch's memory fraction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cap: Option<Bytes>,
    /// The most that was allocated since the previous sample, where the allocator tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval_peak: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_free: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_allocation: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocations: Option<u64>,
    /// Cache flushes forced by a failed device allocation, since the job began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u64>,
    /// The share of time that the device computed, from 0 to 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy_percent: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub celsius: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watts: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watts_limit: Option<u32>,
    /// The counters are estimates or bounds, and are shown with `≈`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub approximate: bool,
}

/// A fixed scale of how full a memory is. It colours bars and raises nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Pressure {
    Low,
    Moderate,
    High,
    Critical,
}

impl Pressure {
    /// The pressure at a share of the limit, where 1 is full.
    pub fn at(share: f64) -> Self {
        match share {
            _ if share > 0.9 => Self::Critical,
            _ if share > 0.75 => Self::High,
            _ if share > 0.5 => Self::Moderate,
            _ => Self::Low,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Moderate => "moderate",
            Self::High => "high",
            Self::Critical => "critical",
        }
    }
}

/// Whether a collector delivers: all its counters, some, or none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    #[default]
    Healthy,
    Degraded,
    Unhealthy,
}

impl Health {
    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Degraded => "degraded",
            Self::Unhealthy => "unhealthy",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_what_can_be_reached() {
        let gib = |count| Some(Bytes::gib(count));
        let card = Reading { used: gib(50), free: gib(29), total: gib(80), ..Reading::default() };
        assert_eq!(card.limit(None), gib(79), "the driver's share is not free");
        let job = Reading { allocated: gib(30), reserved: gib(40), ..card };
        assert_eq!(job.limit(None), gib(69), "neighbours lower it");
        assert_eq!(job.limit(gib(60)), gib(60), "so does the allocator's cap");
        let jax = Reading { reserved: gib(0), ..job };
        assert_eq!((jax.pool(), jax.limit(None)), (None, gib(80)));
        assert_eq!(Reading { allocated: gib(1), ..Reading::default() }.limit(None), None);
    }
}
