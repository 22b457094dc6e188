//! The series on screen: their order, how much each is at risk, and which the chart follows.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use super::World;
use super::filter::Filter;
use crate::model::{FindingKind, Health, Memory, Origin, SeriesId, SessionId, Severity};
use crate::session::Tracked;
use crate::store::Series;

/// Fullness is judged over this long, so that a saw-tooth does not shuffle the list.
const RECENT: Duration = Duration::from_mins(1);
/// Past this many series, ranking them waits for [`RERANK_EVERY`].
const FEW: usize = 64;
const RERANK_EVERY: Duration = Duration::from_secs(1);

/// The worst that is known about a series.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SeriesStatus {
    pub severity: Option<Severity>,
    /// The finding behind it, and that finding's place in their list.
    pub finding: Option<(FindingKind, usize)>,
    pub is_dead: bool,
    /// [`Series::recent_rise`], which a frame needs several times.
    pub rise: Option<f64>,
    /// Its greatest share of its limit lately, in percent.
    fullness: u32,
}

impl SeriesStatus {
    /// Greater is worse.
    pub fn danger(&self) -> impl Ord + use<> {
        (self.severity, Reverse(self.finding.map_or(usize::MAX, |(_, place)| place)), self.fullness)
    }
}

#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "separate facts, gathered in one pass")]
pub struct SeriesList {
    /// Cards by rank and index, then host memory, then the limits beside them.
    pub in_order: Vec<SeriesId>,
    pub by_danger: Vec<SeriesId>,
    pub has_many_hosts: bool,
    /// A filter or the choice of a session leaves some out.
    pub is_partial: bool,
    /// No series is fresh: this is a recording, not a run with stragglers.
    pub is_history: bool,
    /// Some series are hidden because they belong to other sessions.
    pub has_earlier_sessions: bool,
    /// The session that the user picked; `None` shows each device's latest.
    pub session: Option<SessionId>,
    /// The job of a sweep that the user opened.
    pub job: Option<String>,
    /// By series id.
    statuses: Vec<SeriesStatus>,
    chosen: Option<SeriesId>,
    automatic: Option<SeriesId>,
    /// When it was last ranked, and with how many series and findings.
    ranked: Option<(Duration, usize, usize)>,
}

impl SeriesList {
    /// The user's choice, else the series in most danger.
    pub fn focus(&self) -> Option<SeriesId> {
        self.chosen.or(self.automatic)
    }

    pub fn status(&self, series: SeriesId) -> SeriesStatus {
        self.statuses.get(series.0).copied().unwrap_or_default()
    }

    pub(super) fn choose(&mut self, series: Option<SeriesId>) {
        self.chosen = series;
    }

    /// Chooses a series even if it belongs to an earlier session.
    pub(super) fn reveal(&mut self, id: SeriesId, tracked: &Tracked) {
        let series = tracked.store.series(id);
        if !self.in_order.contains(&id) {
            self.pick_job(None);
            let is_past = tracked.store.is_past(series) || tracked.is_of_an_ended_run(&series.origin);
            self.pick_session(is_past.then(|| series.origin.session.clone()));
        }
        self.chosen = Some(id);
    }

    pub(super) fn pick_session(&mut self, session: Option<SessionId>) {
        self.session = session;
        self.outdate();
    }

    pub(super) fn pick_job(&mut self, job: Option<String>) {
        if self.job != job {
            (self.job, self.chosen, self.automatic) = (job, None, None);
            self.outdate();
        }
    }

    pub fn is_of_the_job(&self, origin: &Origin, tracked: &Tracked) -> bool {
        self.job.as_deref().is_none_or(|job| tracked.store.jobs.name_of(origin) == Some(job))
    }

    pub(super) fn outdate(&mut self) {
        self.ranked = None;
    }

    pub(super) fn is_outdated(&self) -> bool {
        self.ranked.is_none()
    }

    pub(super) fn refresh(&mut self, world: World, filter: &Filter) {
        let (store, findings) = (&world.tracked.store, world.tracked.analysis.findings());
        let counts = (store.all().len(), findings.len());
        let recent =
            |(when, series, findings)| (series, findings) == counts && world.now.steady < when + RERANK_EVERY;
        if counts.0 > FEW && self.ranked.is_some_and(recent) {
            return;
        }
        self.ranked = Some((world.now.steady, counts.0, counts.1));

        let mut shown: Vec<&Series> = match &self.session {
            Some(session) => store
                .all()
                .iter()
                .filter(|series| series.has_figures() && series.origin.session == *session)
                .collect(),
            None => {
                store.current().filter(|series| !world.tracked.is_of_an_ended_run(&series.origin)).collect()
            }
        };
        shown.retain(|series| self.is_of_the_job(&series.origin, world.tracked));
        self.has_many_hosts = shown.windows(2).any(|pair| pair[0].origin.host != pair[1].origin.host);
        self.is_history = shown.iter().all(|series| series.is_stale(world.now));
        self.is_partial = !filter.is_empty() || self.job.is_some() || self.session.is_some();
        self.has_earlier_sessions = self.job.is_none()
            && store.all().iter().filter(|series| series.has_figures()).count() > shown.len();
        shown.retain(|series| filter.admits(|| describe(series)));
        shown.sort_by_key(|&series| {
            let origin = &series.origin;
            (
                origin.device.memory.is_limit(),
                origin.device.is_host(),
                origin.identity.rank,
                &origin.host,
                origin.device.memory.pool(),
                origin.device.card(),
                origin.device.id,
            )
        });
        self.in_order = shown.iter().map(|series| series.id).collect();
        self.statuses = statuses(world.tracked, &shown);
        self.by_danger.clone_from(&self.in_order);
        self.by_danger.sort_by_key(|id| Reverse(self.statuses[id.0].danger()));
        self.chosen = self.chosen.filter(|chosen| self.in_order.contains(chosen));
        self.automatic = self.most_relevant(&shown, world.tracked);
    }

    /// A risk first; then an accelerator in use over the host, and a job's own figures over the
    /// machine's. The chart stays where it is unless another is clearly fuller.
    fn most_relevant(&self, shown: &[&Series], tracked: &Tracked) -> Option<SeriesId> {
        let own_session = tracked.summary.as_ref().map(|summary| summary.session_id.as_str());
        let weight = |series: &&&Series| {
            let (origin, mut status) = (&series.origin, self.status(series.id));
            status.fullness += if Some(series.id) == self.automatic { 10 } else { 0 };
            let risk = status.severity.map(|_| status.danger());
            let is_a_jobs = series.reading.allocated.is_some() && origin.session.name() != own_session;
            let is_in_use = origin.device.memory.is_tracked() && !series.is_idle();
            let kind = (
                is_in_use,
                is_in_use && !origin.device.is_host(),
                is_a_jobs,
                origin.device.memory == Memory::Host,
            );
            (series.latest.is_some(), risk, kind, status.fullness)
        };
        shown.iter().rev().max_by_key(weight).map(|series| series.id)
    }
}

fn describe(series: &Series) -> String {
    let (origin, device) = (&series.origin, &series.origin.device);
    format!(
        "rank {} {} {} {}",
        origin.identity.rank,
        origin.host,
        device.label(),
        device.name.as_deref().unwrap_or_default()
    )
}

fn statuses(tracked: &Tracked, shown: &[&Series]) -> Vec<SeriesStatus> {
    let mut worst = HashMap::new();
    for (place, finding) in tracked.analysis.findings().iter().enumerate().filter(|(_, finding)| {
        finding.severity > Severity::Info && !tracked.is_of_an_ended_run(&finding.origin)
    }) {
        worst.entry(finding.series).or_insert((finding.severity, finding.kind, place));
        // An OOM is charted on the memory that ran out. The process that died of it comes next.
        if let Some(victim) = tracked.store.find(&finding.origin) {
            worst.entry(victim).or_insert((finding.severity, finding.kind, place + 1));
        }
    }
    let mut statuses = vec![SeriesStatus::default(); tracked.store.all().len()];
    for series in shown {
        let found = worst.get(&series.id);
        let failing = (series.health == Health::Unhealthy).then_some(Severity::Warning);
        let fullness = series.latest.and_then(|latest| {
            let recent = series.history.columns(latest.time.minus(RECENT), latest.time, 1).pop()??;
            recent.pressing()?.high.share_of(latest.limit?)
        });
        statuses[series.id.0] = SeriesStatus {
            severity: found.map(|found| found.0).max(tracked.analysis.alert_state(series.id)).max(failing),
            finding: found.map(|found| (found.1, found.2)),
            is_dead: tracked.analysis.is_dead(series.id),
            rise: series.recent_rise(),
            fullness: fullness.map_or(0, |share| (share.min(100.0) * 100.0) as u32),
        };
    }
    statuses
}
