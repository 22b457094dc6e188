//! Everything that the threshold editor changes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Level, Origin};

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

/// `take` if the two compared values differ, else `keep`.
fn pick<T: Copy + PartialEq>(keep: T, compared: (T, T), take: T) -> T {
    if compared.0 == compared.1 { keep } else { take }
}

impl Levels {
    /// These levels, with those of `take` in each field where `a` and `b` differ.
    fn blend(self, (a, b): (Self, Self), take: Self) -> Self {
        let warn = pick(self.warn, (a.warn, b.warn), take.warn);
        let critical = pick(self.critical, (a.critical, b.critical), take.critical);
        // Half of each pair might be out of order, which neither whole pair is.
        let (warn, critical) =
            if warn.reaches(critical, None) { (take.warn, take.critical) } else { (warn, critical) };
        Self {
            warn,
            critical,
            time_to_oom: pick(self.time_to_oom, (a.time_to_oom, b.time_to_oom), take.time_to_oom),
            fragmentation: pick(self.fragmentation, (a.fragmentation, b.fragmentation), take.fragmentation),
            fragmentation_jax: pick(
                self.fragmentation_jax,
                (a.fragmentation_jax, b.fragmentation_jax),
                take.fragmentation_jax,
            ),
            silence: pick(self.silence, (a.silence, b.silence), take.silence),
        }
    }
}

/// The alert levels and the watchdog's settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Thresholds {
    /// The levels of every device that has none of its own.
    pub levels: Levels,
    /// Levels for single devices, by `HOST/RANK/DEVICE`, as in `node-a/3/cuda:3`. A bare
    /// `cuda:3` is for every device of that name that has no such entry.
    pub devices: BTreeMap<String, Levels>,
    /// Whether the watchdog cleans up by itself.
    pub auto_cleanup: bool,
    /// Over this the watchdog cleans up now and then. `None` is the warning level.
    pub cleanup_at: Option<Level>,
    /// Over this it cleans up at every check. `None` is the critical level.
    pub max_memory: Option<Level>,
}

impl Thresholds {
    /// These thresholds with only what changed from `before` to `after`, so that an edit leaves the
    /// rest of a config file or a recorder alone. A device follows the levels that it only inherited.
    pub(crate) fn with_changes(&self, before: &Self, after: &Self) -> Self {
        let levels = self.levels.blend((before.levels, after.levels), after.levels);
        let kept = self
            .devices
            .iter()
            .filter(|(key, _)| after.devices.contains_key(*key) || !before.devices.contains_key(*key));
        let mut devices: BTreeMap<_, _> =
            kept.map(|(key, &own)| (key.clone(), levels.blend((own, self.levels), own))).collect();
        for (key, &new) in after.devices.iter().filter(|(key, new)| before.devices.get(*key) != Some(new)) {
            let own = devices.entry(key.clone()).or_insert(levels);
            *own = own.blend((*before.devices.get(key).unwrap_or(&before.levels), new), new);
        }
        Self {
            levels,
            devices,
            auto_cleanup: pick(
                self.auto_cleanup,
                (before.auto_cleanup, after.auto_cleanup),
                after.auto_cleanup,
            ),
            cleanup_at: pick(self.cleanup_at, (before.cleanup_at, after.cleanup_at), after.cleanup_at),
            max_memory: pick(self.max_memory, (before.max_memory, after.max_memory), after.max_memory),
        }
    }

    /// The levels that were set for a series' device, in full or by its bare name.
    pub(crate) fn own(&self, origin: &Origin) -> Option<&Levels> {
        let devices = Some(&self.devices).filter(|devices| !devices.is_empty())?;
        let own = devices.get(&origin.threshold_key()).or_else(|| devices.get(&origin.device.label()));
        // JAX and TensorFlow call any card `gpu`, and so did the first release for their jobs.
        let is_gpu = matches!(origin.device.backend.as_str(), "cuda" | "rocm");
        own.or_else(|| devices.get(&format!("gpu:{}", origin.device.id)).filter(|_| is_gpu))
    }

    /// The levels that apply to a series. A size that was chosen for the devices would mean
    /// nothing to the host's limits beside them, so those keep the default share.
    pub(crate) fn of(&self, origin: &Origin) -> Cow<'_, Levels> {
        let own = self.own(origin);
        if own.is_some() || origin.device.memory.is_tracked() {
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
    fn an_edit_reaches_a_recorder_without_undoing_its_other_settings() {
        let recorder = Thresholds {
            auto_cleanup: true,
            levels: Levels { warn: Level::Percent(60.0), ..Levels::default() },
            ..Thresholds::default()
        };
        let before = Thresholds::default();
        assert_eq!(recorder.with_changes(&before, &before), recorder);
        let mut after = before.clone();
        after.levels.critical = Level::Percent(90.0);
        let edited = recorder.with_changes(&before, &after);
        assert_eq!(
            (edited.auto_cleanup, edited.levels.warn, edited.levels.critical),
            (true, Level::Percent(60.0), Level::Percent(90.0))
        );
    }

    #[test]
    fn a_bare_name_is_for_that_device_on_every_host_unless_one_has_its_own() {
        let mut thresholds = Thresholds::default();
        for (name, warn) in [("cuda:0", 10.0), ("node-01/8/cuda:0", 20.0)] {
            thresholds
                .devices
                .insert(name.into(), Levels { warn: Level::Percent(warn), ..Levels::default() });
        }
        let warn = |rank| thresholds.of(&crate::testing::origin(rank)).warn;
        assert_eq!([0, 16, 8, 1].map(warn), [10.0, 10.0, 20.0, 80.0].map(Level::Percent));
    }

    #[test]
    fn a_size_is_for_the_devices_and_a_share_for_the_host_too() {
        let mut thresholds = Thresholds::default();
        (thresholds.levels.warn, thresholds.levels.critical) =
            (Level::Size(Bytes::gib(70)), Level::Percent(90.0));
        let mut origin = (*crate::testing::origin(0)).clone();
        assert_eq!(*thresholds.of(&origin), thresholds.levels);
        origin.device.memory = crate::model::Memory::Host;
        assert_eq!(
            (thresholds.of(&origin).warn, thresholds.of(&origin).critical),
            (Level::Percent(80.0), Level::Percent(90.0))
        );
    }
}
