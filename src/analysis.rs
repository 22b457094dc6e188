//! Conclusions from the store: alerts, leaks, forecasts and findings. No clock and no I/O.
//!
//! Each event moves a small state for its series (`state`, `update`). A review compares the series, and
//! writes the findings from that state alone.

pub mod advice;
mod alert;
mod assessment;
mod attempts;
pub mod batch;
mod blame;
mod cache;
mod censuses;
mod climb;
mod clock;
mod collector;
mod deaths;
mod dips;
mod findings;
mod floor;
mod growth;
mod held_growth;
mod held_search;
mod host_growth;
mod hysteresis;
mod leak;
mod leak_search;
pub mod oom;
mod pauses;
mod peaks;
mod peers;
mod phases;
mod pressure;
mod reasons;
mod run_state;
mod run_summary;
mod stalls;
mod state;
mod statistics;
mod step_curve;
mod steps;
mod sweep;
mod trend;
mod unseen;
mod update;

use std::collections::{HashMap, HashSet};

pub use alert::{Alerts, about as alert_about};
pub use assessment::Assessment;
pub use censuses::ListedCensus;
pub use findings::MOST_OF_A_KIND;
pub use pressure::would_fire;
pub use sweep::job_rows;

use self::findings::rule::{Purpose, RuleInput};
use self::host_growth::Grower;
use self::leak::Leak;
use self::peers::Peers;
use self::phases::MAX_PHASES;
use self::run_state::RunState;
use self::state::SeriesState;
use self::unseen::Unseen;
use crate::model::{
    Bytes, Event, Finding, FindingKind, Forecast, Memory, NamedHolder, Now, Outlook, PhaseFigures, SeriesId,
    SessionId, Severity, Thresholds, is_step, step_part,
};
use crate::store::{Recorded, Series, Store};

/// Follows a store event by event.
#[derive(Debug, Default)]
pub struct Analysis {
    /// By series.
    states: Vec<SeriesState>,
    peers: Peers,
    /// The series of each process, which share its steps, and each process by session and rank.
    processes: Vec<Vec<SeriesId>>,
    process_places: HashMap<(SessionId, u32), usize>,
    /// Those that the states' levels come from.
    thresholds: Thresholds,
    findings: Vec<Finding>,
    /// In order, so that those of one kind are together.
    unseen: Vec<(Unseen, SeriesId)>,
    changed_since_review: bool,
    /// Whether every series comes from a recording. A run's always does.
    reads_recordings: bool,
}

impl Analysis {
    pub fn new(reads_recordings: bool) -> Self {
        Self { reads_recordings, ..Self::default() }
    }

    /// Takes in an event that the store has just recorded, and adds any changes of alert state.
    pub fn observe(
        &mut self,
        event: &Event,
        recorded: Recorded,
        store: &Store,
        thresholds: &Thresholds,
        alerts: &mut Alerts,
    ) {
        self.changed_since_review = true;
        if recorded.point.is_some() || recorded.series.0 >= self.states.len() {
            self.catch_up(store, thresholds, alerts);
        }
        let (series, state) = (store.series(recorded.series), &mut self.states[recorded.series.0]);
        if let Some(point) = recorded.point {
            state.measure(event, point, series, alerts);
        } else if let Some(seconds) = state.note(event, series, store, alerts) {
            for id in self.processes[state.process].iter().filter(|&&id| id != recorded.series) {
                self.states[id.0].add_step(seconds);
            }
        }
    }

    /// Makes the next review look at everything again.
    pub fn outdate(&mut self) {
        self.changed_since_review = true;
    }

    /// Renews the findings, and adds the alerts that time alone raises. Says whether anything
    /// changed. It is called about once a second, and when loading ends.
    pub fn review(&mut self, store: &Store, thresholds: &Thresholds, now: Now, alerts: &mut Alerts) -> bool {
        self.catch_up(store, thresholds, alerts);
        for (series, state) in store.all().iter().zip(&mut self.states) {
            let activity = state.activity.take(series, &state.levels, store, now);
            self.changed_since_review |= std::mem::replace(&mut state.activity, activity) != activity;
        }
        if !std::mem::take(&mut self.changed_since_review) {
            return false;
        }
        let run_states: Vec<_> = self.states.iter().map(|state| state.run_state).collect();
        self.peers.regroup(store);
        self.judge_run_states(store, now);
        self.judge_leaks(store);
        stalls::judge(store, &mut self.states, alerts);
        self.peers.compare_peaks(&self.states);
        for (series, run_state_before) in store.all().iter().zip(run_states) {
            alert::review(series, &mut self.states[series.id.0], run_state_before, store, now, alerts);
        }
        let findings = self.write(store, Purpose::Review);
        let states = store.all().iter().zip(&self.states);
        let mut unseen: Vec<_> = states
            .filter_map(|(series, state)| Some((Unseen::of(series, state, store)?, series.id)))
            .collect();
        unseen.sort_unstable();
        let changed = (&findings, &unseen) != (&self.findings, &self.unseen);
        (self.findings, self.unseen) = (findings, unseen);
        changed
    }

    /// The verdict on the series that are `wanted`. `undelivered` is what the sources know to be missing.
    pub fn assess<'a>(
        &self,
        store: &Store,
        findings: &'a [Finding],
        undelivered: Vec<String>,
        wanted: impl Fn(SeriesId) -> bool,
    ) -> Assessment<'a> {
        let counts = |finding: &&Finding| {
            let id = finding.series;
            // An OOM is filed under the memory that ran out, which may not be that of its process.
            (wanted(id) || store.find(&finding.origin).is_some_and(&wanted))
                && (self.states[id.0].is_recording || !store.is_replaced(store.series(id)))
        };
        let mut unseen = undelivered;
        for kind in self.unseen.chunk_by(|a, b| a.0 == b.0) {
            let mut all = kind.iter().filter(|(_, id)| wanted(*id));
            if let Some(&(why, id)) = all.next() {
                unseen.push(why.describe(store.series(id), &self.states[id.0], all.count()));
            }
        }
        let is_told = findings.iter().any(|finding| {
            finding.kind == FindingKind::Oom && finding.origin.is_import() && finding.is_fatal()
        });
        if !is_told && !store.all().iter().any(|series| series.latest.is_some()) {
            unseen.push("no memory was measured".to_owned());
        }
        Assessment { findings: findings.iter().filter(counts).collect(), unseen }
    }

    /// The findings of the last review, worst first. Of a kind that many series have, only the worst.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// The same with none left out.
    pub fn every_finding(&self, store: &Store) -> Vec<Finding> {
        self.write(store, Purpose::FullList)
    }

    pub fn outlook(&self, series: SeriesId) -> Outlook {
        let Some(state) = self.states.get(series.0) else { return Outlook::Unknown };
        let run_state = if state.killed_with_recorder { RunState::Crashed } else { state.run_state };
        let held = state.held_leak().or_else(|| self.states[state.leaking_rank?.0].held_leak());
        if let Some(held) = held.filter(|_| state.growth().is_none()) {
            let left = held.time_left().filter(|_| !run_state.is_dead());
            let forecast = left.map(|likely| Forecast { likely, earliest: likely, latest: likely });
            return Outlook::Growing {
                bytes_per_s: held.rate,
                peak: Bytes(state.peaks.recent() as u64),
                forecast,
            };
        }
        match state.growth() {
            Some(growth) => growth.outlook(state.peaks.recent(), run_state),
            None if state.trend.is_steady() => Outlook::Steady,
            None => Outlook::Unknown,
        }
    }

    /// The holder of the series' leak.
    pub fn leak_holder(&self, series: SeriesId) -> Option<&NamedHolder> {
        Some(&self.states.get(series.0)?.held_leak()?.growth.holder)
    }

    /// The latest census of each process and memory. Those that grow come first, and then the largest.
    pub fn censuses(&self) -> Vec<ListedCensus<'_>> {
        let mut listed = Vec::new();
        for (place, all) in self
            .states
            .iter()
            .enumerate()
            .filter_map(|(place, state)| Some((place, state.censuses.as_deref()?)))
        {
            let series = SeriesId(place);
            listed.extend(all.processes.iter().map(|process| {
                let growth = process.growing().and_then(|census| census.growth.as_ref());
                ListedCensus { series, census: &process.latest, growth }
            }));
            let profiles = [&all.at_peak, &all.profile].into_iter().flatten();
            listed.extend(profiles.map(|census| ListedCensus { series, census, growth: None }));
        }
        let rate = |one: &ListedCensus| one.growth.map(|growth| growth.bytes_per_s as u64);
        listed.retain(|one| one.growth.is_some() || !one.census.holders.is_empty());
        listed.sort_by_key(|one| std::cmp::Reverse((rate(one), one.census.found)));
        listed
    }

    pub fn has_censuses(&self) -> bool {
        self.states.iter().any(|state| state.censuses.is_some())
    }

    /// The bytes a second by which the floor climbs, where that is too brief or too small to call a leak.
    pub fn unjudged_rise(&self, series: SeriesId) -> Option<f64> {
        let climb = self.states.get(series.0)?.trend.climb()?;
        (self.outlook(series) == Outlook::Unknown).then(|| climb.growth.rate())
    }

    /// The series with the greatest [`Self::unjudged_rise`], and that rise.
    pub fn fastest_rise<'a>(&self, among: impl Iterator<Item = &'a Series>) -> Option<(f64, &'a Series)> {
        let rises = among.filter_map(|series| Some((self.unjudged_rise(series.id)?, series)));
        rises.max_by(|a, b| a.0.total_cmp(&b.0))
    }

    /// The worst alert that is up for the series.
    pub fn alert_state(&self, series: SeriesId) -> Option<Severity> {
        self.states.get(series.0)?.alert_state()
    }

    /// Whether the series ended in a fatal OOM or a death, as of the last review.
    pub fn is_dead(&self, series: SeriesId) -> bool {
        self.states
            .get(series.0)
            .is_some_and(|state| matches!(state.run_state, RunState::Vanished(_)) || state.has_crashed())
    }

    /// How many OOMs the series recorded. One finding stands for them all.
    pub fn ooms(&self, series: SeriesId) -> u64 {
        self.states.get(series.0).and_then(|state| state.oom.as_ref()).map_or(0, |oom| oom.count)
    }

    /// The fragmentation at the series' latest peak, if it reaches its level and is enough to do harm.
    pub fn harmful_fragmentation(&self, series: &Series) -> Option<f64> {
        let state = self.states.get(series.id.0)?;
        state.cache.at_level(series, &state.levels)
    }

    /// The series' phases, in the order of first appearance.
    pub fn phases(&self, series: SeriesId) -> Vec<PhaseFigures> {
        let Some(state) = self.states.get(series.0) else { return Vec::new() };
        let kept = |path: &str| match state.leak.as_ref().filter(|leak| !leak.outside) {
            Some(leak) => {
                let inner = leak.phase.as_ref()?.strip_prefix(path);
                let leaks = inner.is_some_and(|inner| inner.is_empty() || inner.starts_with(" / "));
                Some(if leaks { leak.gained().0 as i64 } else { 0 })
            }
            None => state.trend.is_steady().then_some(0),
        };
        let rows = state.phases.figures(state.clock.elapsed());
        let traced = |path: &str| match step_part(path) {
            Some(part) => state.part_peaks.get(part).copied(),
            None => state.part_peaks.values().copied().max().filter(|_| is_step(path)),
        };
        let complete = |row: PhaseFigures| PhaseFigures {
            kept_bytes: kept(&row.path),
            peak: row.peak.max(traced(&row.path)),
            ..row
        };
        let mut rows: Vec<_> = rows.map(complete).collect();
        // The first step's parts come before any whole step.
        if let Some(place) = rows.iter().position(|row| is_step(&row.path)) {
            let first_part = rows[..place].iter().position(|row| step_part(&row.path).is_some());
            rows[first_part.unwrap_or(place)..=place].rotate_right(1);
        }
        rows
    }

    /// The series' memory by step: after each forward pass, or where that is not seen, as sampled.
    pub fn by_step(&self, series: SeriesId) -> &[(u64, Bytes)] {
        self.states.get(series.0).map_or(&[], |state| state.step_curve.points())
    }

    /// Says that phases are missing from [`Self::phases`], if any are.
    pub fn phase_warning(&self) -> Option<String> {
        self.states.iter().any(|state| state.phases.overflowed).then(|| {
            format!(
                "only the first {MAX_PHASES} phases of a series are listed or blamed; keep step and layer numbers out of their names"
            )
        })
    }

    fn write(&self, store: &Store, purpose: Purpose) -> Vec<Finding> {
        findings::write(&self.inputs(store, purpose))
    }

    fn inputs<'a>(
        &'a self,
        store: &'a Store,
        purpose: Purpose,
    ) -> impl Iterator<Item = RuleInput<'a>> + Clone {
        store.all().iter().zip(&self.states).map(move |(series, state)| RuleInput {
            series,
            state,
            store,
            states: &self.states,
            group: self.peers.group_of(series.id),
            purpose,
        })
    }

    /// Takes in new series and changed levels.
    fn catch_up(&mut self, store: &Store, thresholds: &Thresholds, alerts: &mut Alerts) {
        for series in &store.all()[self.states.len()..] {
            let mut state = SeriesState::new(series, *thresholds.of(&series.origin));
            state.is_recording = self.reads_recordings || series.origin.run.is_some();
            state.among_hosts = self.states.first().is_some_and(|first| first.among_hosts);
            if !state.among_hosts && series.origin.host != store.all()[0].origin.host {
                self.states.iter_mut().chain([&mut state]).for_each(|state| state.among_hosts = true);
            }
            let process = (series.origin.session.clone(), series.origin.identity.rank);
            state.process = *self.process_places.entry(process).or_insert_with(|| {
                self.processes.push(Vec::new());
                self.processes.len() - 1
            });
            self.processes[state.process].push(series.id);
            self.states.push(state);
        }
        if *thresholds != self.thresholds {
            (self.thresholds, self.changed_since_review) = (thresholds.clone(), true);
            for (series, state) in store.all().iter().zip(&mut self.states) {
                state.move_levels(*thresholds.of(&series.origin), series, alerts);
            }
        }
    }

    fn judge_run_states(&mut self, store: &Store, now: Now) {
        for (series, state) in store.all().iter().zip(&mut self.states) {
            state.run_state = RunState::of(series, state.activity, state.has_crashed(), store);
        }
        for job in self.peers.groups.iter_mut().filter(|group| group.is_job) {
            let vanished = deaths::vanished(&job.members, &self.states, store, now);
            let first = vanished.iter().max_by(|a, b| a.1.total_cmp(&b.1));
            job.first_to_die = first.filter(|_| vanished.len() > 1).map(|&(rank, _)| rank);
            for (rank, lead) in vanished {
                self.states[rank.0].run_state = RunState::Vanished(lead);
            }
        }
        let killed = self.inputs(store, Purpose::Review).filter(findings::killed_with_recorder::applies);
        let killed: HashSet<_> = killed.map(|input| &input.series.origin.session).cloned().collect();
        for (series, state) in store.all().iter().zip(&mut self.states) {
            let is_in_ram = matches!(series.origin.device.memory, Memory::Tree | Memory::Host);
            state.killed_with_recorder = is_in_ram && killed.contains(&series.origin.session);
        }
    }

    fn judge_leaks(&mut self, store: &Store) {
        for id in store.all().iter().map(|series| series.id) {
            let neighbours = self.peers.neighbours(id).map(|peer| &self.states[peer.0]);
            let leak = Leak::find(store.series(id), &self.states[id.0], neighbours);
            self.states[id.0].set_leak(leak);
        }
        held_search::judge(store, &mut self.states);
        for host in store.all().iter().filter(|series| series.origin.device.memory == Memory::Host) {
            let leak = self.states[host.id.0].leak.as_ref();
            let grower = leak.map(|leak| host_growth::grower(host, leak, &self.states, store));
            let state = &mut self.states[host.id.0];
            let is_running = state.run_state == RunState::Running;
            // Other programs threaten a job only while it runs.
            state.filling = (state.leak)
                .take_if(|_| matches!(grower, Some(Grower::Others | Grower::HealthyJob)))
                .filter(|_| is_running && grower == Some(Grower::Others))
                .map(Box::new);
            if let Some(leak) = &mut state.leak {
                leak.is_the_jobs = grower == Some(Grower::Job);
            }
            let shared = state.leak.as_ref().filter(|leak| leak.is_the_jobs).and_then(|leak| leak.forecast);
            // A task is killed when the limit that it shares is full, not when it alone would fill that.
            if let Some(shared) = shared.filter(|_| host.is_a_jobs_own_limit()) {
                for tree in host_growth::trees_within(host, store) {
                    self.states[tree.id.0].leak.iter_mut().for_each(|leak| leak.forecast = Some(shared));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;
