//! Tables of the config file that name no device, which are most likely mistyped.

use super::Tracked;
use crate::model::text::did_you_mean;

impl Tracked {
    /// A warning for each. One config may serve many hosts and recordings, so a well-formed key
    /// counts only where it names a card that this machine lacks.
    pub(super) fn unused_levels(&self) -> Vec<String> {
        if self.thresholds.devices.is_empty() || !self.is_settled() || self.store.all().is_empty() {
            return Vec::new();
        }
        let origins = || self.store.all().iter().map(|series| &series.origin);
        let names: Vec<_> =
            origins().flat_map(|origin| [origin.threshold_key(), origin.device.label()]).collect();
        let is_unused = |key: &&String| {
            let kind = |name: &str| name.rsplit_once(':').map(|(kind, _)| kind.to_owned());
            // A run has series only for the cards that it uses.
            let is_whole_machine = self.wants_every_card
                && origins().any(|origin| origin.run.is_none() && !origin.device.is_host());
            let lacks_card = || {
                is_whole_machine && kind(key).is_some() && names.iter().any(|name| kind(name) == kind(key))
            };
            !names.contains(key) && (!is_well_formed(key) || lacks_card())
        };
        let warning = |key: &String| {
            let near = did_you_mean(key, names.iter().map(String::as_str));
            let hint = near.map_or_else(
                || format!("one of them is `{}`", names[1]),
                |near| format!("did you mean `{near}`?"),
            );
            format!("the config's levels for `{key}` are not used, since no device has that name; {hint}")
        };
        self.thresholds.devices.keys().filter(is_unused).map(warning).collect()
    }
}

/// `DEVICE` or `HOST/RANK/DEVICE`, with a device as `Device::label` writes it.
fn is_well_formed(key: &str) -> bool {
    const KINDS: [&str; 8] = ["cuda", "rocm", "xpu", "tpu", "mps", "mig", "gpu", "device"];
    let is_number = |text: &str| text.parse::<f32>().is_ok();
    let label = match key.split('/').collect::<Vec<_>>()[..] {
        [label] => label,
        [_, rank, label] if is_number(rank) => label,
        _ => return false,
    };
    match label.split_once([':', ' ']) {
        _ if matches!(label, "cpu" | "host" | "shm" | "address space") => true,
        Some((kind, number)) => (kind == "pid" || KINDS.contains(&kind)) && is_number(number),
        None => false,
    }
}
