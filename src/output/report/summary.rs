//! What a report is made from, and the sentences at its top.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use jiff::tz::TimeZone;

use crate::analysis::{Analysis, Assessment};
use crate::model::text::{count, percent, rate, span};
use crate::model::{
    Finding, JobRow, Outlook, SessionStatus, Severity, SkippedLine, Thresholds, Timestamp, Verdict,
};
use crate::output::headline::Headline;
use crate::store::{Series, SessionLog, Store};

/// In a shorter run, a leak can pass for the start.
const LONG_ENOUGH: Duration = Duration::from_mins(1);
const DATE_AND_TIME: &str = "%Y-%m-%d %H:%M:%S";

/// What a report is made from.
pub struct Report<'a> {
    /// What the inputs are called.
    pub name: String,
    pub jobs: &'a [JobRow],
    /// Says which jobs are only in their table.
    pub left_out: Option<&'a str>,
    pub store: &'a Store,
    pub thresholds: &'a Thresholds,
    /// The worst first.
    pub findings: &'a [Finding],
    pub assessment: &'a Assessment<'a>,
    pub analysis: &'a Analysis,
    pub skipped_lines: u64,
    pub skipped: &'a [SkippedLine],
    pub warnings: Vec<String>,
    pub zone: TimeZone,
}

impl<'a> Report<'a> {
    /// In the order of their first events; those with none come last.
    pub(super) fn sessions(&self) -> Vec<&'a SessionLog> {
        let mut sessions: Vec<_> = self.store.sessions().iter().collect();
        sessions.sort_by_key(|session| session.span.map_or(Timestamp(i64::MAX), |(first, _)| first));
        sessions
    }

    /// Those with the worst findings first, then the fullest.
    pub(super) fn by_risk(&self) -> Vec<&'a Series> {
        let mut worst = HashMap::new();
        for (place, finding) in self.findings.iter().enumerate() {
            worst.entry(finding.series).or_insert(place);
        }
        // A run starts its host's series anew when its ranks take over from the launcher.
        let is_prelude = |series: &Series| {
            let is_over = series.origin.device.memory.is_limit() && self.store.is_replaced(series);
            self.store.is_launcher(series) || is_over && self.store.is_beside_ranks(series)
        };
        let listed = |series: &&Series| {
            worst.contains_key(&series.id) || !is_prelude(series) && !series.is_unsampled_host_memory()
        };
        let mut series: Vec<_> =
            self.store.all().iter().filter(listed).filter(|series| !series.is_only_a_failure()).collect();
        series.sort_by_cached_key(|series| {
            let fullness = series.peak_share().map(|share| (share * 1e6) as u64);
            let peak = series.totals.map(|totals| totals.peak);
            (
                worst.get(&series.id).copied().unwrap_or(usize::MAX),
                series.origin.device.memory.pool(),
                Reverse((fullness, peak)),
            )
        });
        series
    }

    /// What the rows of the table of peaks leave out.
    pub(super) fn remarks(&self) -> Vec<String> {
        let all = self.by_risk();
        let most_pinned = all.iter().max_by_key(|series| series.peaks.pinned);
        let set_aside = all.iter().find_map(|series| {
            let (subject, what) = (series.origin.subject(), series.origin.device.set_aside_for());
            Some(format!(
                "At the end, {subject} had {} set aside for {what}, which counts as taken",
                series.extras.set_aside?
            ))
        });
        let segments = all.iter().filter_map(|series| {
            let (it, device) = (series.snapshot.as_deref()?, series.origin.device.label());
            Some(format!(
                "At the end, {device} had {} allocated in {} of {} in all. Of the rest, {} is in split blocks and {} in \
                 empty segments; the largest free block is {}",
                it.allocated_bytes, count(it.segments, "segment"), it.reserved_bytes, it.split_bytes, it.releasable_bytes, it.largest_free_bytes
            ))
        });
        let no_limit = |series: &&&Series| {
            let is_card = series.origin.is_import() && !series.origin.device.is_host();
            is_card && series.latest.is_some_and(|latest| latest.limit.is_none())
        };
        let hint = all.iter().find(no_limit).map(|_| {
            "The file gives no size for the device: give it with --limit, such as --limit 80GiB".to_owned()
        });
        let pinned = most_pinned.and_then(|series| series.pinned_memory());
        set_aside.into_iter().chain(pinned).chain(segments.take(8)).chain(hint).collect()
    }

    /// The one sentence to read if nothing else is.
    pub(super) fn headline(&self) -> Headline {
        let (headline, verdict) = (Headline::of(self.assessment), self.assessment.verdict());
        if verdict == Verdict::Risk || self.assessment.logged_failure().is_some() {
            return headline;
        }
        let (title, peak) = (&headline.text, self.highest_peak());
        // The table of several jobs tells how each ended.
        let status = self.store.exit_status().filter(|status| *status != 0 && self.store.jobs.count() < 2);
        let failure =
            self.stop().map(str::to_owned).or(status.map(|status| format!("failed with status {status}")));
        if verdict == Verdict::Unknown {
            let failure = failure.map(|failure| format!(". The job {failure}"));
            let peak = peak.map(|peak| format!(". In what was seen, {peak}"));
            let text = format!("{title}{}{}", failure.unwrap_or_default(), peak.unwrap_or_default());
            return Headline { text, ..headline };
        }
        let unstopped = self.store.sessions().iter().filter(|session| {
            let is_import =
                || self.store.all().iter().any(|it| it.origin.is_import() && it.origin.session == session.id);
            session.events > 0
                && self.store.jobs.count() == 0
                && !session.stopped
                && session.status() != SessionStatus::Completed
                && !is_import()
        });
        let but = match (failure, unstopped.count()) {
            (Some(failure), _) => format!(", but the job {failure}"),
            (None, 0) => String::new(),
            (None, sessions) => {
                format!(", but there is no stop record for {}", count(sessions as u64, "session"))
            }
        };
        let open = self.open_question().map(|open| format!(". {open}")).unwrap_or_default();
        let severity = (!but.is_empty() || !open.is_empty()).then_some(Severity::Info);
        Headline::marked(severity, format!("{title}{but}: {}{open}", peak.unwrap_or_default()))
    }

    /// `rank 3 peaked at 61.2 GiB, 77 % of its limit`.
    fn highest_peak(&self) -> Option<String> {
        let measured = self.by_risk().into_iter().filter_map(|series| Some((series, series.totals?.peak)));
        let (series, peak) = measured.min_by_key(|(series, peak)| {
            (series.origin.device.memory.pool(), Reverse((series.peak_share().map(f64::to_bits), *peak)))
        })?;
        let share = series.peak_share().map_or("with no limit known".to_owned(), |share| {
            format!("{} of its limit", percent(Some(share)))
        });
        Some(format!("{} peaked at {peak}, {share}", series.origin.subject()))
    }

    /// What could not be seen, beyond what the headline and the warnings say.
    pub(super) fn also_unseen(&self) -> Vec<&str> {
        let in_headline = usize::from(
            self.assessment.verdict() == Verdict::Unknown && self.assessment.logged_failure().is_none(),
        );
        let rest = self.assessment.unseen.iter().skip(in_headline);
        let rest = rest.filter(|_| !self.by_risk().is_empty() || self.assessment.logged_failure().is_none());
        rest.filter(|line| !self.warnings.contains(line)).map(String::as_str).collect()
    }

    /// Why a leak may have gone unseen, if one may.
    fn open_question(&self) -> Option<String> {
        let devices = || self.store.current().filter(|series| series.origin.device.memory.is_tracked());
        if let Some((rise, series)) = self.analysis.fastest_rise(devices()) {
            let subject = series.origin.subject();
            return Some(format!("It takes a longer run to judge why {subject} rose by {}", rate(rise)));
        }
        (self.store.duration() < LONG_ENOUGH
            && devices().any(|series| self.analysis.outlook(series.id) == Outlook::Unknown))
        .then(|| "The run is too short to rule out a leak".to_owned())
    }

    /// How much there is: `8 ranks on 2 hosts`, `5,120 events`, and when.
    pub(super) fn scope(&self) -> Vec<String> {
        let listed = self.by_risk();
        let origins =
            listed.iter().map(|series| &series.origin).filter(|origin| origin.device.memory.is_tracked());
        let runs: BTreeSet<_> = origins.clone().map(|origin| self.store.run_name(origin)).collect();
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
        if self.store.jobs.count() > 1 {
            parts.clear();
        } else if runs.len() > 1 {
            parts.insert(0, count(runs.len() as u64, "run"));
        }
        if listed.is_empty() && self.store.all().iter().any(Series::is_only_a_failure) {
            return vec!["a job's log, with no memory figures".to_owned()];
        }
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
    pub(super) fn clock(&self, time: Timestamp) -> String {
        time.format(
            &self.zone,
            if self.store.duration().as_secs() > 20 * 3600 { DATE_AND_TIME } else { "%H:%M:%S" },
        )
    }
}

/// What a series is called in a title: `rank 3 · node-a · cuda:3`.
pub(super) fn title(series: &Series) -> String {
    let origin = &series.origin;
    let rank = (origin.identity.world_size > 1).then(|| format!("rank {}", origin.identity.rank));
    let host = Some(origin.host.clone()).filter(|host| host != "unknown");
    let parts =
        [rank, host, Some(origin.device.label()), origin.device.name.clone(), origin.device.own_name()];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}
