//! Writing the bundles of OOMs and snapshots. It blocks on the disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use super::cause::FailureReport;
use crate::format::pprof::Profile;
use crate::format::probe::Profiles;
use crate::model::{
    Bytes, CallSite, Event, EventKind, Failure, OomCause, Origin, SessionSummary, Severity, Timestamp,
};
use crate::output::bundle::{BundleError, BundleFolder, BundleInfo, SNAPSHOT};
use crate::source::Snapshot;
use crate::system::owned;

pub struct Bundles {
    folder: BundleFolder,
    /// Where the probes leave their files.
    inbox: PathBuf,
    /// Every site of the previous snapshot.
    previous: Mutex<Option<Vec<CallSite>>>,
}

impl Bundles {
    pub fn new(folder: BundleFolder, inbox: PathBuf) -> Self {
        Self { folder, inbox, previous: Mutex::default() }
    }

    /// The event for a report. This alone does no I/O.
    pub fn event(report: &FailureReport, origin: &Arc<Origin>, bundle: Option<&Path>) -> Event {
        let trigger = trigger(&report.failure);
        let context = match (&trigger, &report.failure.ending) {
            (Some(trigger), _) => format!("OOM detected ({trigger})"),
            (None, ending) => format!("The process {}", ending.as_deref().unwrap_or("died")),
        };
        let bundle = bundle.map(|path| path.display().to_string());
        let failure = Failure { trigger, bundle, ..report.failure.clone() };
        let event = Event::failed(report.time, report.kind.clone(), Arc::clone(origin), failure);
        let severity = if report.failure.recovered { Some(Severity::Info) } else { event.severity };
        Event { severity, ..event.with_context(context) }
    }

    /// Writes the bundle of a report that is worth one. Gives its event, and any error besides.
    pub fn write_failure(
        &self,
        mut report: FailureReport,
        origin: &Arc<Origin>,
        session: &SessionSummary,
        mut history: Vec<Event>,
    ) -> (Event, Option<BundleError>) {
        let attachments = self.paths(&report.profiles);
        report.failure.call_sites = CallSite::worth_listing(&sites_of(&report.profiles, &attachments));
        let written = trigger(&report.failure).filter(|_| report.is_first).map(|reason| {
            let info = BundleInfo {
                time: report.time,
                session,
                backend: backend(&attachments, &origin.device.backend),
                reason: &reason,
                exception: report.failure.exception.as_ref(),
                context: report.failure.label.as_deref(),
                custom: report
                    .metadata
                    .clone()
                    .filter(serde_json::Value::is_object)
                    .unwrap_or_else(|| json!({})),
                attachments: &attachments,
            };
            self.folder.write(&info, |path| {
                // The census of an OOM is taken just after it.
                history.retain(|earlier| earlier.time <= report.time || earlier.kind == EventKind::Census);
                for earlier in &mut history {
                    earlier.time = earlier.time.min(report.time);
                }
                history.push(Self::event(&report, origin, Some(path)));
                history
            })
        });
        self.discard(&report.profiles);
        let path = written.as_ref().and_then(|path| path.as_deref().ok());
        (Self::event(&report, origin, path), written.and_then(Result::err))
    }

    /// Writes a bundle without an OOM, and compares its sites with the previous one's.
    pub fn write_snapshot(
        &self,
        profiles: &Profiles,
        origin: &Origin,
        session: &SessionSummary,
        history: Vec<Event>,
    ) -> Result<Snapshot, BundleError> {
        let mut previous = self.previous.lock();
        let attachments = self.paths(profiles);
        let all = sites_of(profiles, &attachments);
        let mut sites = CallSite::worth_listing(&all);
        for site in &mut sites {
            site.growth = previous.as_ref().map(|previous| {
                let before =
                    previous.iter().find(|old| old.place() == site.place()).map_or(Bytes(0), |old| old.bytes);
                (site.bytes.0 as i64).saturating_sub(before.0 as i64)
            });
        }
        *previous = Some(all).filter(|all| !all.is_empty()).or(previous.take());
        let info = BundleInfo {
            time: Timestamp::now(),
            session,
            backend: backend(&attachments, &origin.device.backend),
            reason: SNAPSHOT,
            exception: None,
            context: None,
            custom: json!({ "call_sites": sites }),
            attachments: &attachments,
        };
        let bundle = self.folder.write(&info, |_| history);
        self.discard(profiles);
        let note = Some(profiles.errors.join("; ")).filter(|errors| !errors.is_empty());
        Ok(Snapshot { bundle: bundle?, sites, note })
    }

    pub fn discard(&self, profiles: &Profiles) {
        self.paths(profiles).into_iter().for_each(|path| _ = owned::remove(&path, owned::in_own_folder));
    }

    /// Only plain files within the inbox are taken.
    fn paths(&self, profiles: &Profiles) -> Vec<PathBuf> {
        let bare = profiles.files.iter().filter(|name| !name.contains('/'));
        bare.map(|name| self.inbox.join(name))
            .filter(|path| path.symlink_metadata().is_ok_and(|found| found.is_file()))
            .collect()
    }
}

/// What the package calls an OOM's reason. Any other failure has none.
fn trigger(failure: &Failure) -> Option<String> {
    let cause = failure.cause?;
    Some(match failure.exception.as_ref().filter(|error| !error.name.is_empty()) {
        Some(error) if matches!(error.module.as_str(), "" | "builtins") => error.name.clone(),
        Some(error) => format!("{}.{}", error.module, error.name),
        None if cause == OomCause::Host && failure.ending.is_some() && failure.address_limit.is_none() => {
            "oom_kill".to_owned()
        }
        None => format!("out_of_memory:{}", json!(cause).as_str().unwrap_or_default()),
    })
}

fn is_jax_profile(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "prof")
}

/// The package names a JAX bundle after the framework, and any other after the device.
fn backend<'a>(attachments: &[PathBuf], device: &'a str) -> &'a str {
    if attachments.iter().any(|path| is_jax_profile(path)) { "jax" } else { device }
}

fn sites_of(profiles: &Profiles, attachments: &[PathBuf]) -> Vec<CallSite> {
    let read = attachments
        .iter()
        .filter(|path| is_jax_profile(path))
        .filter_map(|path| Profile::read(&fs::read(path).ok()?).ok());
    CallSite::merge(read.flat_map(|profile| profile.sites()).chain(profiles.sites.iter().cloned()))
}
