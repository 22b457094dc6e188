//! What is known about the job's probed processes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::JobSessions;
use super::process::ProbedProcess;
use crate::job::record::facts::ProcessFacts;
use crate::probe::Link;

impl JobSessions {
    pub(super) fn has_series(&self, link: Link) -> bool {
        self.in_main == Some(link) || self.writers.contains_key(&link)
    }

    /// Workers inherit their rank's variables.
    pub(super) fn is_rank(&self, link: Link) -> bool {
        self.processes.get(&link).is_some_and(|process| {
            let is_its_rank =
                |other: &ProbedProcess| other.pid == process.parent && other.identity == process.identity;
            process.identity != self.main.summary.identity
                && !process.is_fork_of_rank
                && !self.processes.values().any(is_its_rank)
        })
    }

    pub fn facts_of(&self, link: Link) -> Option<ProcessFacts> {
        let process = self.processes.get(&link)?;
        Some(ProcessFacts {
            pid: process.pid,
            connected: process.connected,
            is_rank: self.is_rank(link),
            has_series: self.has_series(link),
            said_bye: process.said_bye,
            has_python_parent: self.link_of(process.parent).is_some(),
            last_alive: process.last_sent,
            phase: process.phase(),
        })
    }

    pub fn pid_of(&self, link: Link) -> Option<u32> {
        Some(self.processes.get(&link)?.pid)
    }

    pub fn link_of(&self, pid: u32) -> Option<Link> {
        self.processes.iter().rfind(|(_, process)| process.pid == pid).map(|(link, _)| *link)
    }

    pub fn has_devices(&self) -> bool {
        self.processes.values().any(|process| !process.allocators.is_empty())
    }

    pub fn is_awaiting_probe(&self) -> bool {
        self.unprobed.awaiting_probe.is_some()
    }

    /// The longest time for which a living process with a series has said nothing.
    pub fn silence(&self, now: Duration) -> Duration {
        let living = self
            .processes
            .iter()
            .filter(|(link, process)| !process.gone && !process.said_bye && self.has_series(**link));
        living.map(|(_, process)| now.saturating_sub(process.last_received)).max().unwrap_or_default()
    }

    pub fn why_driver_only(&self, link: Link) -> Option<String> {
        self.processes.get(&link)?.why_driver_only()
    }

    /// What the screen calls each of a process's devices, by the probe's key for it.
    pub fn labels(&self, link: Link) -> BTreeMap<String, String> {
        let allocators = self.processes.get(&link).into_iter().flat_map(|process| &process.allocators);
        allocators.map(|known| (known.facts.key.clone(), known.device.label())).collect()
    }
}
