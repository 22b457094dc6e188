//! The diagnostic bundle, in the layout of the Python package's `diagnose`.

mod environment;
mod risk;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use serde_json::{Value, json};

use self::risk::Risks;
use super::status::Status;
use crate::analysis::Analyst;
use crate::model::{
    Finding, Identity, Now, Pool, Process, SeriesId, SessionStatus, SessionSummary, Timestamp,
};
use crate::store::{Series, Store};

const MANIFEST: &str = "manifest.json";
const MANIFEST_VERSION: u32 = 2;
/// A longer history is summed up in this many points, each the peak of its stretch.
const MOST_POINTS: u64 = 4096;
const MOST_FINDINGS: usize = 100;

/// Everything that goes into a bundle, copied out so that writing holds no lock.
pub struct Diagnosis {
    session: SessionSummary,
    risks: Risks,
    /// What of `environment.json` comes from the source rather than from this machine.
    seen: Value,
    timeline: Value,
    summary: Value,
}

impl Diagnosis {
    /// Judges `focus`, or the fullest device. Does no I/O.
    pub fn of(
        store: &Store,
        analyst: &Analyst,
        processes: &[Process],
        warnings: &[String],
        focus: Option<SeriesId>,
    ) -> Self {
        let now = Now::read();
        let judged = focus.map(|id| store.series(id)).or_else(|| fullest(store));
        let findings = analyst.every_finding(store);
        let risks = Risks::of(store, analyst, &findings, processes, judged, focus.is_some());
        let mut session = match judged {
            Some(Series { origin, first_event, .. }) => {
                SessionSummary::begin(&origin.host, origin.pid, origin.identity.clone(), *first_event)
            }
            None => SessionSummary::begin("unknown", -1, Identity::default(), now.wall),
        };
        session.ended_at = Some(judged.map_or(now.wall, |series| series.last_event));
        let gpu = match judged.filter(|series| !series.origin.device.is_host()) {
            Some(series) => json!({
                "device_id": series.origin.device.id,
                "device_name": series.origin.device.name,
                "total_memory": series.reading.total,
            }),
            None => json!({ "error": "what was judged is not an accelerator" }),
        };
        let rows: Vec<_> = processes.iter().map(process_row).collect();
        Self {
            session,
            seen: json!({ "gpu": gpu, "status": Status::of(store, processes, warnings, now), "processes": rows }),
            timeline: timeline(judged),
            summary: summary(judged, &risks, &findings),
            risks,
        }
    }

    /// Whether any risk flag is up.
    pub fn has_risk(&self) -> bool {
        self.risks.any()
    }

    /// Why there is no verdict, if nothing could be measured and no flag is up.
    pub fn failure(&self) -> Option<&str> {
        self.risks.failure.as_deref()
    }

    /// What was found and what to do about it, in a few lines.
    pub fn verdict(&self) -> String {
        let advice = self.risks.suggestions.iter().filter(|_| self.has_risk()).take(3);
        advice.fold(self.risks.headline.clone(), |text, line| format!("{text}\n  {line}"))
    }

    /// Writes the bundle under `output`, or else the working folder, and gives its path.
    pub fn write(&self, output: Option<&Path>) -> Result<PathBuf, String> {
        let folder = new_folder(output).map_err(|error| cannot_use(output, &error))?;
        let mut written = Vec::new();
        self.fill(&folder, &mut written).map(|()| folder.clone()).map_err(|why| {
            let manifest = self.manifest(&written, Some(&why));
            // On a full disk the first manifest's block can still be written over.
            let rewrite = |_| {
                let mut file = std::fs::OpenOptions::new().write(true).open(folder.join(MANIFEST))?;
                let text = manifest.to_string();
                file.write_all(text.as_bytes()).and_then(|()| file.set_len(text.len() as u64))
            };
            save(&folder, MANIFEST, &manifest).or_else(rewrite).ok();
            format!(
                "the bundle in {} is incomplete: {why}; free some space, or choose another --output",
                folder.display()
            )
        })
    }

    fn fill(&self, folder: &Path, written: &mut Vec<&'static str>) -> Result<(), String> {
        // First, so that a bundle whose writer was killed says so too.
        save(folder, MANIFEST, &self.manifest(&[], Some("the writer ended before the bundle was complete")))?;
        let environment = environment::around(self.seen.clone(), &self.session.host);
        for (name, content) in [
            ("environment.json", &environment),
            ("telemetry_timeline.json", &self.timeline),
            ("diagnostic_summary.json", &self.summary),
        ] {
            save(folder, name, content)?;
            written.push(name);
        }
        save(folder, MANIFEST, &self.manifest(written, None))
    }

    fn manifest(&self, written: &[&str], error: Option<&str>) -> Value {
        let status = if error.is_some() { SessionStatus::Incomplete } else { SessionStatus::Completed };
        let error = error.or(self.failure());
        let arguments: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
        let mut manifest = json!({
            "schema_version": MANIFEST_VERSION,
            "version": MANIFEST_VERSION,
            "created_iso": Timestamp::now().format(&TimeZone::UTC, "%Y-%m-%dT%H:%M:%S%.6fZ"),
            "command_line": Process::command_line(&arguments),
            "native_history_enabled": false,
            "files": written.iter().chain([&MANIFEST]).collect::<Vec<_>>(),
            "exit_code": if error.is_some() { 1 } else { 2 * u8::from(self.has_risk()) },
            "risk_detected": self.has_risk(),
            "session_id": self.session.session_id,
            "session_status": status,
            "session": SessionSummary { status, ..self.session.clone() },
        });
        if let Some(error) = error {
            manifest["error"] = error.into();
        }
        manifest
    }
}

/// Refuses at once an `output` in which no bundle could be made.
pub fn check_output(output: Option<&Path>) -> Result<(), String> {
    let existing =
        output.into_iter().flat_map(Path::ancestors).find(|path| path.exists()).unwrap_or(Path::new("."));
    tempfile::tempdir_in(existing).map(drop).map_err(|error| cannot_use(output, &error.kind().into()))
}

fn cannot_use(output: Option<&Path>, error: &io::Error) -> String {
    format!(
        "cannot make a bundle in {}: {error}; choose another --output",
        output.unwrap_or(Path::new(".")).display()
    )
}

/// Making a folder fails if it exists, so two writers never get the same one.
fn new_folder(output: Option<&Path>) -> io::Result<PathBuf> {
    let parent = output.unwrap_or(Path::new(""));
    std::fs::create_dir_all(parent.parent().unwrap_or(parent))?;
    let name = Timestamp::now().format(&TimeZone::UTC, "stormlog-diagnose-%Y%m%d-%H%M%S");
    let numbered = (1..10_000).map(|number| parent.join(format!("{name}-{number}")));
    let candidates = output.map(Path::to_owned).into_iter().chain([parent.join(&name)]).chain(numbered);
    let mut attempts = candidates.map(|folder| std::fs::create_dir(&folder).map(|()| folder));
    let is_taken = |attempt: &io::Result<_>| {
        attempt.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists)
    };
    attempts.find(|attempt| !is_taken(attempt)).unwrap_or_else(|| Err(io::ErrorKind::AlreadyExists.into()))
}

fn save(folder: &Path, name: &str, content: &Value) -> Result<(), String> {
    crate::system::atomic::write(&folder.join(name), |file| writeln!(file, "{content:#}"))
        .map_err(|error| format!("cannot write {name}: {error}"))
}

fn fullest(store: &Store) -> Option<&Series> {
    let devices = store.current().filter(|series| series.origin.device.pool == Pool::Device);
    let fullness = |series: &Series| series.current().point.map(|point| (point.share(), point.pressing()));
    devices.reduce(|best, other| if fullness(other) > fullness(best) { other } else { best })
}

fn process_row(process: &Process) -> Value {
    json!({
        "pid": process.pid,
        "parent": process.parent,
        "name": process.name,
        "command": process.command.as_deref().map(Process::mask_secrets),
        "rank": process.rank,
        "device_bytes": process.device_memory(),
        "pss_bytes": process.pss,
        "rss_bytes": process.rss,
    })
}

/// The package's loader fails on a null, so a figure that is missing is stood in for, and marked.
fn timeline(series: Option<&Series>) -> Value {
    let columns = series.and_then(|series| {
        let width = series.totals?.points.saturating_mul(4).min(MOST_POINTS);
        Some(series.history.columns(series.history.start()?, series.latest?.time, width as usize))
    });
    let has_allocator = series.is_some_and(|series| series.peaks.allocated.is_some());
    let figures = |column: crate::store::Column| {
        let allocated = if has_allocator { column.allocated() } else { column.used() }?.high;
        Some((column.last.seconds(), allocated, column.reserved().map(|reserved| reserved.high)))
    };
    let points: Vec<_> = columns.into_iter().flatten().flatten().filter_map(figures).collect();
    let source = if has_allocator { "allocated" } else { "device_used" };
    json!({
        "timestamps": points.iter().map(|point| point.0).collect::<Vec<_>>(),
        "allocated": points.iter().map(|point| point.1).collect::<Vec<_>>(),
        "reserved": points.iter().map(|point| point.2.unwrap_or(point.1)).collect::<Vec<_>>(),
        "allocated_source": source,
        "reserved_source": if points.iter().any(|point| point.2.is_some()) { "reserved" } else { source },
    })
}

fn summary(series: Option<&Series>, risks: &Risks, findings: &[Finding]) -> Value {
    let current = series.map(Series::current).unwrap_or_default();
    let reading = current.reading;
    let device = series.map(|series| &series.origin.device);
    let finding = |finding: &Finding| {
        json!({
            "kind": finding.kind,
            "severity": finding.severity,
            "subject": finding.origin.subject(),
            "message": finding.message,
            "evidence": finding.evidence,
            "advice": finding.advice,
        })
    };
    json!({
        "backend": device.map(|device| if device.is_host() { "cpu" } else { &device.backend }),
        "device_id": device.map(|device| device.id),
        "device": device.map(crate::model::Device::label),
        "health": series.map(|series| series.health),
        "allocated_bytes": reading.allocated,
        "reserved_bytes": reading.pool(),
        "used_bytes": reading.used,
        "peak_bytes": series.and_then(|series| Some(series.totals?.peak)),
        "total_bytes": series.and_then(|series| series.reading.total),
        "limit_bytes": current.point.and_then(|point| point.limit),
        "allocator_gap_bytes": reading.pool().zip(reading.allocated).map(|(pool, live)| pool.saturating_sub(live)),
        "utilization_ratio": current.share(),
        "fragmentation_ratio": current.fragmentation,
        "num_ooms": risks.ooms,
        "risk_flags": {
            "oom_occurred": risks.ooms > 0,
            "high_utilization": risks.is_full,
            "fragmentation_warning": risks.is_fragmented,
        },
        "verdict": risks.headline,
        "suggestions": risks.suggestions,
        "findings": findings.iter().take(MOST_FINDINGS).map(finding).collect::<Vec<_>>(),
    })
}
