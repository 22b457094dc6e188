//! Adding up what the processes of a job say of one cleanup.

use std::collections::BTreeMap;

use crate::format::probe::{Cleaned, Counters};
use crate::model::CleanupOutcome;

/// One process's result, with the labels of its devices and a prefix such as `rank 3 `.
type Answer<'a> = (Option<&'a BTreeMap<String, String>>, &'a str, &'a Cleaned);

pub fn outcome<'a>(answers: impl IntoIterator<Item = Answer<'a>>, errors: Vec<String>) -> CleanupOutcome {
    let mut outcome = CleanupOutcome { reached: 0, freed: Vec::new(), errors };
    let mut host = None;
    for (labels, prefix, cleaned) in answers {
        if let Some(what) = &cleaned.waits_for {
            outcome.errors.push(format!("{prefix}waiting for {what}"));
            continue;
        }
        outcome.reached += 1;
        for (key, bytes) in freed_on_devices(cleaned) {
            let own_name = || key.split_once(':').map_or(key, |(_, name)| name);
            let label = labels.and_then(|labels| labels.get(key)).map_or_else(own_name, String::as_str);
            outcome.freed.push((format!("{prefix}{label}"), bytes));
        }
        outcome.errors.extend(cleaned.errors.iter().map(|error| format!("{prefix}{error}")));
        host = [host, cleaned.host].into_iter().flatten().reduce(i64::saturating_add);
    }
    // The host's figure drifts by a few pages, which is not what a cleanup did.
    outcome.freed.extend(host.map(|bytes| ("host".to_owned(), if bytes < 1 << 20 { 0 } else { bytes })));
    outcome
}

/// What went back to the driver; or, from a pool that never shrinks, what is no longer allocated.
fn freed_on_devices(cleaned: &Cleaned) -> impl Iterator<Item = (&str, i64)> {
    cleaned.before.iter().filter_map(|before| {
        let after = cleaned.after.iter().find(|after| after.key == before.key)?;
        let held = |counters: &Counters| {
            let pool = counters.reserved.filter(|_| before.key.starts_with("torch:"));
            pool.or(counters.allocated).map(|bytes| bytes.0 as i64)
        };
        Some((before.key.as_str(), held(before)? - held(after)?))
    })
}
