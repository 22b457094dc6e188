//! Turns rulings and snapshots into events and bundles.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;

use super::judge::Ruling;
use crate::analysis::oom::{SITES_KEY, WITNESSED_KEY};
use crate::format::pprof::Profile;
use crate::format::probe::Profiles;
use crate::model::{
    Bytes, CallSite, Event, EventKind, OomCause, Origin, SessionSummary, Severity, Timestamp,
};
use crate::output::bundle::{Cover, SNAPSHOT, Shelf};
use crate::source::Snapshot;

const NO_SITES: &str = "no call sites: they come from JAX, or from a run with --trace-allocations";

pub struct Archive {
    shelf: Shelf,
    /// Where the probes leave their files.
    inbox: PathBuf,
    /// Every site of the previous snapshot.
    previous: Option<Vec<CallSite>>,
}

impl Archive {
    pub fn new(shelf: Shelf, inbox: PathBuf) -> Self {
        Self { shelf, inbox, previous: None }
    }

    /// The event for a ruling, and why its bundle could not be written, if it could not.
    /// `history` gives the latest events.
    pub fn record(
        &self,
        ruling: &Ruling,
        origin: &Arc<Origin>,
        session: &SessionSummary,
        history: impl FnOnce() -> Vec<Event>,
    ) -> (Event, Option<String>) {
        let Ruling { witnessed, exception, raised, time, .. } = ruling;
        let attachments = self.paths(&ruling.profiles);
        let sites = CallSite::worth_listing(&sites_of(&ruling.profiles, &attachments));
        let reason =
            witnessed.cause.map(|cause| match exception.as_ref().filter(|error| !error.name.is_empty()) {
                Some(error) if matches!(error.module.as_str(), "" | "builtins") => error.name.clone(),
                Some(error) => format!("{}.{}", error.module, error.name),
                None if cause == OomCause::Host && witnessed.ending.is_some() => "oom_kill".to_owned(),
                None => format!("out_of_memory:{}", json!(cause).as_str().unwrap_or_default()),
            });
        let event = |bundle: Option<&Path>| {
            let metadata = json!({
                "oom_reason": reason,
                "oom_dump_path": bundle.map(|path| path.display().to_string()),
                "exception_type": exception.as_ref().map(|error| &error.name),
                "exception_module": exception.as_ref().map(|error| &error.module),
                "exception_message": exception.as_ref().map(|error| &error.message),
                "context": raised.context,
                SITES_KEY: sites,
                WITNESSED_KEY: witnessed,
            });
            let (kind, context) = match &reason {
                Some(reason) => (EventKind::Error, format!("OOM detected ({reason})")),
                None => (
                    EventKind::Died,
                    format!("The process {}", witnessed.ending.as_deref().unwrap_or("died")),
                ),
            };
            let event =
                Event::new(*time, kind, Arc::clone(origin)).with_context(context).with_metadata(&metadata);
            Event {
                severity: if witnessed.recovered { Some(Severity::Warning) } else { event.severity },
                ..event
            }
        };
        let written = reason.as_deref().filter(|_| ruling.is_first).map(|reason| {
            let cover = Cover {
                time: *time,
                session,
                backend: backend(&attachments, &origin.device.backend),
                reason,
                exception: exception.as_ref(),
                context: raised.context.as_deref(),
                custom: raised
                    .metadata
                    .clone()
                    .filter(serde_json::Value::is_object)
                    .unwrap_or_else(|| json!({})),
                attachments: &attachments,
            };
            self.shelf.write(&cover, |path| {
                let mut events = history();
                events.retain(|earlier| earlier.time <= *time);
                events.push(event(Some(path)));
                events
            })
        });
        self.discard(&ruling.profiles);
        (event(written.as_ref().and_then(|path| path.as_deref().ok())), written.and_then(Result::err))
    }

    /// Writes a bundle without an OOM, and compares its sites with the previous one's.
    pub fn snapshot(
        &mut self,
        profiles: &Profiles,
        origin: &Origin,
        session: &SessionSummary,
        history: Vec<Event>,
    ) -> Result<Snapshot, String> {
        let attachments = self.paths(profiles);
        let all = sites_of(profiles, &attachments);
        let mut sites = CallSite::worth_listing(&all);
        for site in &mut sites {
            site.growth = self.previous.as_ref().map(|previous| {
                let before =
                    previous.iter().find(|old| old.place() == site.place()).map_or(Bytes(0), |old| old.bytes);
                (site.bytes.0 as i64).saturating_sub(before.0 as i64)
            });
        }
        self.previous = Some(all).filter(|all| !all.is_empty()).or(self.previous.take());
        let cover = Cover {
            time: Timestamp::now(),
            session,
            backend: backend(&attachments, &origin.device.backend),
            reason: SNAPSHOT,
            exception: None,
            context: None,
            custom: json!({ SITES_KEY: sites }),
            attachments: &attachments,
        };
        let bundle = self.shelf.write(&cover, |_| history);
        self.discard(profiles);
        let note = match &profiles.errors[..] {
            [] => sites.is_empty().then(|| NO_SITES.to_owned()),
            errors => Some(errors.join("; ")),
        };
        Ok(Snapshot { bundle: bundle?, sites, note })
    }

    pub fn discard(&self, profiles: &Profiles) {
        self.paths(profiles).into_iter().for_each(|path| _ = fs::remove_file(path));
    }

    /// Only plain files within the inbox are taken.
    fn paths(&self, profiles: &Profiles) -> Vec<PathBuf> {
        let bare = profiles.files.iter().filter(|name| !name.contains('/'));
        bare.map(|name| self.inbox.join(name))
            .filter(|path| path.symlink_metadata().is_ok_and(|found| found.is_file()))
            .collect()
    }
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
