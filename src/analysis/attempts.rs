//! Which start of a restarted job each of its ranks' series belongs to.

use std::collections::HashMap;

use crate::model::SeriesId;
use crate::store::Series;

/// How often its job was restarted before each series. `job` holds the series of one job, in the
/// order of rank, device and time.
///
/// Hosts' clocks disagree, so a rank that was there every time goes by its own count. One that missed
/// an attempt goes by the times of such a rank, on its own host if there is one.
pub fn number(job: &[&Series]) -> Vec<(SeriesId, usize)> {
    let place = |series: &Series| (series.origin.identity.rank, series.origin.device.id);
    let ranks = || job.chunk_by(|a, b| place(a) == place(b));
    let Some(fullest) = ranks().max_by_key(|starts| starts.len()) else { return Vec::new() };
    let complete = ranks().filter(|starts| starts.len() == fullest.len());
    let by_host: HashMap<_, _> = complete.map(|starts| (&starts[0].origin.host, starts)).collect();
    let mut numbers = Vec::with_capacity(job.len());
    for starts in ranks() {
        let (attempts, mut earliest) = (by_host.get(&starts[0].origin.host).unwrap_or(&fullest), 0);
        for (index, series) in starts.iter().enumerate() {
            let latest = attempts.len() - (starts.len() - index);
            let attempt = nearest(attempts, series).clamp(earliest, latest);
            numbers.push((series.id, attempt));
            earliest = attempt + 1;
        }
    }
    numbers
}

/// The attempt during which `series` began, or else the one that is nearest to that moment.
fn nearest(attempts: &[&Series], series: &Series) -> usize {
    let began = series.first_event;
    let next = attempts.partition_point(|attempt| attempt.first_event <= began);
    let Some(previous) = next.checked_sub(1) else { return next };
    let is_nearer =
        |next: &&Series| next.first_event.since(began) < began.since(attempts[previous].last_event);
    if attempts.get(next).is_some_and(is_nearer) { next } else { previous }
}
