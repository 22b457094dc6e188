//! The diagnostic bundle, in the layout of the Python package's `diagnose`.

mod environment;
mod flags;

use std::io;
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use serde_json::{Value, json};

use self::flags::RiskFlags;
use super::headline::Headline;
use super::status::Status;
use crate::analysis::{Analysis, Assessment};
use crate::model::text::percent;
use crate::model::{
    Finding, Health, Identity, Process, SeriesId, SessionStatus, SessionSummary, Timestamp, Verdict,
};
use crate::store::{Series, Store};
use crate::system::owned;

const MANIFEST: &str = "manifest.json";
const MANIFEST_VERSION: u32 = 2;
/// A longer history is summed up in this many points, each the peak of its stretch.
const MOST_POINTS: u64 = 4096;
const MOST_FINDINGS: usize = 100;
/// The advice of so many findings is listed.
const MOST_ADVISED: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum DiagnoseError {
    #[error("cannot make a bundle in {}: {cause}; choose another --output", output.display())]
    Output { output: PathBuf, cause: io::Error },
    #[error("the bundle in {} is incomplete: {cause}; free some space, or choose another --output", folder.display())]
    Incomplete { folder: PathBuf, cause: UnwrittenFile },
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write {name}: {cause}")]
pub struct UnwrittenFile {
    name: &'static str,
    cause: io::Error,
}

/// Everything that goes into a bundle, copied out so that writing holds no lock.
pub struct Diagnosis {
    session: SessionSummary,
    pub verdict: Verdict,
    /// Why the device could not be judged, unless there is a risk all the same.
    pub failure: Option<String>,
    sentence: String,
    suggestions: Vec<String>,
    /// What of `environment.json` comes from the source rather than from this machine.
    seen: Value,
    timeline: Value,
    summary: Value,
}

impl Diagnosis {
    /// Describes `focus`, or the fullest device. Does no I/O.
    pub fn of(
        store: &Store,
        analysis: &Analysis,
        assessment: &Assessment,
        status: &Status,
        processes: &[Process],
        focus: Option<SeriesId>,
    ) -> Self {
        let (now, verdict) = (Timestamp::now(), assessment.verdict());
        let judged = focus.map(|id| store.series(id)).or_else(|| fullest(store));
        let others: Vec<_> = store.current().filter(|_| focus.is_none()).collect();
        let flags = RiskFlags::of(store, analysis, assessment, judged, &others);
        let (sentence, suggestions) = (sentence(assessment, judged), suggestions(assessment));
        let mut session = match judged {
            Some(Series { origin, first_event, .. }) => {
                SessionSummary::begin(&origin.host, origin.pid, origin.identity.clone(), *first_event)
            }
            None => SessionSummary::begin("unknown", -1, Identity::default(), now),
        };
        session.ended_at = Some(judged.map_or(now, |series| series.last_event));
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
            verdict,
            failure: failure(judged, &others).filter(|_| verdict != Verdict::Risk),
            seen: json!({ "gpu": gpu, "status": status, "processes": rows }),
            timeline: timeline(judged),
            summary: summary(judged, assessment, &flags, &sentence, &suggestions),
            sentence,
            suggestions,
        }
    }

    /// What was found and what to do about it, in a few lines.
    pub fn conclusion(&self) -> String {
        let advice = self.suggestions.iter().filter(|_| self.verdict == Verdict::Risk).take(3);
        advice.fold(self.sentence.clone(), |text, line| format!("{text}\n  {line}"))
    }

    /// Writes the bundle under `output`, or else the working folder, and gives its path.
    pub fn write(&self, output: Option<&Path>) -> Result<PathBuf, DiagnoseError> {
        let folder = new_folder(output).map_err(|error| cannot_use(output, error))?;
        let mut written = Vec::new();
        self.fill(&folder, &mut written).map(|()| folder.clone()).map_err(|cause| {
            let manifest = self.manifest(&written, Some(&cause.to_string()));
            // On a full disk the first manifest's block can still be written over.
            let rewrite = |_| {
                owned::overwrite_json(&folder.join(MANIFEST), owned::in_own_folder, &manifest.to_string())
            };
            save(&folder, MANIFEST, &manifest).or_else(rewrite).ok();
            DiagnoseError::Incomplete { folder: folder.clone(), cause }
        })
    }

    fn fill(&self, folder: &Path, written: &mut Vec<&'static str>) -> Result<(), UnwrittenFile> {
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
        let error = error.or(self.failure.as_deref());
        let has_risk = self.verdict == Verdict::Risk;
        let arguments: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
        let mut manifest = json!({
            "schema_version": MANIFEST_VERSION,
            "version": MANIFEST_VERSION,
            "created_iso": Timestamp::now().format(&TimeZone::UTC, "%Y-%m-%dT%H:%M:%S%.6fZ"),
            "command_line": Process::command_line(&arguments),
            "native_history_enabled": false,
            "files": written.iter().chain([&MANIFEST]).collect::<Vec<_>>(),
            "exit_code": if error.is_some() { 1 } else { 2 * u8::from(has_risk) },
            "risk_detected": has_risk,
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
pub fn check_output(output: Option<&Path>) -> Result<(), DiagnoseError> {
    let existing =
        output.into_iter().flat_map(Path::ancestors).find(|path| path.exists()).unwrap_or(Path::new("."));
    tempfile::tempdir_in(existing).map(drop).map_err(|error| cannot_use(output, error.kind().into()))
}

fn cannot_use(output: Option<&Path>, cause: io::Error) -> DiagnoseError {
    DiagnoseError::Output { output: output.unwrap_or(Path::new(".")).to_owned(), cause }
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

fn save(folder: &Path, name: &'static str, content: &Value) -> Result<(), UnwrittenFile> {
    owned::replace(&folder.join(name), owned::in_own_folder, |file| writeln!(file, "{content:#}"))
        .map_err(|cause| UnwrittenFile { name, cause })
}

fn fullest(store: &Store) -> Option<&Series> {
    let devices = store.current().filter(|series| series.origin.device.memory.is_tracked());
    let fullness = |series: &Series| series.current().point.map(|point| (point.share(), point.pressing()));
    devices.reduce(|best, other| if fullness(other) > fullness(best) { other } else { best })
}

fn failure(judged: Option<&Series>, others: &[&Series]) -> Option<String> {
    let Some(series) = judged else { return Some("no device answered".to_owned()) };
    let has_figures = |series: &Series| series.current().point.is_some();
    // A device that works without a figure of its own, as on unified memory, goes by the host's.
    let goes_by_host = series.health != Health::Unhealthy
        && others.iter().any(|other| other.origin.device.memory.is_limit() && has_figures(other));
    let cause = series.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    (!has_figures(series) && !goes_by_host)
        .then(|| format!("{} gives no figures now{cause}", series.origin.subject()))
}

fn sentence(assessment: &Assessment, judged: Option<&Series>) -> String {
    let fullness = judged.filter(|_| assessment.verdict() == Verdict::Clear).and_then(|series| {
        Some(format!(": {} is {} full", series.origin.subject(), percent(Some(series.current().share()?))))
    });
    Headline::clause(assessment) + &fullness.unwrap_or_default()
}

/// The advice of the worst findings, each line once.
fn suggestions(assessment: &Assessment) -> Vec<String> {
    let mut lines = Vec::new();
    for line in assessment.findings.iter().take(MOST_ADVISED).flat_map(|finding| &finding.advice) {
        if !lines.contains(line) {
            lines.push(line.clone());
        }
    }
    lines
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

fn summary(
    series: Option<&Series>,
    assessment: &Assessment,
    flags: &RiskFlags,
    sentence: &str,
    suggestions: &[String],
) -> Value {
    let current = series.map(Series::current).unwrap_or_default();
    let reading = current.reading;
    let device = series.map(|series| &series.origin.device);
    let finding = |finding: &Finding| {
        json!({
            "kind": finding.kind,
            "severity": finding.severity,
            "subject": finding.origin.subject(),
            "message": finding.message,
            "holder": finding.holder,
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
        "num_ooms": flags.ooms,
        "risk_flags": flags,
        "assessment": assessment.verdict(),
        "unseen": assessment.unseen,
        "verdict": sentence,
        "suggestions": suggestions,
        "findings": assessment.findings.iter().copied().take(MOST_FINDINGS).map(finding).collect::<Vec<_>>(),
    })
}
