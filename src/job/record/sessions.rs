//! Which session each figure of a job belongs to.
//!
//! The main session has the job's process tree and the host's limits. A job of one process records
//! its devices and phases there too. Each rank has a session of its own, and so have the cards that
//! no probe accounts for.

mod allocator;
mod cards;
mod lookups;
mod outside;
mod process;
mod ranks;
mod training;
mod unprobed;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use self::cards::Cards;
use self::process::{HostSample, ProbedProcess, host_origin, is_fork_of_rank};
use self::ranks::identity_in_job;
use self::training::Training;
use self::unprobed::UnprobedCards;
use self::writer::SessionWriter;
use crate::analysis::batch::{Room, breakdown};
use crate::collect::process::anonymous;
use crate::config::Settings;
use crate::format::probe::{Counters, DeviceFacts, PhaseChange};
use crate::model::{
    Event, Extras, Identity, JobState, Memory, OomCause, Origin, Pool, Process, RunId, SessionSummary, Stall,
    Timestamp, TrainingFacts,
};
use crate::probe::Link;
use crate::source::{Feed, Update};

/// Starts sampling a process's tree, for as long as the feed stays open.
type StartSampler = Box<dyn Fn(Link, u32) -> Option<Feed>>;

pub struct JobSessions {
    main: SessionWriter,
    /// The process that records in the main session.
    in_main: Option<Link>,
    /// False once ranks have taken over: their sum would pass for rank 0.
    shows_tree: bool,
    tree: Option<Event>,
    processes: BTreeMap<Link, ProbedProcess>,
    writers: BTreeMap<Link, SessionWriter>,
    cards: Cards,
    unprobed: UnprobedCards,
    expects_probe: bool,
    /// The identity that this process's own environment gives, which flags may have replaced.
    inherited: Identity,
    start_sampler: StartSampler,
    /// What is ready for the session.
    pub out: Vec<Update>,
}

impl JobSessions {
    pub fn new(
        run: &RunId,
        job: &SessionSummary,
        settings: &Settings,
        expects_probe: bool,
        now: Duration,
        start_sampler: StartSampler,
    ) -> Self {
        let writer =
            || SessionWriter::new(run.clone(), &job.host, job.pid, job.identity.clone(), settings.interval);
        Self {
            main: writer(),
            in_main: None,
            shows_tree: true,
            tree: None,
            processes: BTreeMap::new(),
            writers: BTreeMap::new(),
            cards: Cards::default(),
            unprobed: UnprobedCards::new(writer(), expects_probe.then_some(now)),
            expects_probe,
            inherited: Settings::default().identity,
            start_sampler,
            out: Vec::new(),
        }
    }

    pub fn hello(
        &mut self,
        link: Link,
        pid: u32,
        parent: u32,
        launcher: &BTreeMap<String, String>,
        now: Duration,
    ) {
        let own = Identity::from_launcher(|name| launcher.get(name).cloned());
        let identity = identity_in_job(&own, &self.main.summary, &self.inherited);
        self.unprobed.awaiting_probe = None;
        let process = self
            .processes
            .entry(link)
            .or_insert_with(|| ProbedProcess::new(pid, parent, identity.clone(), now));
        process.identity = identity;
        process.is_fork_of_rank = is_fork_of_rank(pid, own.rank);
    }

    /// Notes a message of any kind, which the process sent at `time`.
    pub fn note_message(&mut self, link: Link, time: Timestamp, now: Duration) {
        if let Some(process) = self.processes.get_mut(&link) {
            (process.last_received, process.last_sent) = (now, Some(time));
        }
    }

    pub fn device(&mut self, link: Link, facts: DeviceFacts) {
        if let Some(process) = self.processes.get_mut(&link) {
            process.add_device(facts, &self.cards);
            self.assign_session(link);
        }
    }

    /// Gives the index of a device whose count of OOMs has risen.
    pub fn sample(&mut self, link: Link, time: Timestamp, devices: Vec<Counters>) -> Option<i32> {
        // With no accelerator to wait for, a rank's host memory is what there is to show.
        if self.cards.is_empty() && self.tree.is_some() && self.is_rank(link) && !self.has_series(link) {
            self.assign_session(link);
        }
        let process = self.processes.get_mut(&link)?;
        process.join(&self.cards);
        self.unprobed.note_joined(&process.cards_accounted_for(&self.cards), process.pid);
        let writer = self.writers.get_mut(&link).unwrap_or(&mut self.main);
        process.sample(time, devices, &self.cards, writer, &mut self.out)
    }

    pub fn phase(&mut self, link: Link, time: Timestamp, change: &PhaseChange) {
        self.assign_session(link);
        if let Some(process) = self.processes.get_mut(&link) {
            let writer = self.writers.get_mut(&link).unwrap_or(&mut self.main);
            process.change_phase(time, change, &self.cards, writer, &mut self.out);
        }
    }

    pub fn note_step(&mut self, link: Link, step: Option<u64>) {
        self.processes.entry(link).and_modify(|process| process.step = step.or(process.step));
    }

    pub fn training_on(&mut self, link: Link, key: &str) -> Option<&mut Training> {
        self.processes.get_mut(&link)?.training_on(key)
    }

    pub fn note_training(&mut self, link: Link, time: Timestamp, key: &str, facts: TrainingFacts) {
        if let Some(training) = self.training_on(link, key) {
            training.set_facts(facts);
            self.write_breakdowns(link, time, false);
        } else if let Some(origin) = self.origin_of_memory(link, key) {
            self.write(Event::of_breakdown(time, origin, breakdown(&facts, None, Room::default())));
        }
    }

    fn write_breakdowns(&mut self, link: Link, time: Timestamp, is_last: bool) {
        if let Some(process) = self.processes.get_mut(&link) {
            let writer = self.writers.get_mut(&link).unwrap_or(&mut self.main);
            process.write_breakdowns(time, is_last, &self.cards, writer, &mut self.out);
        }
    }

    pub fn note_stall(&mut self, link: Link, time: Timestamp, stall: Stall) {
        if let Some(pid) = self.pid_of(link) {
            let (origin, _) = self.origin_for(Some(link), None, None);
            self.write(Event::of_stall(time, origin, Stall { pid, ..stall }));
        }
    }

    pub fn note_driver_only(&mut self, link: Link, reason: Option<String>) {
        self.processes.entry(link).and_modify(|process| process.driver_only = reason);
    }

    pub fn bye(&mut self, link: Link, time: Timestamp) {
        self.write_breakdowns(link, time, true);
        if let Some(process) = self.processes.get_mut(&link) {
            process.said_bye = true;
            let writer = self.writers.get_mut(&link).unwrap_or(&mut self.main);
            process.close_phases(time, |_| true, writer, &mut self.out);
        }
    }

    pub fn bye_to_all(&mut self, time: Timestamp) {
        for link in self.processes.keys().copied().collect::<Vec<_>>() {
            self.bye(link, time);
        }
    }

    /// Notes that the connection has closed. The session stays open for a failure found later.
    pub fn disconnected(&mut self, link: Link) {
        if let Some(process) = self.processes.get_mut(&link) {
            process.gone = true;
            process.sampler.iter().for_each(Feed::close);
        }
    }

    /// Forgets the processes that are gone, except those that `awaited` picks.
    pub fn forget_ended(&mut self, awaited: impl Fn(Link) -> bool) {
        // The job's own process stays to the end, which is about to come.
        let job = self.link_of(self.main.summary.pid as u32);
        let leaves =
            |link: &Link, process: &mut ProbedProcess| process.gone && Some(*link) != job && !awaited(*link);
        for (link, process) in self.processes.extract_if(.., leaves) {
            let why = "the process has ended";
            if let Some(mut writer) = self.writers.remove(&link) {
                writer.close(why, &mut self.out);
            } else if self.in_main.take_if(|assigned| *assigned == link).is_some()
                && !process.allocators.is_empty()
            {
                // Its devices would otherwise seem to have gone silent.
                self.main.close(why, &mut self.out);
            }
        }
    }

    /// Takes one tick of the job's sampler or, with a link, of that process's.
    pub fn note_samples(&mut self, link: Option<Link>, mut events: Vec<Event>, now: Duration) {
        events.sort_by_key(|event| event.origin.device.memory.pool());
        for event in events {
            match (event.origin.device.memory.pool(), event.origin.device.id, link) {
                (Pool::Device, ..0, _) => self.tree_sample(link, event),
                (_, _, Some(_)) => {}
                (Pool::Device, _, None) => self.card_sample(event, now),
                (Pool::Host, _, None) => self.host_sample(event),
                (Pool::Shm, _, None) => self.main.adopt(event, &mut self.out),
            }
        }
    }

    /// With no series of the job's tree, a reader still needs to tell its growth from other programs'.
    fn host_sample(&mut self, mut event: Event) {
        let ranks_used = self.tree.as_ref().filter(|_| !self.shows_tree).and_then(Event::taken);
        if ranks_used.is_some() && event.origin.device.memory == Memory::Host {
            let extras = event.extras.as_deref().copied().unwrap_or_default();
            event.extras = Some(Arc::new(Extras { ranks_used, ..extras }));
        }
        self.main.adopt(event, &mut self.out);
    }

    pub fn note_processes(&mut self, processes: &[Process], now: Duration) {
        self.cards.note_processes(processes, now);
        self.unprobed
            .forget_left(&self.cards, |pid| self.processes.values().any(|process| process.pid == pid));
    }

    fn tree_sample(&mut self, link: Option<Link>, mut event: Event) {
        if event.kind.is_measurement() {
            let owner = link.or(self.in_main).or_else(|| self.link_of(self.main.summary.pid as u32));
            if let Some(process) = owner.and_then(|link| self.processes.get_mut(&link)) {
                process.note_host(HostSample { event: event.clone(), anonymous: anonymous(process.pid) });
                event = process.with_step(event);
            }
            if link.is_none() {
                self.tree = Some(event.clone());
            }
        }
        let writer = match link {
            Some(link) => self.writers.get_mut(&link),
            None => Some(&mut self.main).filter(|_| self.shows_tree),
        };
        if let Some(writer) = writer {
            writer.adopt(event, &mut self.out);
        }
    }

    fn card_sample(&mut self, event: Event, now: Duration) {
        self.cards.note_sample(&event);
        if self.expects_probe {
            self.unprobed.sample(event, &self.cards, now, &mut self.out);
        } else {
            self.main.adopt(event, &mut self.out);
        }
    }

    /// Gives a process its session, if it has none.
    fn assign_session(&mut self, link: Link) {
        let assigned = self.has_series(link);
        let parent = self.processes.get(&link).and_then(|process| self.link_of(process.parent));
        // A worker's host memory is part of its parent's.
        let is_counted = !self.is_rank(link) && parent.is_some_and(|parent| self.has_series(parent));
        let Some(process) = self.processes.get_mut(&link).filter(|_| !assigned) else { return };
        let is_the_job = process.identity == self.main.summary.identity;
        if is_the_job && self.in_main.is_none() && self.shows_tree {
            self.in_main = Some(link);
            process.host =
                process.host.take().or(self.tree.clone().map(|event| HostSample { event, anonymous: None }));
            return;
        }
        if !is_the_job && self.in_main.is_none() && std::mem::take(&mut self.shows_tree) {
            self.main.close("the ranks have taken over", &mut self.out);
        }
        self.writers.insert(link, self.main.beside(process.pid.into(), process.identity.clone()));
        if process.allocators.is_empty() && !process.gone && !is_counted {
            process.sampler = (self.start_sampler)(link, process.pid);
        }
    }

    /// Where a failure of a process, or with no link of the job, is recorded; and on which card.
    pub fn origin_for(
        &mut self,
        link: Option<Link>,
        cause: Option<OomCause>,
        index: Option<i32>,
    ) -> (Arc<Origin>, Option<i32>) {
        let Some(link) = link.filter(|link| self.processes.contains_key(link)) else {
            return (self.main_origin(), None);
        };
        if self.processes[&link].identity != self.main.summary.identity {
            self.assign_session(link);
        }
        if !self.has_series(link) {
            return (self.main_origin(), None);
        }
        let process = &self.processes[&link];
        let allocator = process.allocator(index).filter(|_| matches!(cause, None | Some(OomCause::Device)));
        let writer = self.writers.get_mut(&link).unwrap_or(&mut self.main);
        (process.origin(allocator, writer), allocator.and_then(|allocator| allocator.card))
    }

    /// The series of the memory that a probe calls `key`. A worker's host memory is in its parent's.
    pub fn origin_of_memory(&mut self, mut link: Link, key: &str) -> Option<Arc<Origin>> {
        if key != "host" {
            let process = self.processes.get(&link)?;
            let allocator = process.allocators.iter().find(|known| known.facts.key == key)?;
            return Some(
                process.origin(Some(allocator), self.writers.get_mut(&link).unwrap_or(&mut self.main)),
            );
        }
        for _ in 0..self.processes.len() {
            if self.has_series(link) || self.is_rank(link) {
                return Some(self.origin_for(Some(link), Some(OomCause::Host), None).0);
            }
            let Some(parent) = self.link_of(self.processes.get(&link)?.parent) else { break };
            link = parent;
        }
        self.shows_tree.then(|| self.main_origin())
    }

    /// That of the first process with a series, or else the job's tree.
    pub fn any_origin(&mut self) -> Arc<Origin> {
        self.origin_for(self.in_main.or(self.writers.keys().next().copied()), None, None).0
    }

    /// Writes an event unless its session has ended, which it would start again.
    pub fn write_if_open(&mut self, event: Event) {
        let (writer, out) = self.writer_of(&event.origin);
        if event.origin.session.name() == Some(&writer.summary.session_id) {
            writer.write(event, out);
        }
    }

    fn main_origin(&mut self) -> Arc<Origin> {
        match &self.tree {
            Some(tree) => self.main.origin(&tree.origin.device, &tree.origin.collector),
            None => host_origin(&mut self.main),
        }
    }

    /// The session of an origin that [`Self::origin_for`] gave.
    fn writer_of(&mut self, origin: &Origin) -> (&mut SessionWriter, &mut Vec<Update>) {
        let own = |writer: &&mut SessionWriter| origin.session.name() == Some(&writer.summary.session_id);
        (self.writers.values_mut().find(own).unwrap_or(&mut self.main), &mut self.out)
    }

    pub fn summary_of(&mut self, origin: &Origin) -> SessionSummary {
        self.writer_of(origin).0.summary.clone()
    }

    pub fn write(&mut self, event: Event) {
        let (writer, out) = self.writer_of(&event.origin);
        writer.write(event, out);
    }

    /// Stops every session at the job's end.
    pub fn close(&mut self, state: &JobState) {
        let was = if matches!(state, JobState::Signalled(_)) { "was " } else { "" };
        self.stop_all(&format!("the job {was}{state}"), state.exit_code());
    }

    /// The sessions with the job's own figures end last, as readers open the latest.
    pub fn stop_all(&mut self, why: &str, exit_status: Option<u8>) {
        self.processes.clear();
        for writer in [&mut self.unprobed.writer, &mut self.main].into_iter().chain(self.writers.values_mut())
        {
            writer.close_with_status(why, exit_status, &mut self.out);
        }
    }
}

#[cfg(test)]
mod tests;
