//! Gathering the evidence about a target, having its failures decided, and turning them into events.

use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;

use super::bundles::Bundles;
use super::cause::{Causes, DeathEvidence, FailureReport};
use super::disk::DiskThread;
use super::facts::ProcessFacts;
use super::kernel::KernelMonitor;
use super::printed::final_oom;
use super::target::Target;
use super::tree::{JobTree, holder};
use crate::collect::process::process_state;
use crate::job::output::OutputTail;
use crate::model::{Bytes, Event, Failure, JobState, Now, OomCause, Origin, SessionSummary, Timestamp};
use crate::probe::Link;
use crate::source::Update;

/// A DataLoader reports its worker's death within 5 s. For a kill that nobody has reported by now,
/// the victim is looked for among the processes that left.
const UNREPORTED: Duration = Duration::from_secs(8);
/// `/proc` can show a killed process as running for this long, if it is inside a driver.
const KILL_DELAY: Duration = Duration::from_secs(2);
/// How long the disk is waited for while the job runs, and once there is nothing else to do.
const DISK_TIMEOUT: Duration = Duration::from_secs(3);
const FINAL_DISK_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Failures {
    pub causes: Causes,
    pub kernel: KernelMonitor,
    pub tree: JobTree,
    pub bundles: Arc<Bundles>,
    target: Target,
    disk: DiskThread,
    interval: Duration,
    /// When `/proc` last showed the target as running.
    seen_running: Option<Timestamp>,
    has_ended: bool,
}

impl Failures {
    pub fn new(
        target: Target,
        kernel: KernelMonitor,
        bundles: Bundles,
        disk: DiskThread,
        interval: Duration,
    ) -> Self {
        let (causes, tree) = Default::default();
        let bundles = Arc::new(bundles);
        Self { causes, kernel, tree, bundles, target, disk, interval, seen_running: None, has_ended: false }
    }

    /// The reports that are due while the target runs, or `None` if an attached one has ended. The
    /// end of a spawned one comes from waiting for it.
    pub fn check(&mut self, now: Now) -> Option<Vec<FailureReport>> {
        let pid = self.target.pid();
        if process_state(pid) == Some(JobState::Running) {
            self.seen_running = Some(now.wall);
            self.kernel.note_process(pid);
        } else if matches!(self.target, Target::Attached { .. }) {
            return None;
        }
        Some(self.decide(&JobState::Running, now))
    }

    /// The reports for the target's end. `state` is `None` if that could not be seen, and `probe`
    /// is the one in the target's own process.
    pub fn conclude(
        &mut self,
        state: Option<&JobState>,
        probe: Option<(Link, ProcessFacts)>,
        now: Now,
    ) -> Vec<FailureReport> {
        let killed = JobState::Signalled(Signal::KILL.as_raw());
        // One whose probe took its leave was not killed.
        let state = state.or(probe.as_ref().filter(|(_, facts)| facts.said_bye).and(Some(&JobState::Ended)));
        let job = state.cloned().unwrap_or(killed.clone());
        // Without its output and its parent's view, any other ending says nothing about memory.
        if matches!(self.target, Target::Attached { .. }) && job != killed {
            return Vec::new();
        }
        let delay = if state.is_some() { KILL_DELAY } else { Duration::ZERO };
        let last_alive = self.seen_running.map(|seen| seen.minus(delay));
        let (link, facts) = probe.unzip();
        let facts =
            facts.unwrap_or(ProcessFacts { pid: self.target.pid(), last_alive, ..ProcessFacts::default() });
        self.causes.ended(link, facts, Some(job.clone()), now);
        self.has_ended = true;
        let mut reports = self.decide(&job, now);
        // It may as well have finished just as another process was killed.
        reports.retain(|report| state.is_some() || report.failure.cause.is_some());
        for report in reports.iter_mut().filter(|_| state.is_none()) {
            (report.failure.suspected, report.failure.ending) = (true, Some("vanished".to_owned()));
        }
        reports
    }

    fn decide(&mut self, job: &JobState, now: Now) -> Vec<FailureReport> {
        let (kernel, timeout) = (self.kernel.read(now), self.disk_timeout());
        let kill = self.kernel.unexplained_kill();
        let limit = self.kernel.counters.limit.or(kernel.full_host.map(|host| host.limit));
        let slack = 2 * self.interval + Duration::from_secs(2);
        let victims = kill.map(|kill| self.tree.victims(kill.steady, slack, limit)).unwrap_or_default();
        let output = || {
            let Target::Spawned { output: Some(file), .. } = self.target.clone() else { return None };
            let read = move || OutputTail::new(&file.path, file.start).read(now.steady, true);
            final_oom(&self.disk.wait_for(timeout, read)?)
        };
        let fits_the_kill = |pid: u32| victims.iter().any(|victim| victim.process.pid == pid);
        let job_pid = self.target.pid();
        let evidence = DeathEvidence {
            now: now.steady,
            kernel,
            job,
            job_pid,
            output: &output,
            fits_the_kill: &fits_the_kill,
        };
        let mut reports = self.causes.decide(&evidence);

        // A pool whose worker is OOM-killed waits for it for ever, and says nothing.
        let is_kill = |report: &FailureReport| {
            report.failure.cause == Some(OomCause::Host) && report.failure.ending.is_some()
        };
        let is_due = kill.is_some_and(|kill| self.has_ended || now.steady > kill.steady + UNREPORTED);
        let has_fatal_oom =
            reports.iter().any(|report| report.failure.cause.is_some() && !report.failure.recovered);
        let victim = victims.iter().find(|victim| victim.process.pid != job_pid);
        if let Some(victim) = victim.filter(|_| is_due && !has_fatal_oom) {
            let ending = format!("lost {}", holder(&victim.process, Bytes(0)));
            let failure = evidence.after_kill(true, None, ending);
            let failure = Failure { suspected: true, pid: Some(victim.process.pid), ..failure };
            let time = now.wall.minus(now.steady.saturating_sub(victim.when));
            reports.push(FailureReport::new(None, time, failure));
        }
        for report in reports.iter_mut().filter(|report| is_kill(report)) {
            // A parent may notice a kill seconds after the kernel's count has risen.
            report.time = report.time.min(kernel.killed_at.unwrap_or(report.time));
            self.kernel.forget_kills();
        }
        reports
    }

    fn disk_timeout(&self) -> Duration {
        if self.has_ended { FINAL_DISK_TIMEOUT } else { DISK_TIMEOUT }
    }

    /// The event for a report, and the warning about its bundle. `card` is the driver's index of
    /// its device, and `history` the latest events.
    pub fn record(
        &self,
        mut report: FailureReport,
        (origin, card): (Arc<Origin>, Option<i32>),
        session: SessionSummary,
        history: Vec<Event>,
    ) -> (Event, Update) {
        let Failure { cause, pid, recovered, ending, .. } = &report.failure;
        tracing::info!(?pid, ?cause, recovered, ?ending, kind = report.kind.name(), "a failure was found");
        report.failure.holders = cause.map(|cause| self.tree.holders(cause, card, *pid)).unwrap_or_default();
        let without_bundle = Bundles::event(&report, &origin, None);
        let bundles = Arc::clone(&self.bundles);
        let write = move || bundles.write_failure(report, &origin, &session, history);
        let (event, warning) = match self.disk.wait_for(self.disk_timeout(), write) {
            Some((event, error)) => (event, error.map(|error| error.to_string())),
            None => (without_bundle, Some("the disk is slow, so a bundle is still being written".to_owned())),
        };
        (event, Update::Warning { topic: "bundle".to_owned(), text: warning })
    }
}
