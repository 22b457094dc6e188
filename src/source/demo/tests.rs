//! The demo's script tells the story that it is meant to.

use super::*;
use crate::analysis::Analysis;
use crate::model::{Bytes, FindingKind, SeriesId, Severity, Thresholds};
use crate::store::Store;
use crate::testing::{at, now_at};

#[test]
fn it_opens_on_a_leak_runs_out_of_memory_within_ten_seconds_and_ends() {
    let (mut job, mut store, mut analysis) =
        (Job::began_at(at(0.0)), Store::new(Bytes::mib(8)), Analysis::default());
    let mut play_until = |tick: u32| {
        let (now, thresholds) = (now_at((INTERVAL * tick).as_secs_f64()), Thresholds::default());
        while job.ticks <= tick && !job.has_ended() {
            for event in job.tick() {
                let recorded = store.record(&event, now, true).unwrap();
                analysis.observe(&event, recorded, &store, &thresholds, &mut Vec::new());
            }
        }
        analysis.review(&store, &thresholds, now, &mut Vec::new());
        (analysis.findings().to_vec(), analysis.alert_state(SeriesId(3)), job.has_ended())
    };

    let (findings, alert, _) = play_until(HISTORY);
    let leaks: Vec<_> = findings.iter().filter(|finding| finding.kind == FindingKind::Leak).collect();
    let phases: Vec<_> =
        leaks.iter().map(|leak| (leak.origin.identity.rank, leak.phase.as_deref())).collect();
    assert_eq!(phases, [(3, Some("train / log_metrics")), (6, Some("train / data"))]);
    assert_eq!((&findings[0], alert), (leaks[0], Some(Severity::Critical)));
    assert!(leaks[0].seconds_to_limit.unwrap() < 30.0);

    let (findings, _, ended) = play_until(HISTORY + 20);
    assert_eq!((findings[0].kind, findings[0].origin.identity.rank, ended), (FindingKind::Oom, 3, false));

    let (findings, _, ended) = play_until(2 * HISTORY);
    assert!(
        ended
            && findings
                .iter()
                .all(|finding| ![FindingKind::Died, FindingKind::Silent].contains(&finding.kind))
    );
}
