//! `report --json`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::jobs::JobJson;
use super::summary::Report;
use crate::format::escape;
use crate::model::{
    Breakdown, Bytes, Census, Finding, FindingKind, Memory, MemorySnapshot, NamedHolder, OomCause, OomLimit,
    OomReason, Pool, SessionStatus, Severity, Site, SkippedLine, Timestamp, Verdict,
};
use crate::store::{Series, Store};

const SCHEMA: u32 = 1;

#[derive(Serialize)]
struct ReportJson<'a> {
    schema: u32,
    verdict: Verdict,
    unseen: &'a [String],
    events: u64,
    skipped_lines: u64,
    first_timestamp_ns: Option<Timestamp>,
    last_timestamp_ns: Option<Timestamp>,
    event_types: BTreeMap<&'a str, u64>,
    jobs: Vec<JobJson<'a>>,
    left_out: Option<&'a str>,
    sessions: Vec<SessionRow<'a>>,
    exit_status: Option<i64>,
    devices: Vec<DeviceRow<'a>>,
    limits: Vec<LimitRow<'a>>,
    findings: Vec<FindingRow<'a>>,
    breakdown: Vec<BreakdownRow<'a>>,
    phases: Vec<PhaseRow<'a>>,
    censuses: Vec<CensusJson<'a>>,
    snapshots: Vec<SnapshotRow<'a>>,
    warnings: &'a [String],
    skipped: &'a [SkippedLine],
}

#[derive(Serialize)]
struct SessionRow<'a> {
    id: Option<&'a str>,
    status: SessionStatus,
    events: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct RowKey<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    job_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<&'a str>,
    host: &'a str,
    rank: u32,
    device_id: i32,
}

#[derive(Serialize)]
struct DeviceRow<'a> {
    #[serde(flatten)]
    place: RowKey<'a>,
    /// The job's own number for the card, where that differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    local_index: Option<u16>,
    peak_allocated: Option<Bytes>,
    peak_reserved: Option<Bytes>,
    peak_device_used: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_percent: Option<f64>,
    /// These two are given for other tools' files.
    #[serde(skip_serializing_if = "Option::is_none")]
    limit_bytes: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    samples: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_pinned: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pinned_cached: Option<Bytes>,
}

#[derive(Serialize)]
struct LimitRow<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    job_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<&'a str>,
    host: &'a str,
    rank: u32,
    pool: Pool,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<&'static str>,
    peak_used: Option<Bytes>,
    #[serde(rename = "limit_bytes")]
    size: Option<Bytes>,
}

#[derive(Serialize)]
pub(super) struct FindingRow<'a> {
    kind: FindingKind,
    severity: Severity,
    #[serde(flatten)]
    place: RowKey<'a>,
    job: Option<&'a str>,
    device: String,
    session_id: Option<&'a str>,
    timestamp_ns: Timestamp,
    phase: Option<&'a str>,
    bytes_per_s: Option<i64>,
    seconds_to_limit: Option<f64>,
    cause: Option<OomCause>,
    limit: Option<OomLimit>,
    reason: Option<OomReason>,
    requested_bytes: Option<Bytes>,
    site: Option<&'a Site>,
    pid: Option<u32>,
    holder: Option<&'a str>,
    /// All that is known of the holder, with the source around its lines.
    holder_detail: Option<&'a NamedHolder>,
    step: Option<u64>,
    bytes_per_step: Option<i64>,
    message: &'a str,
    evidence: &'a [String],
    advice: &'a [String],
}

#[derive(Serialize)]
pub(super) struct BreakdownRow<'a> {
    #[serde(flatten)]
    place: RowKey<'a>,
    parameter_bytes: Option<Bytes>,
    gradient_bytes: Option<Bytes>,
    optimizer_bytes: Option<Bytes>,
    activation_bytes: Option<Bytes>,
    unused_bytes: Option<Bytes>,
    outside_bytes: Option<Bytes>,
    batch_size: Option<u64>,
    largest_batch: Option<u64>,
    is_rough: bool,
    shapes_vary: bool,
    bytes_per_sample: Option<Bytes>,
    no_forecast: Option<&'a str>,
    step: u64,
}

impl<'a> BreakdownRow<'a> {
    pub(super) fn of(series: &'a Series, breakdown: &'a Breakdown) -> Self {
        Self {
            place: place(&series.origin),
            parameter_bytes: breakdown.parameters,
            gradient_bytes: breakdown.gradients,
            optimizer_bytes: breakdown.optimizer,
            activation_bytes: breakdown.activations,
            unused_bytes: breakdown.unused,
            outside_bytes: breakdown.outside,
            batch_size: breakdown.batch_size,
            largest_batch: breakdown.largest_batch,
            is_rough: breakdown.is_rough,
            shapes_vary: breakdown.shapes_vary,
            bytes_per_sample: breakdown.bytes_per_sample,
            no_forecast: breakdown.no_forecast.as_deref(),
            step: breakdown.step,
        }
    }
}

#[derive(Serialize)]
struct SnapshotRow<'a> {
    device_id: i32,
    #[serde(flatten)]
    snapshot: &'a MemorySnapshot,
}

#[derive(Serialize)]
struct CensusJson<'a> {
    #[serde(flatten)]
    place: RowKey<'a>,
    #[serde(flatten)]
    census: &'a Census,
}

#[derive(Serialize)]
struct PhaseRow<'a> {
    #[serde(flatten)]
    place: RowKey<'a>,
    session_id: Option<&'a str>,
    #[serde(rename = "phase")]
    path: std::sync::Arc<str>,
    count: u64,
    seconds: f64,
    peak_bytes: Option<Bytes>,
    kept_bytes: Option<i64>,
}

impl Report<'_> {
    pub fn json(&self, ascii: bool) -> String {
        let sessions = self.sessions().into_iter();
        let document = ReportJson {
            schema: SCHEMA,
            verdict: self.assessment.verdict(),
            unseen: &self.assessment.unseen,
            events: self.store.events(),
            skipped_lines: self.skipped_lines,
            first_timestamp_ns: self.store.span().map(|(first, _)| first),
            last_timestamp_ns: self.store.span().map(|(_, last)| last),
            event_types: self.store.event_types().iter().map(|(kind, count)| (kind.name(), *count)).collect(),
            sessions: sessions
                .map(|session| SessionRow {
                    id: session.id.name(),
                    status: session.status(),
                    events: session.events,
                })
                .collect(),
            jobs: self.jobs.iter().map(JobJson::of).collect(),
            left_out: self.left_out,
            exit_status: self.store.exit_status(),
            devices: devices(self.store),
            limits: limits(self.store.all()),
            findings: self.findings.iter().map(|it| finding(it, self.store)).collect(),
            breakdown: self
                .breakdowns()
                .into_iter()
                .map(|(series, it)| BreakdownRow::of(series, it))
                .collect(),
            phases: self.store.all().iter().flat_map(|series| self.phase_rows(series)).collect(),
            censuses: (self.analysis.censuses().into_iter())
                .map(|one| CensusJson {
                    place: place(&self.store.series(one.series).origin),
                    census: one.census,
                })
                .collect(),
            snapshots: (self.store.all().iter())
                .filter_map(|it| {
                    Some(SnapshotRow { device_id: it.origin.device.id, snapshot: it.snapshot.as_deref()? })
                })
                .collect(),
            warnings: &self.warnings,
            skipped: self.skipped,
        };
        escape::for_a_terminal(&serde_json::to_string_pretty(&document).unwrap_or_default(), ascii) + "\n"
    }

    fn phase_rows<'s>(&self, series: &'s Series) -> impl Iterator<Item = PhaseRow<'s>> + use<'s> {
        self.analysis.phases(series.id).into_iter().map(|figures| PhaseRow {
            place: place(&series.origin),
            session_id: series.origin.session.name(),
            path: figures.path,
            count: figures.count,
            seconds: figures.time.as_secs_f64(),
            peak_bytes: figures.peak,
            kept_bytes: figures.kept_bytes,
        })
    }
}

fn place(origin: &crate::model::Origin) -> RowKey<'_> {
    let (job_id, run) = (origin.identity.job_id.as_deref(), origin.run.as_ref().map(|run| &*run.0));
    RowKey { job_id, run, host: &origin.host, rank: origin.identity.rank, device_id: origin.device.id }
}

/// One row for each device of each run or job, over all its sessions.
fn devices<'s>(store: &'s Store) -> Vec<DeviceRow<'s>> {
    let mut devices = BTreeMap::new();
    let is_listed = |series: &&Series| {
        series.origin.device.memory.is_tracked()
            && !store.is_launcher(series)
            && !series.is_only_a_failure()
            && !series.is_unsampled_host_memory()
    };
    for series in store.all().iter().filter(is_listed) {
        let (place, peaks) = (place(&series.origin), series.peaks);
        let row = devices.entry(place).or_insert(DeviceRow {
            place,
            local_index: series.origin.device.local_index,
            peak_allocated: None,
            peak_reserved: None,
            peak_device_used: None,
            peak_percent: None,
            limit_bytes: None,
            samples: None,
            peak_pinned: None,
            pinned_cached: None,
        });
        row.peak_allocated = row.peak_allocated.max(peaks.allocated);
        row.peak_reserved = row.peak_reserved.max(peaks.reserved);
        row.peak_device_used = row.peak_device_used.max(peaks.used);
        let is_import = series.origin.is_import();
        if is_import {
            row.limit_bytes = row.limit_bytes.max(series.reading.total.or(series.limit_at_peak()));
            row.samples = Some(row.samples.unwrap_or(0) + series.totals.map_or(0, |totals| totals.points));
        }
        let percent = series
            .peak_share()
            .filter(|_| is_import || place.run.is_some())
            .map(|share| (share * 1e4).round() / 100.0);
        row.peak_percent = row.peak_percent.into_iter().chain(percent).reduce(f64::max);
        if let Some((pinned, cached)) = peaks.pinned.filter(|(pinned, _)| Some(*pinned) > row.peak_pinned) {
            (row.peak_pinned, row.pinned_cached) = (Some(pinned), cached);
        }
    }
    // The rows of one job's files stay as the first release gave them.
    let is_one_job =
        devices.keys().all(|place| Some(place.job_id) == devices.keys().next().map(|first| first.job_id));
    let unnamed = |row: DeviceRow<'s>| match row.place {
        place @ RowKey { run: None, .. } if is_one_job => {
            DeviceRow { place: RowKey { job_id: None, ..place }, ..row }
        }
        _ => row,
    };
    devices.into_values().map(unnamed).collect()
}

fn limits(all: &[Series]) -> Vec<LimitRow<'_>> {
    let mut limits = BTreeMap::new();
    for series in all.iter().filter(|series| series.origin.device.memory.is_limit()) {
        let (RowKey { job_id, run, host, rank, .. }, memory) =
            (place(&series.origin), series.origin.device.memory);
        let row = limits.entry((job_id, run, host, rank, memory)).or_insert(LimitRow {
            job_id,
            run,
            host,
            rank,
            pool: memory.pool(),
            memory: (memory == Memory::AddressSpace).then_some("address_space"),
            peak_used: None,
            size: None,
        });
        row.peak_used = row.peak_used.max(series.totals.map(|totals| totals.peak));
        row.size = series.latest.and_then(|latest| latest.limit).or(row.size);
    }
    limits.into_values().collect()
}

pub(super) fn finding<'a>(finding: &'a Finding, store: &'a Store) -> FindingRow<'a> {
    FindingRow {
        kind: finding.kind,
        severity: finding.severity,
        place: place(&finding.origin),
        job: store.jobs.name_of(&finding.origin),
        device: finding.origin.device.label(),
        session_id: finding.origin.session.name(),
        timestamp_ns: finding.time,
        phase: finding.phase.as_deref(),
        bytes_per_s: finding.bytes_per_s.map(|rate| rate.round() as i64),
        seconds_to_limit: finding.seconds_to_limit,
        cause: finding.cause,
        limit: finding.limit,
        reason: finding.reason,
        requested_bytes: finding.requested_bytes,
        site: finding.site.as_ref(),
        pid: finding.pid,
        holder: finding.holder.as_ref().and_then(|holder| holder.name.as_deref()),
        holder_detail: finding.holder.as_deref(),
        step: finding.step,
        bytes_per_step: finding.bytes_per_step.map(|each| each.round() as i64),
        message: &finding.message,
        evidence: &finding.evidence,
        advice: &finding.advice,
    }
}
