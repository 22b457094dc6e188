//! What is known about one process of interest, and the row that it becomes.

use std::collections::{BTreeMap, HashMap};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::growth::Growth;
use super::openers::{self, Match};
use super::{Details, Shares, Sizes, Stat, System, Ulimits};
use crate::collect::high_water::HighWaterMark;
use crate::collect::worker::Worker;
use crate::collect::{Roots, kernel};
use crate::model::{Bytes, DeviceUse, LimitKind, NoIdentity, Process, ProcessIdentity, Timestamp};

/// What one process has mapped, against its own limit on that.
#[derive(Clone, Debug)]
pub struct AddressSpace {
    /// Its name and pid.
    pub process: String,
    pub kind: LimitKind,
    pub mapped: Bytes,
    pub limit: Bytes,
}

pub struct Member {
    pub stat: Stat,
    pub details: Details,
    pub shares: Option<Shares>,
    /// Whether a driver that lists this pid means this process.
    pub matches: Match,
    pub anonymous: Bytes,
    sizes: Option<Sizes>,
    ulimits: Ulimits,
    user: Option<String>,
    /// The driver's files to look for, if its pid is in doubt.
    opens: &'static [&'static str],
    is_described: bool,
    /// Whether `stat` has been read since its last row.
    is_renewed: bool,
    growth: Growth,
    started_at: Option<Timestamp>,
    /// When its CPU time was last noted, what that was, and its share of a core until then.
    cpu: Option<(Instant, Duration, Option<u32>)>,
}

impl Member {
    pub fn read(system: &dyn System, pid: u32) -> Option<Self> {
        let stat = system.stat(pid).filter(|stat| !stat.has_ended)?;
        Some(Self {
            anonymous: system.anonymous(pid).unwrap_or(stat.rss),
            sizes: system.sizes(pid, &stat),
            ulimits: system.ulimits(pid),
            started_at: system.age(&stat).map(|age| Timestamp::now().minus(age)),
            cpu: None,
            stat,
            details: Details::default(),
            shares: None,
            matches: Match::Same,
            user: None,
            opens: &[],
            is_described: false,
            is_renewed: false,
            growth: Growth::default(),
        })
    }

    /// Reads the cheap figures again, and says whether the process still lives. Its limits are
    /// read when it has mapped something, or if `thoroughly`.
    pub fn renew(&mut self, system: &dyn System, pid: u32, thoroughly: bool) -> bool {
        let Some(mut stat) =
            system.stat(pid).filter(|stat| stat.started == self.stat.started && !stat.has_ended)
        else {
            return false;
        };
        if (&stat.name, stat.forked) != (&self.stat.name, self.stat.forked) {
            self.is_described = false;
        }
        if stat.rss != self.stat.rss && !stat.is_exiting {
            let anonymous = system.anonymous(pid);
            // It may have begun to exit between the two readings.
            stat.is_exiting = anonymous.is_none() && system.stat(pid).is_none_or(|again| again.is_exiting);
            self.anonymous = anonymous.unwrap_or(stat.rss);
        }
        let activity = |stat: &Stat| (stat.rss, stat.mapped, stat.faults);
        if activity(&stat) != activity(&self.stat) {
            self.sizes = system.sizes(pid, &stat).or(self.sizes);
        }
        if thoroughly || stat.mapped != self.stat.mapped {
            self.ulimits = system.ulimits(pid);
        }
        (self.stat, self.is_renewed) = (stat, true);
        true
    }

    pub fn mark(&self) -> Option<HighWaterMark> {
        self.sizes?.mark.filter(|_| !self.stat.is_exiting)
    }

    /// Each limit that it has on what it maps.
    pub fn address_spaces(&self, pid: u32) -> impl Iterator<Item = AddressSpace> {
        let all = [
            (LimitKind::AddressSpace, Some(self.stat.mapped), self.ulimits.address_space),
            (LimitKind::Data, self.sizes.and_then(|sizes| sizes.data), self.ulimits.data),
        ];
        all.into_iter().filter_map(move |(kind, mapped, limit)| {
            let (mapped, limit) = (mapped.filter(|mapped| mapped.0 > 0)?, limit.filter(|limit| limit.0 > 0)?);
            Some(AddressSpace { process: format!("{} (pid {pid})", self.stat.name), kind, mapped, limit })
        })
    }

    /// Its share of the pages in swap, estimated as in [`Self::estimate`].
    pub fn swapped(&self, parent: Option<&Self>) -> Bytes {
        let own = |member: &Self| member.sizes.map_or(Bytes(0), |sizes| sizes.swapped);
        match (self.shares, parent.filter(|_| self.stat.forked)) {
            _ if self.stat.is_exiting => Bytes(0),
            (Some(shares), _) => shares.swap_pss.saturating_add(own(self)).saturating_sub(shares.swapped),
            (None, Some(parent)) => own(self).saturating_sub(own(parent)),
            (None, None) => own(self),
        }
    }

    pub fn identity(&self, pid: u32) -> ProcessIdentity {
        ProcessIdentity { pid, started: self.stat.started }
    }

    /// Holds that a driver may mean another process by this pid, until that has been checked.
    pub fn doubt(&mut self, opens: &'static [&'static str]) {
        if self.opens.is_empty() {
            (self.opens, self.matches, self.is_described) = (opens, Match::Unknown, false);
        }
    }

    /// A reading of this very tick is the latest word on the anonymous pages too.
    pub fn take_shares(&mut self, shares: Option<Shares>, is_of_this_tick: bool) {
        self.shares = shares;
        if let Some(shares) = shares.filter(|_| is_of_this_tick) {
            self.anonymous = shares.anonymous;
            self.sizes.iter_mut().for_each(|sizes| sizes.swapped = shares.swapped);
        }
    }

    /// What it shares with others, which stays when it goes.
    pub fn shared_bytes(&self) -> Bytes {
        self.shares.map_or(Bytes(0), |shares| shares.unreclaimable.saturating_sub(shares.private))
    }

    /// The anonymous pages of a program, which only its own forks can share.
    pub fn own_pages(&self) -> Option<Bytes> {
        (!self.stat.forked && !self.stat.is_exiting).then_some(self.anonymous)
    }

    /// Its unreclaimable and its whole PSS now: the last reading, moved by what has been allocated
    /// or freed since. Without one, a fork counts only for what it has beyond its parent.
    pub fn estimate(&self, parent: Option<&Self>) -> (Bytes, Bytes) {
        if self.stat.is_exiting {
            return (self.shared_bytes(), self.shared_bytes());
        }
        let Some(shares) = self.shares else {
            return match parent.filter(|_| self.stat.forked) {
                Some(parent) => (
                    self.anonymous.saturating_sub(parent.anonymous),
                    self.anonymous.saturating_sub(parent.anonymous),
                ),
                None => (self.anonymous, self.stat.rss.max(self.anonymous)),
            };
        };
        let moved = |size: Bytes| size.saturating_add(self.anonymous).saturating_sub(shares.anonymous);
        (moved(shares.unreclaimable), moved(shares.pss))
    }

    /// Its share of a core lately. Rows are made more often than a process is read.
    fn cpu_percent(&mut self, tick: Instant) -> Option<u32> {
        let now = self.stat.cpu?;
        let (then, before, _) = *self.cpu.get_or_insert((tick, now, None));
        let elapsed = tick.duration_since(then);
        if self.is_renewed && elapsed >= Duration::from_secs(1) {
            self.cpu = Some((
                tick,
                now,
                Some((now.saturating_sub(before).div_duration_f64(elapsed) * 100.0).round() as u32),
            ));
        }
        self.is_renewed = false;
        self.cpu?.2
    }

    /// `is_vouched_for` says that it was found by other means than a driver's word.
    pub fn row(&mut self, pid: u32, devices: Vec<DeviceUse>, tick: Instant, is_vouched_for: bool) -> Process {
        let identity = match self.matches {
            Match::Unknown if !is_vouched_for => Err(NoIdentity::Unverified(pid)),
            _ => Ok(self.identity(pid)),
        };
        let mut row = Process {
            pid,
            parent: Some(self.stat.parent).filter(|&parent| parent > 0),
            name: Some(self.stat.name.clone()),
            command: self.details.command.clone(),
            user: self.user.clone(),
            rank: self.details.rank,
            devices,
            rss: Some(self.stat.rss).filter(|_| !self.stat.is_exiting),
            pss: self.shares.filter(|_| !self.stat.is_exiting).map(|_| self.estimate(None).1),
            growth: None,
            cpu_percent: self.cpu_percent(tick),
            started_at: self.started_at,
            kept_by: Vec::new(),
            identity,
        };
        let on_device = row.device_memory();
        let on_host = self.anonymous.saturating_add(self.sizes.map_or(Bytes(0), |sizes| sizes.swapped));
        self.growth.note(tick, on_device.unwrap_or(on_host), on_device.is_some());
        row.growth = self.growth.rate();
        row
    }
}

/// The row of a pid that only a driver knows.
pub fn unseen(pid: u32, devices: Vec<DeviceUse>, kept_by: Vec<u32>) -> Process {
    let why = kept_by.first().map_or(NoIdentity::NotVisible(pid), |&orphan| NoIdentity::Gone { pid, orphan });
    Process {
        pid,
        parent: None,
        name: None,
        command: None,
        user: None,
        rank: None,
        devices,
        rss: None,
        pss: None,
        growth: None,
        cpu_percent: None,
        started_at: None,
        kept_by,
        identity: Err(why),
    }
}

type Question = (ProcessIdentity, &'static [&'static str]);
type Description = (Question, Details, Option<String>, Match);

/// Reads commands and user names on a thread of its own: the first blocks while the process is
/// stuck in a driver, and the second while a directory server is down.
pub struct Describer(Worker<Vec<Question>, Vec<Description>>);

impl Describer {
    pub fn new(roots: &Roots, system: Arc<dyn System>) -> Self {
        let (roots, mut users) = (roots.clone(), HashMap::new());
        let mut describe = move |question @ (identity, opens): Question| {
            let details = system.details(identity.pid);
            let user = details.uid.map(|uid| users.entry(uid).or_insert_with(|| user_name(uid)).clone());
            let matches =
                if opens.is_empty() { Match::Same } else { openers::confirm(&roots, identity.pid, opens) };
            (question, details, user, matches)
        };
        Self(Worker::spawn("processes", move |all: Vec<_>| all.into_iter().map(&mut describe).collect()))
    }

    /// Describes the members that need it, and says whether an answer came.
    pub fn describe(&self, members: &mut BTreeMap<u32, Member>, deadline: Instant) -> bool {
        let mut asked = false;
        if self.0.is_idle() {
            let wanting = members.iter_mut().filter(|(_, member)| !member.is_described);
            let ask = |(pid, member): (&u32, &mut Member)| {
                member.is_described = true;
                (member.identity(*pid), member.opens)
            };
            let questions: Vec<_> = wanting.map(ask).collect();
            asked = !questions.is_empty() && self.0.ask(questions);
        }
        let Some(answers) = self.0.answer(if asked { deadline } else { Instant::now() }) else {
            return false;
        };
        for (question @ (identity, _), details, user, matches) in answers {
            let member = members.get_mut(&identity.pid);
            if let Some(member) =
                member.filter(|member| (member.identity(identity.pid), member.opens) == question)
            {
                (member.details, member.user, member.matches) = (details, user, matches);
            }
        }
        true
    }
}

/// From `/etc/passwd`, else from `id`, which also knows a cluster's directory; else the number.
fn user_name(uid: u32) -> String {
    let number = uid.to_string();
    let local = kernel::text("/etc/passwd").and_then(|users| {
        let line = users.lines().find(|line| line.split(':').nth(2) == Some(&number))?;
        line.split(':').next().map(str::to_owned)
    });
    let remote = || {
        let output = Command::new("id").args(["-nu", &number]).stdin(Stdio::null()).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    local.or_else(remote).unwrap_or(number)
}
