//! Whether a series is still going, and which ranks died without leaving a word.

use std::collections::HashMap;
use std::time::Duration;

use super::watch::Watch;
use crate::model::{Health, Levels, Now, SeriesId, SessionStatus};
use crate::store::{Series, Store};

/// Writers hold records back for up to 2 s, so a rank may trail by this beyond three intervals.
const BUFFERING: Duration = Duration::from_millis(2500);
/// The least lead of a peer that has not stopped either, in seconds.
const LEAD_WITHOUT_STOP: f64 = 10.0;
/// Ranks start within this many seconds of each other. A larger offset is their clocks'.
const STAGGER: f64 = 60.0;

/// How long a series has been without news.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Lull {
    #[default]
    None,
    /// Longer than buffering explains.
    Overdue,
    /// Longer than the silence level too.
    Long,
}

/// What time and manifests say about a series, which no event announces.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pulse {
    pub lull: Lull,
    pub stopped: bool,
    pub manifest_says_running: bool,
    /// It was sending at some time while we watched.
    pub seen_alive: bool,
}

impl Pulse {
    pub fn take(self, series: &Series, levels: &Levels, store: &Store, now: Now) -> Self {
        let age = series.age(now);
        let lull = match age.filter(|&age| age > slack(series)) {
            Some(age) if age > silence(series, levels) => Lull::Long,
            Some(_) => Lull::Overdue,
            None => Lull::None,
        };
        Self {
            lull,
            stopped: store.has_stopped(series),
            manifest_says_running: store.session_of(series).status() == SessionStatus::Running,
            seen_alive: self.seen_alive || age.is_some() && lull < Lull::Long,
        }
    }
}

/// How long a series must send nothing to be silent.
pub fn silence(series: &Series, levels: &Levels) -> Duration {
    let level = if levels.silence.is_zero() { Levels::default().silence } else { levels.silence };
    level.max(slack(series))
}

fn slack(series: &Series) -> Duration {
    3 * series.interval() + BUFFERING
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Life {
    #[default]
    Running,
    /// Its records broke off a while ago, or a later session took its place.
    BrokeOff,
    Stopped,
    /// It ended in a fatal OOM or a death that it recorded.
    Crashed,
    /// It left no word, while a peer went on for this many seconds.
    Vanished(f64),
}

impl Life {
    /// What the series' own records say.
    pub fn of(series: &Series, watch: &Watch, store: &Store) -> Self {
        match watch.pulse {
            _ if watch.has_crashed() => Self::Crashed,
            Pulse { stopped: true, .. } => Self::Stopped,
            Pulse { lull: Lull::Long, .. } => Self::BrokeOff,
            _ if store.is_replaced(series) => Self::BrokeOff,
            _ => Self::Running,
        }
    }

    pub fn is_dead(self) -> bool {
        matches!(self, Self::Crashed | Self::Vanished(_))
    }
}

/// The ranks of one job that ended with no stop while others went on, and by how many seconds.
///
/// Hosts' clocks disagree, so the wall clock alone condemns no one: the rank must also have run
/// for a shorter time, or have peers that stopped cleanly.
pub fn vanished(ranks: &[SeriesId], watches: &[Watch], store: &Store, now: Now) -> Vec<(SeriesId, f64)> {
    let all = || ranks.iter().map(|&id| (store.series(id), &watches[id.0]));
    let mut suspects = all().filter(|(series, watch)| may_have_died(series, watch, store, now)).peekable();
    if suspects.peek().is_none() {
        return Vec::new();
    }
    let longest = |life: Life| {
        let ended = all().filter(|(_, watch)| watch.life == life);
        ended.max_by(|a, b| a.1.clock.seconds().total_cmp(&b.1.clock.seconds()))
    };
    let ended = [Life::Stopped, Life::BrokeOff, Life::Crashed].map(longest);
    // Of the running, only a rank on the same host counts: a whole host may just be cut off.
    let mut latest_by_host = HashMap::new();
    for rank in all() {
        let latest = latest_by_host.entry(&rank.0.origin.host).or_insert(rank);
        if rank.1.clock.wall() > latest.1.clock.wall() {
            *latest = rank;
        }
    }
    let judge = |rank: (&Series, &Watch)| {
        let witnesses = ended.iter().flatten().chain(latest_by_host.get(&rank.0.origin.host));
        Some((rank.0.id, witnesses.filter_map(|&peer| outlived(rank, peer)).reduce(f64::max)?))
    };
    suspects.filter_map(judge).collect()
}

fn may_have_died(series: &Series, watch: &Watch, store: &Store, now: Now) -> bool {
    let session_end = store.session_of(series).span.map_or(series.last_event, |(_, last)| last);
    matches!(watch.life, Life::Running | Life::BrokeOff)
        // The age of a record from the future says nothing.
        && (watch.pulse.lull > Lull::None || watch.clock.wall() > now.wall.plus(BUFFERING))
        && series.health != Health::Unhealthy
        && session_end.since(series.last_event) <= slack(series)
}

/// By how many seconds `peer` outlived `rank`, if it clearly did.
fn outlived((series, rank): (&Series, &Watch), (peer_series, peer): (&Series, &Watch)) -> Option<f64> {
    let longer = peer.clock.seconds() - rank.clock.seconds();
    let later = peer.clock.wall().seconds() - rank.clock.wall().seconds();
    let margin = slack(series).as_secs_f64();
    let clocks_agree = (later - longer).abs() < STAGGER;
    let lead = match peer.life {
        Life::Stopped if clocks_agree => later,
        // On one host, it is rather that old segments were pruned.
        Life::Stopped if series.origin.host == peer_series.origin.host && longer.abs() > margin => later,
        Life::Stopped => longer,
        _ => Some(later.min(longer)).filter(|&lead| lead > LEAD_WITHOUT_STOP)?,
    };
    (lead > margin).then_some(lead)
}
