//! Growth that censuses have shown, and whether it is a leak.

use std::sync::Arc;
use std::time::Duration;

use super::censuses::Censuses;
use crate::model::{Bytes, CapReason, Census, HolderGrowth, HolderKind, SeriesId};

/// A container with no cap in sight may still be a cache that fills, so it has to grow this long.
const HOST_SECONDS: f64 = 20.0;
const DEVICE_SECONDS: f64 = 12.0;
/// With less time left than this, a leak is critical, and there is none to wait and see.
pub const IMMINENT: Duration = Duration::from_mins(2);

#[derive(Clone, Debug)]
pub struct HeldGrowth {
    /// That of the process that grows fastest.
    pub census: Arc<Census>,
    pub growth: HolderGrowth,
    /// How many processes of the series grow, and how fast together.
    pub processes: usize,
    pub rate: f64,
    /// A later census has shown no growth.
    pub has_stopped: bool,
    pub room: Option<Room>,
    pub class: GrowthClass,
}

/// What is left of the memory that will run out first.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub series: SeriesId,
    pub free: Bytes,
    /// What all that grows in it takes each second, and will take until its caps.
    pub rate: f64,
    pub to_caps: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrowthClass {
    TooEarly,
    /// It will stop at a size that fits.
    Capped,
    /// It has another cause than a leak, but its end is not known.
    Explained,
    Leak,
}

impl HeldGrowth {
    /// The growth that goes on, or else the last that there was. It is not classified yet.
    pub fn of(censuses: &Censuses) -> Option<Self> {
        let grown = censuses.processes.iter().filter_map(|process| {
            let census = process.grew.as_ref()?;
            Some((census, census.growth.as_ref()?, (!process.has_stopped, !census.has_ended)))
        });
        let (census, growth, state) =
            grown.clone().max_by(|a, b| a.2.cmp(&b.2).then(a.1.bytes_per_s.total_cmp(&b.1.bytes_per_s)))?;
        // Workers that have ended may have run one after another.
        let alike = grown.filter(|other| other.2 == state && (state.1 || other.0.pid == census.pid));
        Some(Self {
            census: Arc::clone(census),
            growth: growth.clone(),
            processes: alike.clone().count(),
            rate: alike.map(|other| other.1.bytes_per_s).sum(),
            has_stopped: !state.0,
            room: None,
            class: GrowthClass::TooEarly,
        })
    }

    pub fn goes_on(&self) -> bool {
        !self.has_stopped && !self.census.has_ended
    }

    /// What its processes have yet to take, if the cap has a size.
    pub fn to_cap(&self) -> Option<Bytes> {
        Some(Bytes(self.growth.cap.as_ref()?.bytes_left?.0.saturating_mul(self.processes as u64)))
    }

    pub fn time_left(&self) -> Option<Duration> {
        let room = self.room?;
        Duration::try_from_secs_f64(room.free.as_f64() / room.rate.max(self.rate)).ok()
    }

    pub fn is_leak(&self) -> bool {
        self.class == GrowthClass::Leak && !self.has_stopped
    }

    pub fn classify(&mut self, is_host: bool) {
        let growth = &self.growth;
        let is_imminent = self.time_left().is_some_and(|left| left < IMMINENT);
        let is_never_meant =
            matches!(growth.kind, HolderKind::Graph | HolderKind::Hooks | HolderKind::Figures);
        let has_lasted = growth.seconds >= if is_host { HOST_SECONDS } else { DEVICE_SECONDS };
        let fits = self.to_cap().map(|left| self.room.is_none_or(|room| left.max(room.to_caps) < room.free));
        self.class = match (fits, growth.cap.as_ref().map(|cap| cap.why)) {
            (Some(true), _) => GrowthClass::Capped,
            _ if matches!(growth.kind, HolderKind::Holes | HolderKind::Preallocated) => {
                GrowthClass::Explained
            }
            (_, Some(CapReason::Loading)) => GrowthClass::Explained,
            (_, Some(CapReason::Emptied)) if !(is_imminent || is_never_meant && has_lasted) => {
                GrowthClass::Explained
            }
            _ if is_imminent || is_never_meant || has_lasted => GrowthClass::Leak,
            _ => GrowthClass::TooEarly,
        };
    }
}
