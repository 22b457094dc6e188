//! Asking the judge for rulings, and recording them with what else the recorder saw.

use std::time::Duration;

use super::{UNREPORTED, Watch};
use crate::analysis::oom::{Figures, Holder, NEARLY_FULL, Witnessed};
use crate::format::probe::Profiles;
use crate::job::judge::{Hearing, Ruling, after_kill};
use crate::job::output::{Tail, final_oom};
use crate::model::{Event, JobState, OomCause, Pool, Process, Timestamp};
use crate::source::Snapshot;
use crate::store::Cursor;

impl Watch<'_> {
    pub(super) fn hold_hearing(&mut self, now: Duration) {
        let signs = self.kernel.look(now);
        let is_over = self.view.state != JobState::Running;
        let unreported = self.kernel.struck().filter(|struck| is_over || now > *struck + UNREPORTED);
        if !self.judge.is_idle() || unreported.is_some() {
            let (state, log) = (self.view.state.clone(), self.run.output());
            let output = || final_oom(&Tail::new(&log).read(now, true));
            let hearing =
                Hearing { now, signs, host_was_full: self.host_was_full(), job: &state, output: &output };
            let mut rulings = self.judge.rule(&hearing, self.run.job_pid);
            if rulings.is_empty() {
                rulings.extend(unreported.and_then(|struck| self.unreported_kill(struck, &hearing)));
            }
            for ruling in rulings {
                self.publish(ruling);
            }
        }
        if !is_over {
            self.roster.dismiss(|link| self.judge.awaits(link));
        }
    }

    /// A pool whose worker is OOM-killed waits for it for ever, and says nothing.
    fn unreported_kill(&self, struck: Duration, hearing: &Hearing) -> Option<Ruling> {
        let slack = 2 * self.settings.interval + Duration::from_secs(2);
        let near = self.departed.iter().filter(|(when, _)| when.abs_diff(struck) <= slack);
        let (when, victim) = near
            .filter(|(_, process)| process.pid != self.run.job_pid)
            .max_by_key(|(_, process)| process.rss)?;
        let witnessed = after_kill(hearing, true, format!("lost {}", name(victim)));
        let link = victim.parent.and_then(|parent| self.roster.link_of(parent));
        let time = Timestamp::now().minus(hearing.now.saturating_sub(*when));
        Some(Ruling::plain(link, time, Witnessed { suspected: true, ..witnessed }))
    }

    fn host_was_full(&self) -> bool {
        self.session.read(|tracked| {
            let mut hosts = tracked.store.current().filter(|series| series.origin.device.pool == Pool::Host);
            hosts.any(|series| series.latest.and_then(|latest| latest.share()) > Some(NEARLY_FULL))
        })
    }

    fn publish(&mut self, mut ruling: Ruling) {
        let cause = ruling.witnessed.cause;
        let named = || Figures::read(&ruling.exception.as_ref()?.message).device;
        let (origin, card) = self.roster.scene(ruling.link, cause, ruling.raised.device.or_else(named));
        let pid = ruling.link.and_then(|link| self.roster.witness(link)).map(|witness| witness.pid);
        ruling.witnessed.holders = self.holders(cause, card, pid);
        if cause == Some(OomCause::Host) {
            self.kernel.explained();
        }
        self.flush();
        let session = self.roster.summary_of(&origin);
        let (event, failure) = self.archive.record(&ruling, &origin, &session, || self.history(1));
        self.roster.write(event);
        self.warn("bundle", failure);
    }

    /// The others on the card that ran out, or the job's largest processes on the host.
    fn holders(&self, cause: Option<OomCause>, card: Option<i32>, pid: Option<u32>) -> Vec<Holder> {
        let held = |process: &Process| match cause? {
            OomCause::Device if Some(process.pid) == pid => None,
            // An unseen pid may be this very process, under its number outside a container.
            OomCause::Device => {
                process.name.as_ref().and(process.devices.iter().find(|on| Some(on.device_id) == card)?.used)
            }
            OomCause::Host => process.pss.or(process.rss),
            OomCause::Shm => None,
        };
        let lately = self.processes.iter().chain(self.departed.iter().map(|(_, process)| process));
        let mut holders: Vec<_> = lately
            .filter_map(|process| Some(Holder { name: name(process), bytes: held(process)? }))
            .collect();
        holders.sort_by_key(|holder| std::cmp::Reverse(holder.bytes));
        holders.truncate(if cause == Some(OomCause::Host) && holders.len() == 1 { 0 } else { 8 });
        holders
    }

    pub(super) fn snapshot(&mut self, profiles: &Profiles) -> Result<Snapshot, String> {
        self.flush();
        let (origin, _) = self.roster.scene(self.roster.link_of(self.run.job_pid), None, None);
        let (session, history) = (self.roster.summary_of(&origin), self.history(0));
        self.archive.snapshot(profiles, &origin, &session, history)
    }

    /// The latest events, leaving room in the bundle for `more`.
    fn history(&self, more: usize) -> Vec<Event> {
        let mut events = self.session.poll_at_most(Cursor::default(), usize::MAX).events;
        events.split_off((events.len() + more).saturating_sub(self.settings.oom_events))
    }
}

fn name(process: &Process) -> String {
    let rank = process.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
    format!("{} (pid {}{rank})", process.name.as_deref().unwrap_or("a process"), process.pid)
}
