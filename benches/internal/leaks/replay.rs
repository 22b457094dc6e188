//! Feeds a run to the analysis, and notes what it said and when.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use stormlog_tui::internals::{
    Analysis, Bytes, Event, FindingKind, Now, Outlook, Store, Thresholds, Timestamp,
};

use super::slope::Slope;

/// What was said about one rank at one moment.
#[derive(Clone, Default, Serialize)]
pub struct Said {
    leak: bool,
    phase: Option<String>,

    /// Earliest, likely and latest.
    forecast: Option<[f64; 3]>,
    slope_forecast: Option<f64>,
}

#[derive(Default, Serialize)]
pub struct Rank {
    /// When a leak was first reported, and when first since the true leak began.
    first_flagged: Option<f64>,
    found: Option<f64>,

    /// The baseline's greatest weight: at any moment, and up to a third of the way to the OOM.
    slope_weight: f64,
    early_slope_weight: f64,
    halfway: Said,
    last: Said,
    called_dead: bool,
}

/// By rank. `leak` is when the true leak began, and when it ran out of memory.
pub fn replay(events: &[(f64, Event)], leak: Option<(f64, f64)>) -> BTreeMap<u32, Rank> {
    let (mut store, mut analysis, thresholds) =
        (Store::new(Bytes::mib(1)), Analysis::default(), Thresholds::default());
    let (mut ranks, mut slopes) = (BTreeMap::<u32, Rank>::new(), Vec::<Slope>::new());
    let way = |at: f64| leak.map_or(-1.0, |(onset, oom)| (at - onset) / (oom - onset));
    // The product reviews every second. Only leaks that take long to fill a card are looked at less often.
    let pause = leak.map_or(1.0, |(_, oom)| (oom / 1000.0).max(1.0));
    let mut due = 0.0;
    for (index, (at, event)) in events.iter().enumerate() {
        let now = Now { wall: Timestamp(i64::MAX), steady: Duration::from_secs_f64(*at) };
        let recorded = store.record(event, now, true).unwrap();
        analysis.observe(event, recorded, &store, &thresholds, &mut Vec::new());
        slopes.resize_with(store.all().len(), Slope::default);
        if let Some((point, value)) = recorded.point.and_then(|point| Some((point, point.pressing()?))) {
            slopes[recorded.series.0].add(*at, value.0 as f64, point.limit.map(|limit| limit.0 as f64));
        }
        if *at < due && index + 1 < events.len() {
            continue;
        }
        due = at + pause;
        analysis.review(&store, &thresholds, now, &mut Vec::new());
        for (series, slope) in store.all().iter().zip(&slopes) {
            let rank = ranks.entry(series.origin.identity.rank).or_default();
            let mut said = Said { slope_forecast: slope.seconds_to_limit(), ..Said::default() };
            for finding in analysis.findings().iter().filter(|finding| finding.series == series.id) {
                match finding.kind {
                    FindingKind::Leak => {
                        said.leak = true;
                        said.phase.clone_from(&finding.phase);
                    }
                    FindingKind::Died => rank.called_dead = true,
                    _ => {}
                }
            }
            if let Outlook::Growing { forecast: Some(range), .. } = analysis.outlook(series.id) {
                said.forecast =
                    Some([range.earliest, range.likely, range.latest].map(|time| time.as_secs_f64()));
            }
            rank.note(said, slope.weight(), *at, way(*at));
        }
    }
    ranks
}

impl Rank {
    /// `way` is 0 when the leak begins and 1 at the OOM.
    fn note(&mut self, said: Said, slope_weight: f64, at: f64, way: f64) {
        self.first_flagged = self.first_flagged.or(said.leak.then_some(at));
        self.found = self.found.or((said.leak && way >= 0.0).then_some(at));

        self.slope_weight = self.slope_weight.max(slope_weight);
        if (0.0..=1.0 / 3.0).contains(&way) {
            self.early_slope_weight = self.early_slope_weight.max(slope_weight);
        }
        if (0.0..=0.5).contains(&way) {
            self.halfway = said.clone();
        }
        self.last = said;
    }
}
