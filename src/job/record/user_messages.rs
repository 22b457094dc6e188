//! What the recorder tells the user while the job runs: the probe's state, warnings and a first leak.

use std::collections::BTreeSet;
use std::time::Duration;

use super::context::RunContext;
use super::early_warning::EarlyWarning;
use super::notices::Notices;
use super::sessions::JobSessions;
use super::slurm::SlurmWatch;
use crate::job::slurm_runs::JOB_PREFIX;
use crate::model::Cadence;
use crate::model::text::span;

const NO_PROBE_AFTER: Duration = Duration::from_secs(10);
const NO_PROBE: &str = "No probe has connected: showing driver and process figures only. The job may not be \
    Python, or something resets PYTHONPATH (a wrapper, sudo, a container, another node).";
const MOST_WARNINGS: usize = 20;

pub struct UserMessages<'a> {
    context: RunContext<'a>,
    began: Duration,
    told: BTreeSet<String>,
    early_warning: EarlyWarning,
}

impl<'a> UserMessages<'a> {
    pub fn new(context: RunContext<'a>, began: Duration) -> Self {
        Self { context, began, told: BTreeSet::new(), early_warning: EarlyWarning::default() }
    }

    /// Why the dashboard has no figures from inside the job, if it has none.
    pub fn probe_note(&mut self, sessions: &JobSessions, notices: &Notices, now: Duration) -> Option<String> {
        let RunContext { run, settings, source, .. } = self.context;
        let silence = sessions.silence(now);
        if silence > Cadence::every(settings.interval).overdue() {
            Some(format!(
                "Probe silent for {}, process alive: it is stopped, or a call holds the GIL",
                span(silence)
            ))
        } else if sessions.has_devices() {
            notices.why_driver_only()
        } else if source.probes.is_connected() {
            let metal =
                if cfg!(target_os = "macos") { " (set STORMLOG_PROBE_MPS=1 to sample Metal)" } else { "" };
            Some(format!("Probe connected; no accelerator in use yet{metal}"))
        } else if run.is_inspection {
            // A warning tells why.
            None
        } else if sessions.is_awaiting_probe() && now > self.began + NO_PROBE_AFTER {
            self.tell_once(NO_PROBE);
            Some(NO_PROBE.to_owned())
        } else {
            source.no_probe.clone()
        }
    }

    pub fn warn_early(&mut self, slurm: Option<&SlurmWatch>) {
        let RunContext { run, session, tell, warns_early, .. } = self.context;
        let handle =
            slurm.map_or_else(|| run.id.clone(), |slurm| format!("{JOB_PREFIX}{}", slurm.job().name));
        let line =
            warns_early.then(|| session.read(|tracked| self.early_warning.next(&tracked.analysis, &handle)));
        line.flatten().inspect(|line| tell(line));
    }

    pub fn tell_warnings(&mut self) {
        self.context.session.warnings().iter().for_each(|warning| self.tell_once(warning));
    }

    /// A warning whose count has risen is not a new one.
    fn tell_once(&mut self, warning: &str) {
        if self.told.len() < MOST_WARNINGS
            && self.told.insert(warning.replace(|c: char| c.is_ascii_digit() || c == ',', ""))
        {
            (self.context.tell)(warning);
        }
    }
}
