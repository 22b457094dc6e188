//! Decides which processes are of interest, and keeps their figures current at a bounded cost.

mod total;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::total::TreeMemory;
use super::census::Census;
use super::openers::{self, Match};
use super::orphans::{self, Orphan};
use super::peaks::{ProcessPeaks, Reaped};
use super::rows::{self, Describer, Member};
use super::{Shares, System};
use crate::collect::pace::{self, Pace};
use crate::collect::worker::Worker;
use crate::collect::{DeviceHolder, Roots};
use crate::model::{Bytes, DeviceUse, Process, ProcessIdentity};

/// How many of the host's largest processes are listed.
const LARGEST: usize = 30;
/// How many others are measured again on each pass, in case they have grown.
const TURN: usize = 96;
/// After reading PSS it rests this many times as long: 2 % of a core for a tracked tree.
const TREE_REST: u32 = 50;
/// And 0.5 % where PSS only fills a column.
const COLUMN_REST: u32 = 200;
const COLUMN_LEAST_REST: Duration = Duration::from_secs(10);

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
    pub holder: DeviceHolder,
    pub device_id: i32,
    pub label: String,
}

/// One reading of PSS, and how long it took.
type Round = (Vec<(ProcessIdentity, Option<Shares>)>, Duration);

pub struct ProcessTable {
    pub focus: Focus,
    roots: Roots,
    system: Arc<dyn System>,
    census: Census,
    in_container: bool,
    members: BTreeMap<u32, Member>,
    /// Pids that a driver still lists, though the process that they meant has ended.
    departed: BTreeSet<u32>,
    held: Vec<Held>,
    /// Looked for when the pids that a driver lists and `/proc` does not have changed, and now and then.
    orphans: Vec<Orphan>,
    missing: Vec<u32>,
    orphan_pace: Pace,
    pace: Pace,
    describer: Describer,
    pss: Worker<Vec<ProcessIdentity>, Round>,
    pss_due: Option<Instant>,
    pss_read: Option<Instant>,
    /// What processes that have ended since then shared with the others.
    left_by_exited: Bytes,
    /// What the members had resident when the rows were last given.
    resident_in_rows: Bytes,
    /// For a tree.
    peaks: Option<ProcessPeaks>,
    /// As read before the members last were.
    reaped: Reaped,
}

impl ProcessTable {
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
            orphans: Vec::new(),
            missing: Vec::new(),
            orphan_pace: Pace::every(pace::LAYOUT),
            pace: Pace::every(pace::PROCESSES),
            describer: Describer::new(roots, Arc::clone(&system)),
            pss: Worker::spawn("pss", read_round),
            pss_due: None,
            pss_read: None,
            left_by_exited: Bytes(0),
            resident_in_rows: Bytes(0),
            peaks: None,
            reaped: Reaped::read(),
            system,
        };
        if let Focus::Tree(root) = focus {
            table.admit(root.pid, |started| started == root.started);
            let parent = table.members.get(&root.pid).map(|member| member.stat.parent);
            table.peaks = Some(ProcessPeaks::new(roots, parent == Some(std::process::id())));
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
            self.reaped = Reaped::read();
            self.renew_members(is_due && is_tree);
            changed |= self.choose_members(tick, deadline);
            changed |= !self.members.keys().eq(&before);
        }
        changed |= self.describer.describe(&mut self.members, deadline);
        changed |= self.read_pss(tick, deadline);
        // The rows name the largest processes of an OOM, so they keep up with fast growth.
        let resident = self.resident();
        changed |= is_tree && resident.0.abs_diff(self.resident_in_rows.0) > resident.0 / 10;
        if changed {
            self.resident_in_rows = resident;
        }
        changed.then(|| self.rows(tick))
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    fn resident(&self) -> Bytes {
        self.members.values().map(|member| member.stat.rss).fold(Bytes(0), Bytes::saturating_add)
    }

    fn renew_members(&mut self, thoroughly: bool) {
        self.members.retain(|&pid, member| {
            let lives = member.renew(self.system.as_ref(), pid, thoroughly);
            if !lives {
                self.left_by_exited = self.left_by_exited.saturating_add(member.shared_bytes());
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
            Focus::Holders => {
                self.find_orphans(&holders, tick);
                self.keep_jobs_of(&holders);
            }
            Focus::Largest => self.keep_largest(tick),
        }
        learnt
    }

    fn find_orphans(&mut self, holders: &[DeviceHolder], tick: Instant) {
        let is_missing =
            |holder: &&DeviceHolder| holder.minor.is_some() && !self.members.contains_key(&holder.pid);
        let missing: Vec<_> = holders.iter().filter(is_missing).map(|holder| holder.pid).collect();
        if missing.is_empty() {
            self.orphans.clear();
        } else if self.orphan_pace.is_due(tick) || missing != self.missing {
            self.orphans = orphans::find(&self.roots, self.system.as_ref(), &self.census, self.in_container);
            // One that the driver lists has memory of its own.
            self.orphans.retain(|orphan| holders.iter().all(|holder| holder.pid != orphan.pid));
        }
        self.missing = missing;
    }

    /// The orphans that may be keeping the memory of a holder which is gone.
    fn keepers(&self, holder: &DeviceHolder) -> impl Iterator<Item = u32> + use<'_> {
        let minor = holder.minor.filter(|_| self.missing.contains(&holder.pid));
        let keeps = move |orphan: &&Orphan| minor.is_some_and(|minor| orphan.has_open(minor));
        self.orphans.iter().filter(keeps).map(|orphan| orphan.pid)
    }

    fn keep_jobs_of(&mut self, holders: &[DeviceHolder]) {
        let visible =
            || holders.iter().filter_map(|holder| Some((holder.pid, self.members.get(&holder.pid)?)));
        let real = || visible().filter(|(_, member)| member.matches != Match::Different);
        let ranked = real().filter(|(_, member)| member.details.rank.is_some());
        let launchers: Vec<_> = ranked.map(|(_, member)| member.stat.parent).filter(|&pid| pid > 1).collect();
        let mut kept = self.admit_descendants(real().map(|(pid, _)| pid).collect());
        let keepers: Vec<_> = holders.iter().flat_map(|holder| self.keepers(holder)).collect();
        kept.extend(launchers.into_iter().chain(keepers).filter(|&pid| self.admit(pid, |_| true)));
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
        match self.focus {
            Focus::Tree(_) => Duration::ZERO,
            _ if self.resident() < Bytes::gib(8) => Duration::from_millis(400),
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
        (self.pss_due, self.pss_read, self.left_by_exited) = (Some(tick + rest), Some(tick), Bytes(0));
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
        let mut kept_by = BTreeMap::<u32, BTreeSet<u32>>::new();
        for Held { holder, device_id, label } in &self.held {
            let device = DeviceUse { device_id: *device_id, label: label.clone(), used: holder.used };
            for orphan in self.keepers(holder).filter(|orphan| self.members.contains_key(orphan)) {
                kept_by.entry(holder.pid).or_default().insert(orphan);
                let own = uses.entry(orphan).or_default();
                if own.iter().all(|known| known.device_id != *device_id) {
                    own.push(DeviceUse { used: None, ..device.clone() });
                }
            }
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
            let kept_by = Vec::from_iter(kept_by.remove(&pid).unwrap_or_default());
            let is_held = !self.departed.contains(&pid) || !kept_by.is_empty();
            if is_held && (self.focus == Focus::Holders || !is_stranger()) {
                table.push(rows::unseen(pid, devices, kept_by));
            }
        }
        table
    }
}
