//! Decides which processes are of interest, and keeps their figures current at a bounded cost.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::census::Census;
use super::openers::{self, Match};
use super::rows::{self, Describer, Member};
use super::{Shares, System};
use crate::collect::host::Limit;
use crate::collect::pace::{self, Pace};
use crate::collect::worker::Worker;
use crate::collect::{Holder, Roots, kernel};
use crate::model::{Bytes, DeviceUse, Process, ProcessIdentity, Reading};

/// How many of the host's largest processes are listed.
const LARGEST: usize = 30;
/// How many others are measured again on each pass, in case they have grown.
const TURN: usize = 96;
/// After reading PSS it rests this many times as long: 2 % of a core for a tracked tree.
const TREE_REST: u32 = 50;
/// And 0.5 % where PSS only fills a column.
const COLUMN_REST: u32 = 200;
const COLUMN_LEAST_REST: Duration = Duration::from_secs(10);
/// A total that is carried further than this from its PSS reading is an estimate.
const FRESH: Duration = Duration::from_secs(5);

/// Which processes the table holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Focus {
    /// One process and its descendants.
    Tree(ProcessIdentity),
    /// Those that hold a device, with their launchers and workers.
    Holders,
    /// The host's largest.
    Largest,
}

/// A holder, and the device that it holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Held {
    pub holder: Holder,
    pub device_id: i32,
    pub label: String,
}

/// The host memory of a whole tree, with each shared page counted once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeMemory {
    pub unreclaimable: Bytes,
    pub whole: Bytes,
    pub approximate: bool,
}

impl TreeMemory {
    /// As counters: what cannot be reclaimed stands for allocated, and the whole for reserved.
    pub fn reading(self, limit: Option<Limit>) -> Reading {
        Reading {
            allocated: Some(self.unreclaimable),
            reserved: Some(self.whole),
            used: Some(self.unreclaimable),
            total: limit.map(|limit| limit.limit),
            ..Reading::default()
        }
    }
}

/// One reading of PSS, and how long it took.
type Round = (Vec<(ProcessIdentity, Option<Shares>)>, Duration);

pub struct Table {
    pub focus: Focus,
    roots: Roots,
    system: Arc<dyn System>,
    census: Census,
    in_container: bool,
    members: BTreeMap<u32, Member>,
    /// Pids that a driver still lists, though the process that they meant has ended.
    departed: BTreeSet<u32>,
    held: Vec<Held>,
    pace: Pace,
    describer: Describer,
    pss: Worker<Vec<ProcessIdentity>, Round>,
    pss_due: Option<Instant>,
    pss_read: Option<Instant>,
    /// What processes that have ended since then shared with the others.
    bequeathed: Bytes,
}

impl Table {
    pub fn new(roots: &Roots, focus: Focus) -> Self {
        let system = super::system(roots);
        let theirs = Arc::clone(&system);
        let read_round = move |all: Vec<ProcessIdentity>| {
            let began = Instant::now();
            (all.into_iter().map(|one| (one, theirs.shares(one.pid))).collect(), began.elapsed())
        };
        let mut table = Self {
            focus,
            roots: roots.clone(),
            census: Census::new(Arc::clone(&system)),
            in_container: !openers::is_host_namespace(roots),
            members: BTreeMap::new(),
            departed: BTreeSet::new(),
            held: Vec::new(),
            pace: Pace::every(pace::PROCESSES),
            describer: Describer::new(roots, Arc::clone(&system)),
            pss: Worker::spawn("pss", read_round),
            pss_due: None,
            pss_read: None,
            bequeathed: Bytes(0),
            system,
        };
        if let Focus::Tree(root) = focus {
            table.admit(root.pid, |started| started == root.started);
        }
        table
    }

    /// Brings the figures up to date, waiting for the slow ones until `deadline` at most. Gives
    /// the rows if they are worth sending again.
    pub fn update(&mut self, tick: Instant, held: &[Held], deadline: Instant) -> Option<Vec<Process>> {
        let is_tree = matches!(self.focus, Focus::Tree(_));
        let place = |held: &Held| (held.holder.pid, held.device_id);
        let is_due = self.pace.is_due(tick) || !held.iter().map(place).eq(self.held.iter().map(place));
        let mut changed = is_due || held != self.held;
        self.held = held.to_vec();
        if is_due || is_tree {
            self.departed.retain(|pid| held.iter().any(|held| held.holder.pid == *pid));
            let before: Vec<_> = self.members.keys().copied().collect();
            self.census.update(tick);
            self.renew_members();
            changed |= self.choose_members(tick, deadline);
            changed |= !self.members.keys().eq(&before);
        }
        changed |= self.describer.describe(&mut self.members, deadline);
        changed |= self.read_pss(tick, deadline);
        changed.then(|| self.rows(tick))
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// The members' total, unless each has gone or is exiting.
    pub fn total(&self, tick: Instant) -> Option<TreeMemory> {
        if self.members.values().all(|member| member.stat.is_exiting) {
            return None;
        }
        let estimates =
            || self.members.values().map(|member| member.estimate(self.members.get(&member.stat.parent)));
        let unreclaimable = kernel::sum(estimates().map(|(part, _)| part))?.saturating_add(self.bequeathed);
        // A reading that meets a fork or an exit gives a share of the pages to a process that it
        // does not count. The tree never holds less than its programs' own pages.
        let own = kernel::sum(self.members.values().filter_map(Member::own_pages));
        let missed = own.map_or(Bytes(0), |own| own.saturating_sub(unreclaimable));
        let whole = kernel::sum(estimates().map(|(_, whole)| whole))?.saturating_add(self.bequeathed);
        Some(TreeMemory {
            unreclaimable: unreclaimable.saturating_add(missed),
            whole: whole.saturating_add(missed),
            approximate: self.members.values().any(|member| member.shares.is_none())
                || missed.0 > unreclaimable.0 / 100
                || self.pss_read.is_none_or(|read| tick.duration_since(read) > FRESH),
        })
    }

    fn renew_members(&mut self) {
        self.members.retain(|&pid, member| {
            let lives = member.renew(self.system.as_ref(), pid);
            if !lives {
                self.bequeathed = self.bequeathed.saturating_add(member.bequest());
                self.departed.insert(pid);
                self.census.renew(pid);
            }
            lives
        });
    }

    /// Says whether anything new was learnt about the holders.
    fn choose_members(&mut self, tick: Instant, deadline: Instant) -> bool {
        let holders: Vec<_> = self.held.iter().map(|held| held.holder).collect();
        if self.focus == Focus::Holders {
            for holder in &holders {
                if !self.departed.contains(&holder.pid) {
                    self.admit(holder.pid, |_| true);
                }
            }
        }
        for holder in holders.iter().filter(|holder| self.in_container && !holder.opens.is_empty()) {
            self.members.entry(holder.pid).and_modify(|member| member.doubt(holder.opens));
        }
        // Whose workers to list, and whose launcher, depends on what this finds.
        let learnt = self.describer.describe(&mut self.members, deadline);
        match self.focus {
            // An orphan stays a member: it still holds the job's memory.
            Focus::Tree(_) => drop(self.admit_descendants(self.members.keys().copied().collect())),
            Focus::Holders => self.keep_jobs_of(&holders),
            Focus::Largest => self.keep_largest(tick),
        }
        learnt
    }

    fn keep_jobs_of(&mut self, holders: &[Holder]) {
        let visible =
            || holders.iter().filter_map(|holder| Some((holder.pid, self.members.get(&holder.pid)?)));
        let real = || visible().filter(|(_, member)| member.matches != Match::Different);
        let ranked = real().filter(|(_, member)| member.details.rank.is_some());
        let launchers: Vec<_> = ranked.map(|(_, member)| member.stat.parent).filter(|&pid| pid > 1).collect();
        let mut kept = self.admit_descendants(real().map(|(pid, _)| pid).collect());
        kept.extend(launchers.into_iter().filter(|&pid| self.admit(pid, |_| true)));
        kept.extend(holders.iter().map(|holder| holder.pid));
        self.members.retain(|pid, _| kept.contains(pid));
    }

    fn keep_largest(&mut self, tick: Instant) {
        for pid in self.census.next_turn(tick, TURN) {
            self.census.renew(pid);
        }
        let size = |pid, counted| self.members.get(pid).map_or(counted, |member: &Member| member.stat.rss);
        let mut all: Vec<_> =
            self.census.entries().iter().map(|(pid, entry)| (size(pid, entry.rss), *pid)).collect();
        all.sort_unstable_by(|a, b| b.cmp(a));
        let largest = all.into_iter().filter(|(rss, _)| rss.0 > 0).map(|(_, pid)| pid);
        let kept: BTreeSet<_> = largest.filter(|&pid| self.admit(pid, |_| true)).take(LARGEST).collect();
        for (pid, _) in self.members.extract_if(.., |pid, _| !kept.contains(pid)) {
            self.census.renew(pid);
        }
    }

    /// Admits the descendants of `family`, and gives them together with it.
    fn admit_descendants(&mut self, mut family: BTreeSet<u32>) -> BTreeSet<u32> {
        loop {
            // A child older than its parent had another parent, whose pid was used again.
            let is_child = |parent, started| {
                family.contains(&parent)
                    && self.members.get(&parent).is_some_and(|member| member.stat.started <= started)
            };
            let entries = self.census.entries().iter();
            let children =
                entries.filter(|(pid, entry)| is_child(entry.parent, entry.started) && !family.contains(pid));
            let children: Vec<_> = children.map(|(pid, entry)| (*pid, entry.started)).collect();
            let before = family.len();
            for (pid, started) in children {
                if self.admit(pid, |found| found == started) {
                    family.insert(pid);
                }
            }
            if family.len() == before {
                return family;
            }
        }
    }

    /// Makes `pid` a member if it lives and its start time `fits`. Says whether it is one.
    fn admit(&mut self, pid: u32, fits: impl Fn(u64) -> bool) -> bool {
        if self.members.contains_key(&pid) {
            return true;
        }
        let member = Member::read(self.system.as_ref(), pid).filter(|member| fits(member.stat.started));
        if member.is_none() {
            self.census.renew(pid);
        }
        member.map(|member| self.members.insert(pid, member)).is_some()
    }

    /// This program cannot exit in the middle of a reading, so where PSS only fills a column,
    /// `status` is given the time to finish before a long one begins.
    fn first_pss_delay(&self) -> Duration {
        let resident = kernel::sum(self.members.values().map(|member| member.stat.rss));
        match self.focus {
            Focus::Tree(_) => Duration::ZERO,
            _ if resident < Some(Bytes::gib(8)) => Duration::from_millis(400),
            _ => Duration::from_secs(3),
        }
    }

    /// Says whether a member got its first figure.
    fn read_pss(&mut self, tick: Instant, deadline: Instant) -> bool {
        let is_tree = matches!(self.focus, Focus::Tree(_));
        let due = self.pss_due.unwrap_or_else(|| tick + self.first_pss_delay());
        self.pss_due = Some(due);
        let everyone = || self.members.iter().map(|(pid, member)| member.identity(*pid)).collect();
        let asked = tick >= due && self.pss.is_idle() && self.pss.ask(everyone());
        let Some((round, took)) = self.pss.answer(if asked && is_tree { deadline } else { tick }) else {
            return false;
        };
        let rest = if is_tree { took * TREE_REST } else { (took * COLUMN_REST).max(COLUMN_LEAST_REST) };
        (self.pss_due, self.pss_read, self.bequeathed) = (Some(tick + rest), Some(tick), Bytes(0));
        let mut is_news = false;
        for (identity, shares) in round {
            if let Some(member) =
                self.members.get_mut(&identity.pid).filter(|one| one.stat.started == identity.started)
            {
                is_news |= member.shares.is_none() && shares.is_some();
                member.take_shares(shares, asked);
            }
        }
        is_news
    }

    fn rows(&mut self, tick: Instant) -> Vec<Process> {
        let mut uses = BTreeMap::<u32, Vec<DeviceUse>>::new();
        for Held { holder, device_id, label } in &self.held {
            let device = DeviceUse { device_id: *device_id, label: label.clone(), used: holder.used };
            uses.entry(holder.pid).or_default().push(device);
        }
        let mut table = Vec::new();
        for (&pid, member) in &mut self.members {
            match member.matches {
                Match::Different if self.focus == Focus::Holders => {}
                Match::Different => table.push(member.row(pid, Vec::new(), tick, true)),
                _ => table.push(member.row(
                    pid,
                    uses.remove(&pid).unwrap_or_default(),
                    tick,
                    self.focus != Focus::Holders,
                )),
            }
        }
        for (pid, devices) in uses {
            // Outside the tree, only a process that cannot be seen could yet be one of the job's.
            let is_stranger =
                || !self.members.contains_key(&pid) && self.roots.process_file(pid, "stat").exists();
            if !self.departed.contains(&pid) && (self.focus == Focus::Holders || !is_stranger()) {
                table.push(rows::unseen(pid, devices));
            }
        }
        table
    }
}
