//! The summary and findings of a recording. The text and the page are made of the same parts.

mod chart;
mod json;
mod page;
mod tables;
mod text;

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use jiff::tz::TimeZone;

use crate::analysis::Analyst;
use crate::model::text::{count, percent, rate, span};
use crate::model::{Finding, Outlook, Pool, SessionStatus, Severity, SkippedLine, Thresholds, Timestamp};
use crate::store::{Series, SessionLog, Store};

/// In a shorter run, a leak can pass for the start.
const LONG_ENOUGH: Duration = Duration::from_mins(1);
const DATE_AND_TIME: &str = "%Y-%m-%d %H:%M:%S";

/// What a report is made from.
pub struct Report<'a> {
    /// What the inputs are called.
    pub name: String,
    pub store: &'a Store,
    pub thresholds: &'a Thresholds,
    /// The worst first.
    pub findings: &'a [Finding],
    pub analyst: &'a Analyst,
    pub skipped_lines: u64,
    pub skipped: &'a [SkippedLine],
    pub warnings: Vec<String>,
    /// How the job ended, where its recorder has said so.
    pub exit_status: Option<i64>,
    pub zone: TimeZone,
}

impl<'a> Report<'a> {
    /// In the order of their first events; those with none come last.
    fn sessions(&self) -> Vec<&'a SessionLog> {
        let mut sessions: Vec<_> = self.store.sessions().iter().collect();
        sessions.sort_by_key(|session| session.span.map_or(Timestamp(i64::MAX), |(first, _)| first));
        sessions
    }

    /// Those with the worst findings first, then the fullest.
    fn by_danger(&self) -> Vec<&'a Series> {
        let mut worst = HashMap::new();
        for (place, finding) in self.findings.iter().enumerate() {
            worst.entry(finding.series).or_insert(place);
        }
        let mut series: Vec<_> = self.store.all().iter().collect();
        series.sort_by_cached_key(|series| {
            let fullness = series.peak_share().map(|share| (share * 1e6) as u64);
            let peak = series.totals.map(|totals| totals.peak);
            (
                worst.get(&series.id).copied().unwrap_or(usize::MAX),
                series.origin.device.pool,
                Reverse((fullness, peak)),
            )
        });
        series
    }

    /// The phases of the series that has one to blame, or else of the one in most danger.
    fn telling_phases(&self, most: usize) -> Option<tables::Table> {
        let blamed =
            self.findings.iter().filter(|finding| finding.bytes_per_s.is_some() && finding.phase.is_some());
        let mut candidates = blamed.map(|finding| self.store.series(finding.series)).chain(self.by_danger());
        candidates.find_map(|series| self.phase_table(series, most))
    }

    /// The one sentence to read if nothing else is, and how grave it is.
    fn headline(&self) -> (Option<Severity>, String) {
        if let Some(worst) = self.findings.first().filter(|worst| worst.severity > Severity::Info) {
            return (Some(worst.severity), worst.message.clone());
        }
        let measured = self.store.all().iter().filter_map(|series| Some((series, series.totals?.peak)));
        let fullest = measured.min_by_key(|(series, peak)| {
            (series.origin.device.pool, Reverse((series.peak_share().map(f64::to_bits), *peak)))
        });
        let unstopped = self.store.sessions().iter().filter(|session| {
            session.events > 0 && !session.stopped && session.status() != SessionStatus::Completed
        });
        let doubt = match (self.exit_status.filter(|status| *status != 0), unstopped.count()) {
            (Some(status), _) => Some(format!("the job failed with status {status}")),
            (None, 0) => None,
            (None, sessions) => {
                Some(format!("there is no stop record for {}", count(sessions as u64, "session")))
            }
        };
        let but = doubt.as_ref().map(|doubt| format!(", but {doubt}")).unwrap_or_default();
        let Some((series, peak)) = fullest else {
            let and = doubt.map(|doubt| format!(", and {doubt}")).unwrap_or_default();
            return (Some(Severity::Info), format!("The recording holds no measured memory{and}"));
        };
        let share = series.peak_share().map_or("with no limit known".to_owned(), |share| {
            format!("{} of its limit", percent(Some(share)))
        });
        let subject = series.origin.subject();
        let open = self.open_question();
        let and = open.as_ref().map(|open| format!(". {open}")).unwrap_or_default();
        (
            doubt.or(open).map(|_| Severity::Info),
            format!("No memory risk found{but}: {subject} peaked at {peak}, {share}{and}"),
        )
    }

    /// Why a leak may have gone unseen, if one may.
    fn open_question(&self) -> Option<String> {
        let devices = || self.store.current().filter(|series| series.origin.device.pool == Pool::Device);
        if let Some((rise, series)) = self.analyst.fastest_rise(devices()) {
            let subject = series.origin.subject();
            return Some(format!("It takes a longer run to judge why {subject} rose by {}", rate(rise)));
        }
        (self.store.duration() < LONG_ENOUGH
            && devices().any(|series| self.analyst.outlook(series.id) == Outlook::Unknown))
        .then(|| "The run is too short to rule out a leak".to_owned())
    }

    /// How much there is: `8 ranks on 2 hosts`, `5,120 events`, and when.
    fn scope(&self) -> Vec<String> {
        let origins = self
            .store
            .all()
            .iter()
            .map(|series| &series.origin)
            .filter(|origin| origin.device.pool == Pool::Device);
        let devices: BTreeSet<_> =
            origins.clone().map(|origin| (&origin.host, origin.identity.rank, origin.device.id)).collect();
        let hosts: BTreeSet<_> = devices.iter().map(|(host, ..)| host.as_str()).collect();
        let ranks: BTreeSet<_> = devices.iter().map(|(_, rank, _)| rank).collect();
        let what = if ranks.len() > 1 {
            count(ranks.len() as u64, "rank")
        } else {
            count(devices.len() as u64, "device")
        };
        let mut parts = match Vec::from_iter(hosts)[..] {
            [] => Vec::new(),
            ["unknown"] => vec![what],
            [host] => vec![format!("{what} on {host}")],
            ref several => vec![format!("{what} on {}", count(several.len() as u64, "host"))],
        };
        parts.push(count(self.store.events(), "event"));
        if let Some((first, _)) = self.store.span() {
            parts.push(format!(
                "{} from {}",
                span(self.store.duration()),
                first.format(&self.zone, &format!("{DATE_AND_TIME} %Z"))
            ));
        }
        parts
    }

    /// With the date only where the recording is long enough to need it.
    fn clock(&self, time: Timestamp) -> String {
        time.format(
            &self.zone,
            if self.store.duration().as_secs() > 20 * 3600 { DATE_AND_TIME } else { "%H:%M:%S" },
        )
    }
}

/// What a series is called in a title: `rank 3 · node-a · cuda:3`.
fn title(series: &Series) -> String {
    let origin = &series.origin;
    let rank = (origin.identity.world_size > 1).then(|| format!("rank {}", origin.identity.rank));
    let host = Some(origin.host.clone()).filter(|host| host != "unknown");
    let parts = [rank, host, Some(origin.device.label()), origin.device.name.clone()];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}
