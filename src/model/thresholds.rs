//! Everything that the threshold editor changes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Level, Origin, Pool};

/// When alerts are raised for a device.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Levels {
    /// The first sample over this raises a warning.
    pub warn: Level,
    /// The first sample over this raises a critical alert.
    pub critical: Level,
    /// A forecast nearer than this raises an alert. Zero turns it off.
    pub time_to_oom: Duration,
    /// PyTorch's fragmentation, from 0 to 1, over which a warning is raised.
    pub fragmentation: f64,
    /// The same for JAX, which measures it differently.
    pub fragmentation_jax: f64,
    /// How long a series may send nothing before a warning. Zero turns it off.
    pub silence: Duration,
}

impl Default for Levels {
    fn default() -> Self {
        Self {
            warn: Level::Percent(80.0),
            critical: Level::Percent(95.0),
            time_to_oom: Duration::from_mins(10),
            fragmentation: 0.3,
            fragmentation_jax: 0.5,
            silence: Duration::from_mins(1),
        }
    }
}

/// The alert levels and the watchdog's settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Thresholds {
    /// The levels of every device that has none of its own.
    pub levels: Levels,
    /// Levels for single devices, by `HOST/RANK/DEVICE`, as in `node-a/3/cuda:3`.
    pub devices: BTreeMap<String, Levels>,
    /// Whether the watchdog cleans up by itself.
    pub auto_cleanup: bool,
    /// Over this the watchdog cleans up now and then. `None` is the warning level.
    pub cleanup_at: Option<Level>,
    /// Over this it cleans up at every check. `None` is the critical level.
    pub max_memory: Option<Level>,
}

impl Thresholds {
    /// The levels that apply to a series. A size that was chosen for the devices would mean
    /// nothing to the host's limits beside them, so those keep the default share.
    pub(crate) fn of(&self, origin: &Origin) -> Cow<'_, Levels> {
        let own = (!self.devices.is_empty()).then(|| self.devices.get(&origin.threshold_key())).flatten();
        if own.is_some() || origin.device.pool == Pool::Device {
            return Cow::Borrowed(own.unwrap_or(&self.levels));
        }
        let share = |level, default| if matches!(level, Level::Size(_)) { default } else { level };
        let (all, default) = (self.levels, Levels::default());
        Cow::Owned(Levels {
            warn: share(all.warn, default.warn),
            critical: share(all.critical, default.critical),
            ..all
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Bytes;

    #[test]
    fn a_size_is_for_the_devices_and_a_share_for_the_host_too() {
        let mut thresholds = Thresholds::default();
        (thresholds.levels.warn, thresholds.levels.critical) =
            (Level::Size(Bytes::gib(70)), Level::Percent(90.0));
        let mut origin = (*crate::testing::origin(0)).clone();
        assert_eq!(*thresholds.of(&origin), thresholds.levels);
        origin.device.pool = Pool::Host;
        assert_eq!(
            (thresholds.of(&origin).warn, thresholds.of(&origin).critical),
            (Level::Percent(80.0), Level::Percent(90.0))
        );
    }
}
