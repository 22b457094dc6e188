//! Which session each figure of a job belongs to.
//!
//! The home session has the job's process tree and the host's limits. A job of one process records
//! its devices and phases there too. Each rank has a session of its own, and so have the cards that
//! no probe accounts for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::Link;
use super::cards::{Cards, GRACE};
use super::journal::Journal;
use super::member::{HostSample, Member, host_origin};
use crate::collect::process;
use crate::config::Settings;
use crate::format::probe::{Counters, DeviceFacts, PhaseChange};
use crate::model::{Event, Identity, JobState, OomCause, Origin, Pool, Process, SessionSummary, Timestamp};
use crate::source::{Feed, Update};

/// Starts sampling a member's tree, for as long as the feed stays open.
type StartSampler = Box<dyn Fn(Link, u32) -> Option<Feed>>;

/// What is known of a process when something happens to it.
#[derive(Clone, Debug, Default)]
pub struct Witness {
    pub pid: u32,
    /// When it connected, by the steady clock.
    pub born: Duration,
    /// It is the main process of a rank that a launcher within the job started.
    pub is_rank: bool,
    pub has_series: bool,
    pub said_bye: bool,
    pub phase: Option<String>,
}

pub struct Roster {
    home: Journal,
    /// The member that records in the home session.
    at_home: Option<Link>,
    /// False once ranks have taken over: their sum would pass for rank 0.
    shows_tree: bool,
    tree: Option<Event>,
    members: BTreeMap<Link, Member>,
    journals: BTreeMap<Link, Journal>,
    cards: Cards,
    card_journal: Journal,
    shown_cards: BTreeSet<i32>,
    /// The cards that a probe accounts for, each with the pid of that probe.
    joined_cards: BTreeSet<(i32, u32)>,
    /// When the job began, if a probe is expected and none has connected.
    awaiting_probe: Option<Duration>,
    expects_probe: bool,
    /// The identity that this process's own environment gives, which flags may have replaced.
    inherited: Identity,
    start_sampler: StartSampler,
    /// What is ready for the session.
    pub out: Vec<Update>,
}

impl Roster {
    pub fn new(
        job: &SessionSummary,
        settings: &Settings,
        expects_probe: bool,
        now: Duration,
        start_sampler: StartSampler,
    ) -> Self {
        let journal = || Journal::new(&job.host, job.pid, job.identity.clone(), settings.interval);
        Self {
            home: journal(),
            at_home: None,
            shows_tree: true,
            tree: None,
            members: BTreeMap::new(),
            journals: BTreeMap::new(),
            cards: Cards::default(),
            card_journal: journal(),
            shown_cards: BTreeSet::new(),
            joined_cards: BTreeSet::new(),
            awaiting_probe: expects_probe.then_some(now),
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
        let job = &self.home.summary.identity;
        let typed_id = job.job_id.clone().filter(|_| job.job_id != self.inherited.job_id);
        let identity = if (own.rank, own.world_size) == (self.inherited.rank, self.inherited.world_size) {
            job.clone()
        } else {
            // Ranks are known as one job by their id.
            let made_up = || Some(format!("{}-{}", self.home.summary.host, self.home.summary.pid));
            Identity { job_id: typed_id.or(own.job_id.clone()).or_else(made_up), ..own }
        };
        self.awaiting_probe = None;
        let member =
            self.members.entry(link).or_insert_with(|| Member::new(pid, parent, identity.clone(), now));
        member.identity = identity;
    }

    pub fn heard(&mut self, link: Link, now: Duration) {
        if let Some(member) = self.members.get_mut(&link) {
            member.heard = now;
        }
    }

    pub fn device(&mut self, link: Link, facts: DeviceFacts) {
        if let Some(member) = self.members.get_mut(&link) {
            member.add_device(facts);
            self.seat(link);
        }
    }

    /// Gives the index of a device whose count of OOMs has risen.
    pub fn sample(&mut self, link: Link, time: Timestamp, devices: Vec<Counters>) -> Option<i32> {
        // With no accelerator to wait for, a rank's host memory is what there is to show.
        if self.cards.is_empty() && self.tree.is_some() && self.is_rank(link) && !self.has_series(link) {
            self.seat(link);
        }
        let member = self.members.get_mut(&link)?;
        member.join(&self.cards);
        self.joined_cards
            .extend(member.allocators.iter().filter_map(|known| Some((known.card?, member.pid))));
        let journal = self.journals.get_mut(&link).unwrap_or(&mut self.home);
        member.sample(time, devices, &self.cards, journal, &mut self.out)
    }

    pub fn phase(&mut self, link: Link, time: Timestamp, change: &PhaseChange) {
        self.seat(link);
        if let Some(member) = self.members.get_mut(&link) {
            let journal = self.journals.get_mut(&link).unwrap_or(&mut self.home);
            member.change_phase(time, change, &self.cards, journal, &mut self.out);
        }
    }

    pub fn bye(&mut self, link: Link, time: Timestamp) {
        if let Some(member) = self.members.get_mut(&link) {
            member.said_bye = true;
            let journal = self.journals.get_mut(&link).unwrap_or(&mut self.home);
            member.close_phases(time, |_| true, journal, &mut self.out);
        }
    }

    /// Notes that the connection has closed. The session stays open for a ruling.
    pub fn disconnected(&mut self, link: Link) {
        if let Some(member) = self.members.get_mut(&link) {
            member.gone = true;
            member.sampler.iter().for_each(Feed::close);
        }
    }

    /// Forgets the members that are gone, except those that `awaited` picks.
    pub fn dismiss(&mut self, awaited: impl Fn(Link) -> bool) {
        // The job's own process stays to the end, which is about to come.
        let job = self.link_of(self.home.summary.pid as u32);
        let leaves = |link: &Link, member: &mut Member| member.gone && Some(*link) != job && !awaited(*link);
        for (link, member) in self.members.extract_if(.., leaves) {
            let why = "the process has ended";
            if let Some(mut journal) = self.journals.remove(&link) {
                journal.close(why, &mut self.out);
            } else if self.at_home.take_if(|seated| *seated == link).is_some()
                && !member.allocators.is_empty()
            {
                // Its devices would otherwise seem to have gone silent.
                self.home.close(why, &mut self.out);
            }
        }
    }

    /// Takes one tick of the job's sampler or, with a link, of that member's.
    pub fn outside(&mut self, link: Option<Link>, mut events: Vec<Event>, now: Duration) {
        events.sort_by_key(|event| event.origin.device.pool);
        for event in events {
            match (event.origin.device.pool, event.origin.device.id, link) {
                (Pool::Device, ..0, _) => self.tree_sample(link, event),
                (_, _, Some(_)) => {}
                (Pool::Device, _, None) => self.card_sample(event, now),
                (Pool::Host | Pool::Shm, _, None) => self.home.adopt(event, &mut self.out),
            }
        }
    }

    pub fn processes(&mut self, processes: &[Process], now: Duration) {
        self.cards.note_processes(processes, now);
        // The driver goes on listing a process for a moment after its probe has left.
        self.joined_cards.retain(|&(card, pid)| {
            self.cards.is_held_by(card, pid) || self.members.values().any(|member| member.pid == pid)
        });
    }

    fn tree_sample(&mut self, link: Option<Link>, event: Event) {
        if event.kind.is_measurement() {
            let owner = link.or(self.at_home).or_else(|| self.link_of(self.home.summary.pid as u32));
            if let Some(member) = owner.and_then(|link| self.members.get_mut(&link)) {
                member.host =
                    Some(HostSample { event: event.clone(), anonymous: process::anonymous(member.pid) });
            }
            if link.is_none() {
                self.tree = Some(event.clone());
            }
        }
        let journal = match link {
            Some(link) => self.journals.get_mut(&link),
            None => Some(&mut self.home).filter(|_| self.shows_tree),
        };
        if let Some(journal) = journal {
            journal.adopt(event, &mut self.out);
        }
    }

    /// A neighbour's card must not raise the job's alerts, nor a preallocated pool pass for use.
    fn card_sample(&mut self, event: Event, now: Duration) {
        self.cards.note_sample(&event);
        let card = event.origin.device.id;
        if !self.expects_probe {
            return self.home.adopt(event, &mut self.out);
        }
        let no_probe = self.awaiting_probe.is_some_and(|began| now >= began + GRACE);
        let is_joined = self.joined_cards.iter().any(|(joined, _)| *joined == card);
        if no_probe || self.cards.is_held_by_the_job(card, now) && !is_joined {
            self.shown_cards.insert(card);
            self.card_journal.adopt(event, &mut self.out);
        } else if self.shown_cards.contains(&card) {
            self.shown_cards.clear();
            let why = if is_joined { "a probe has taken over" } else { "the job holds no memory on a card" };
            self.card_journal.close(why, &mut self.out);
        }
    }

    /// Gives a member its session, if it has none.
    fn seat(&mut self, link: Link) {
        let seated = self.has_series(link);
        let parent = self.members.get(&link).and_then(|member| self.link_of(member.parent));
        // A worker's host memory is part of its parent's.
        let is_counted = !self.is_rank(link) && parent.is_some_and(|parent| self.has_series(parent));
        let Some(member) = self.members.get_mut(&link).filter(|_| !seated) else { return };
        let is_the_job = member.identity == self.home.summary.identity;
        if is_the_job && self.at_home.is_none() && self.shows_tree {
            self.at_home = Some(link);
            member.host =
                member.host.take().or(self.tree.clone().map(|event| HostSample { event, anonymous: None }));
            return;
        }
        if !is_the_job && self.at_home.is_none() && std::mem::take(&mut self.shows_tree) {
            self.home.close("the ranks have taken over", &mut self.out);
        }
        self.journals.insert(link, self.home.beside(member.pid.into(), member.identity.clone()));
        if member.allocators.is_empty() && !member.gone && !is_counted {
            member.sampler = (self.start_sampler)(link, member.pid);
        }
    }

    fn has_series(&self, link: Link) -> bool {
        self.at_home == Some(link) || self.journals.contains_key(&link)
    }

    /// Workers inherit their rank's variables.
    fn is_rank(&self, link: Link) -> bool {
        self.members.get(&link).is_some_and(|member| {
            let is_its_rank =
                |other: &Member| other.pid == member.parent && other.identity == member.identity;
            member.identity != self.home.summary.identity && !self.members.values().any(is_its_rank)
        })
    }

    pub fn witness(&self, link: Link) -> Option<Witness> {
        let member = self.members.get(&link)?;
        Some(Witness {
            pid: member.pid,
            born: member.born,
            is_rank: self.is_rank(link),
            has_series: self.has_series(link),
            said_bye: member.said_bye,
            phase: member.phase(),
        })
    }

    pub fn link_of(&self, pid: u32) -> Option<Link> {
        self.members.iter().rfind(|(_, member)| member.pid == pid).map(|(link, _)| *link)
    }

    pub fn has_devices(&self) -> bool {
        self.members.values().any(|member| !member.allocators.is_empty())
    }

    pub fn is_awaiting_probe(&self) -> bool {
        self.awaiting_probe.is_some()
    }

    /// The longest time for which a living process with a series has said nothing.
    pub fn silence(&self, now: Duration) -> Duration {
        let living = self
            .members
            .iter()
            .filter(|(link, member)| !member.gone && !member.said_bye && self.has_series(**link));
        living.map(|(_, member)| now.saturating_sub(member.heard)).max().unwrap_or_default()
    }

    /// Where an incident of a process, or with no link of the job, is recorded; and on which card.
    pub fn scene(
        &mut self,
        link: Option<Link>,
        cause: Option<OomCause>,
        index: Option<i32>,
    ) -> (Arc<Origin>, Option<i32>) {
        let Some(link) = link.filter(|link| self.members.contains_key(link)) else {
            return (self.home_origin(), None);
        };
        if self.members[&link].identity != self.home.summary.identity {
            self.seat(link);
        }
        if !self.has_series(link) {
            return (self.home_origin(), None);
        }
        let member = &self.members[&link];
        let allocator = member.allocator(index).filter(|_| matches!(cause, None | Some(OomCause::Device)));
        let journal = self.journals.get_mut(&link).unwrap_or(&mut self.home);
        (member.origin(allocator, journal), allocator.and_then(|allocator| allocator.card))
    }

    fn home_origin(&mut self) -> Arc<Origin> {
        match &self.tree {
            Some(tree) => self.home.origin(&tree.origin.device, &tree.origin.collector),
            None => host_origin(&mut self.home),
        }
    }

    /// The session of an origin that [`Self::scene`] gave.
    fn journal_of(&mut self, origin: &Origin) -> (&mut Journal, &mut Vec<Update>) {
        let own = |journal: &&mut Journal| origin.session.name() == Some(&journal.summary.session_id);
        (self.journals.values_mut().find(own).unwrap_or(&mut self.home), &mut self.out)
    }

    pub fn summary_of(&mut self, origin: &Origin) -> SessionSummary {
        self.journal_of(origin).0.summary.clone()
    }

    pub fn write(&mut self, event: Event) {
        let (journal, out) = self.journal_of(&event.origin);
        journal.write(event, out);
    }

    /// Stops every session at the job's end.
    pub fn close(&mut self, state: &JobState) {
        let was = if matches!(state, JobState::Signalled(_)) { "was " } else { "" };
        self.stop_all(&format!("the job {was}{state}"), state.exit_code());
    }

    /// The sessions with the job's own figures end last, as readers open the latest.
    pub fn stop_all(&mut self, why: &str, exit_status: Option<u8>) {
        self.members.clear();
        for journal in [&mut self.card_journal, &mut self.home].into_iter().chain(self.journals.values_mut())
        {
            journal.close_with_status(why, exit_status, &mut self.out);
        }
    }
}

#[cfg(test)]
mod tests;
