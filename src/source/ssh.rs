//! `--ssh`: many hosts, each running `record --stdout` behind the user's own `ssh`.

mod command;
mod connection;
mod hosts;
mod ledger;
mod note;
mod receiver;
pub mod relay;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::command::Launcher;
use self::connection::Slot;
use self::receiver::Receiver;
use super::{Feed, Source};
use crate::config::Settings;
use crate::model::SourceState;

/// A jump host's sshd begins to refuse at ten logins under way, so hosts start this far apart.
const STAGGER: Duration = Duration::from_millis(20);
/// A connection that lasted this long was a success, and the next is tried soon.
const SETTLED: Duration = Duration::from_secs(10);
/// A host has two pipes, and their other ends too while its `ssh` starts.
const DESCRIPTORS_EACH: u64 = 4;
const OTHER_DESCRIPTORS: u64 = 256;

pub struct Ssh {
    launcher: Arc<Launcher>,
    hosts: Vec<(String, Arc<Slot>)>,
}

impl Ssh {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let hosts = hosts::parse(settings.ssh.as_deref().unwrap_or_default())?;
        Ok(Self {
            launcher: Arc::new(Launcher::new(settings)?),
            hosts: hosts.into_iter().map(|host| (host, Arc::default())).collect(),
        })
    }
}

impl Source for Ssh {
    fn start(&mut self, feed: Feed) {
        allow_descriptors(OTHER_DESCRIPTORS + DESCRIPTORS_EACH * self.hosts.len() as u64);
        let ledger = Arc::default();
        let receiver =
            |(host, _): &(String, _)| Receiver::new(host, self.launcher.follows, Arc::clone(&ledger));
        let receivers: Vec<_> = self.hosts.iter().map(receiver).collect();
        feed.send(receivers.iter().map(|receiver| receiver.status(SourceState::Connecting)));
        for (place, (receiver, (_, slot))) in (0..).zip(receivers.into_iter().zip(&self.hosts)) {
            let (launcher, slot, feed) = (Arc::clone(&self.launcher), Arc::clone(slot), feed.clone());
            std::thread::spawn(move || watch(receiver, &launcher, &slot, &feed, STAGGER * place));
        }
    }

    fn stop(&mut self) {
        self.hosts.iter().for_each(|(_, slot)| slot.kill());
    }
}

/// Raises the soft limit, which is often 1,024 or 256, no further than needed: children inherit it.
fn allow_descriptors(wanted: u64) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < wanted) {
        let current = Some(maximum.map_or(wanted, |maximum| maximum.min(wanted)));
        setrlimit(Resource::Nofile, Rlimit { current, maximum }).ok();
    }
}

/// Keeps one host connected until the feed closes or its source ends.
fn watch(mut receiver: Receiver, launcher: &Launcher, slot: &Slot, feed: &Feed, delay: Duration) {
    let (mut pause, mut failures) = (delay, 0);
    while feed.sleep(pause) {
        let began = Instant::now();
        let why = connection::run(launcher, slot, &mut receiver, feed);
        if receiver.has_ended() {
            return;
        }
        failures = if receiver.is_live() && began.elapsed() > SETTLED { 1 } else { failures + 1 };
        pause = super::backoff(failures) + delay;
        feed.send(receiver.disconnect(&why));
    }
}
