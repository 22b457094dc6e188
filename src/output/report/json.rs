//! `report --json`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Report;
use crate::format::escape;
use crate::model::{
    Bytes, Finding, FindingKind, OomCause, Pool, SessionStatus, Severity, SkippedLine, Timestamp,
};
use crate::store::Series;

const SCHEMA: u32 = 1;

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    events: u64,
    skipped_lines: u64,
    first_timestamp_ns: Option<Timestamp>,
    last_timestamp_ns: Option<Timestamp>,
    event_types: BTreeMap<&'a str, u64>,
    sessions: Vec<Session<'a>>,
    exit_status: Option<i64>,
    devices: Vec<Device<'a>>,
    limits: Vec<Limit<'a>>,
    findings: Vec<FindingRow<'a>>,
    phases: Vec<Phase<'a>>,
    warnings: &'a [String],
    skipped: &'a [SkippedLine],
}

#[derive(Serialize)]
struct Session<'a> {
    id: Option<&'a str>,
    status: SessionStatus,
    events: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Place<'a> {
    host: &'a str,
    rank: u32,
    device_id: i32,
}

#[derive(Serialize)]
struct Device<'a> {
    #[serde(flatten)]
    place: Place<'a>,
    peak_allocated: Option<Bytes>,
    peak_reserved: Option<Bytes>,
    peak_device_used: Option<Bytes>,
}

#[derive(Serialize)]
struct Limit<'a> {
    host: &'a str,
    rank: u32,
    pool: Pool,
    peak_used: Option<Bytes>,
    #[serde(rename = "limit_bytes")]
    size: Option<Bytes>,
}

#[derive(Serialize)]
struct FindingRow<'a> {
    kind: FindingKind,
    severity: Severity,
    #[serde(flatten)]
    place: Place<'a>,
    device: String,
    session_id: Option<&'a str>,
    timestamp_ns: Timestamp,
    phase: Option<&'a str>,
    bytes_per_s: Option<i64>,
    seconds_to_limit: Option<f64>,
    cause: Option<OomCause>,
    requested_bytes: Option<Bytes>,
    message: &'a str,
    evidence: &'a [String],
    advice: &'a [String],
}

#[derive(Serialize)]
struct Phase<'a> {
    #[serde(flatten)]
    place: Place<'a>,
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
        let document = Document {
            schema: SCHEMA,
            events: self.store.events(),
            skipped_lines: self.skipped_lines,
            first_timestamp_ns: self.store.span().map(|(first, _)| first),
            last_timestamp_ns: self.store.span().map(|(_, last)| last),
            event_types: self.store.event_types().iter().map(|(kind, count)| (kind.name(), *count)).collect(),
            sessions: sessions
                .map(|session| Session {
                    id: session.id.name(),
                    status: session.status(),
                    events: session.events,
                })
                .collect(),
            exit_status: self.exit_status,
            devices: devices(self.store.all()),
            limits: limits(self.store.all()),
            findings: self.findings.iter().map(finding).collect(),
            phases: self.store.all().iter().flat_map(|series| self.phase_rows(series)).collect(),
            warnings: &self.warnings,
            skipped: self.skipped,
        };
        escape::for_a_terminal(&serde_json::to_string_pretty(&document).unwrap_or_default(), ascii) + "\n"
    }

    fn phase_rows<'s>(&self, series: &'s Series) -> impl Iterator<Item = Phase<'s>> + use<'s> {
        self.analyst.phases(series.id).into_iter().map(|figures| Phase {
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

fn place(origin: &crate::model::Origin) -> Place<'_> {
    Place { host: &origin.host, rank: origin.identity.rank, device_id: origin.device.id }
}

/// One row for each device, over all sessions.
fn devices(all: &[Series]) -> Vec<Device<'_>> {
    let mut devices = BTreeMap::new();
    for series in all.iter().filter(|series| series.origin.device.pool == Pool::Device) {
        let place = place(&series.origin);
        let row = Device { place, peak_allocated: None, peak_reserved: None, peak_device_used: None };
        let row = devices.entry(place).or_insert(row);
        row.peak_allocated = row.peak_allocated.max(series.peaks.allocated);
        row.peak_reserved = row.peak_reserved.max(series.peaks.reserved);
        row.peak_device_used = row.peak_device_used.max(series.peaks.used);
    }
    devices.into_values().collect()
}

fn limits(all: &[Series]) -> Vec<Limit<'_>> {
    let mut limits = BTreeMap::new();
    for series in all.iter().filter(|series| series.origin.device.pool != Pool::Device) {
        let (Place { host, rank, .. }, pool) = (place(&series.origin), series.origin.device.pool);
        let row = limits.entry((host, rank, pool)).or_insert(Limit {
            host,
            rank,
            pool,
            peak_used: None,
            size: None,
        });
        row.peak_used = row.peak_used.max(series.totals.map(|totals| totals.peak));
        row.size = series.latest.and_then(|latest| latest.limit).or(row.size);
    }
    limits.into_values().collect()
}

fn finding(finding: &Finding) -> FindingRow<'_> {
    FindingRow {
        kind: finding.kind,
        severity: finding.severity,
        place: place(&finding.origin),
        device: finding.origin.device.label(),
        session_id: finding.origin.session.name(),
        timestamp_ns: finding.time,
        phase: finding.phase.as_deref(),
        bytes_per_s: finding.bytes_per_s.map(|rate| rate.round() as i64),
        seconds_to_limit: finding.seconds_to_limit,
        cause: finding.cause,
        requested_bytes: finding.requested_bytes,
        message: &finding.message,
        evidence: &finding.evidence,
        advice: &finding.advice,
    }
}
