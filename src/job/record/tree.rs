//! The job's processes, those that left lately, and whether the OOM killer can have chosen one.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rustix::process::Signal;

use crate::collect::process::process_state;
use crate::model::{Bytes, Holder, JobState, OomCause, Process};

const KEPT_FOR: Duration = Duration::from_secs(20);
const MOST_HOLDERS: usize = 8;

pub struct DepartedProcess {
    /// When it was first missed.
    pub when: Duration,
    pub process: Process,
    /// How it ended, if its parent had not collected that yet.
    state: Option<JobState>,
    /// What the whole job held when it was last seen.
    job_total: Bytes,
}

#[derive(Default)]
pub struct JobTree {
    current: Vec<Process>,
    departed: VecDeque<DepartedProcess>,
    /// By parent: the peak of the largest child that it has waited for, and when that last rose.
    child_peaks: BTreeMap<u32, (Duration, Bytes)>,
}

impl JobTree {
    pub fn update(&mut self, processes: &[Process], now: Duration) {
        let mut before = std::mem::replace(&mut self.current, processes.to_vec());
        // The table also lists pids that a driver reports and that are not visible from here.
        before.retain(|process| process.name.is_some());
        let job_total = before.iter().filter_map(held).fold(Bytes(0), Bytes::saturating_add);
        before.retain(|old| processes.iter().all(|new| new.pid != old.pid));
        let departed = |process: Process| DepartedProcess {
            when: now,
            state: process_state(process.pid),
            process,
            job_total,
        };
        self.departed.extend(before.into_iter().map(departed));
        self.departed.retain(|departed| now < departed.when + KEPT_FOR);
        let is_known = |pid: u32| processes.iter().any(|process| process.pid == pid);
        self.child_peaks.retain(|parent, (rose, _)| is_known(*parent) || now < *rose + KEPT_FOR);
    }

    pub fn note_child_peak(&mut self, parent: u32, peak: Bytes, now: Duration) {
        if self.child_peaks.get(&parent).is_none_or(|(_, known)| peak > *known) {
            self.child_peaks.insert(parent, (now, peak));
        }
    }

    /// The processes that left within `slack` of a kill and can have been its victim, the largest first.
    /// `limit` is the one that was met, if that is known.
    pub fn victims(&self, killed: Duration, slack: Duration, limit: Option<Bytes>) -> Vec<&DepartedProcess> {
        let is_victim = |departed: &&DepartedProcess| match departed.state {
            _ if departed.when.abs_diff(killed) > slack => false,
            Some(JobState::Signalled(signal)) => signal == Signal::KILL.as_raw(),
            Some(_) => false,
            None => limit.is_none_or(|limit| self.was_the_kernels_choice(departed, limit, killed)),
        };
        let mut victims: Vec<_> = self.departed.iter().filter(is_victim).collect();
        victims.sort_by_key(|departed| std::cmp::Reverse(departed.process.rss));
        victims
    }

    /// The kernel kills the largest process. Whatever else filled the limit had at most the room
    /// that the job left, so a process larger than that was chosen before any other program's.
    fn was_the_kernels_choice(&self, departed: &DepartedProcess, limit: Bytes, killed: Duration) -> bool {
        let seen = departed.process.rss.unwrap_or(Bytes(0));
        // It may have grown since it was last seen, which only its parent learns.
        let peak = departed.process.parent.and_then(|parent| self.child_peaks.get(&parent));
        let peak = peak.filter(|(rose, _)| *rose + Duration::from_secs(1) >= killed);
        let size = peak.map_or(seen, |(_, peak)| seen.max(*peak));
        let room = limit.saturating_sub(departed.job_total.saturating_add(size.saturating_sub(seen)));
        // Page tables and files in memory take some of a limit too.
        size.0 + limit.0 / 10 >= room.0
    }

    /// The parent of a process that has left.
    pub fn parent_of(&self, pid: u32) -> Option<u32> {
        self.departed.iter().rfind(|departed| departed.process.pid == pid)?.process.parent
    }

    /// The others on the card that ran out, or the job's largest processes on the host.
    pub fn holders(&self, cause: OomCause, card: Option<i32>, pid: Option<u32>) -> Vec<Holder> {
        let bytes = |process: &Process| match cause {
            OomCause::Device if Some(process.pid) == pid => None,
            // An unseen pid may be this very process, under its number outside a container.
            OomCause::Device => {
                process.name.as_ref().and(process.devices.iter().find(|on| Some(on.device_id) == card)?.used)
            }
            OomCause::Host => held(process),
            OomCause::Shm => None,
        };
        let lately = self.current.iter().chain(self.departed.iter().map(|departed| &departed.process));
        let mut holders: Vec<_> =
            lately.filter_map(|process| Some(holder(process, bytes(process)?))).collect();
        holders.sort_by_key(|holder| std::cmp::Reverse(holder.bytes));
        holders.truncate(if cause == OomCause::Host && holders.len() == 1 { 0 } else { MOST_HOLDERS });
        holders
    }
}

fn held(process: &Process) -> Option<Bytes> {
    process.pss.or(process.rss)
}

pub fn holder(process: &Process, bytes: Bytes) -> Holder {
    Holder { name: process.name.clone(), pid: Some(process.pid), rank: process.rank, bytes }
}

#[test]
fn a_process_that_left_near_a_kill_is_its_victim_only_if_it_was_large_enough() {
    // No process has these pids, so how they ended cannot be seen.
    const PARENT: u32 = 5_000_000;
    let process = |pid: u32, mib: u64| -> Process {
        let listed = serde_json::json!({
            "pid": pid, "parent": PARENT, "name": "python", "devices": [], "rss": Bytes::mib(mib),
            "identity": { "Ok": { "pid": pid, "started": 1 } },
        });
        serde_json::from_value(listed).unwrap()
    };
    let second = Duration::from_secs;
    for (worker, peak, killed, is_victim) in
        [(150, 0, 10, true), (35, 35, 10, false), (35, 170, 10, true), (150, 0, 5, false)]
    {
        let mut tree = JobTree::default();
        tree.update(&[process(PARENT, 30), process(PARENT + 1, worker)], second(9));
        tree.update(&[process(PARENT, 30)], second(10));
        tree.note_child_peak(PARENT, Bytes::mib(peak), second(10));
        let victims = tree.victims(second(killed), second(3), Some(Bytes::mib(200)));
        assert_eq!(!victims.is_empty(), is_victim, "{worker} MiB, {peak} at its peak");
    }
}
