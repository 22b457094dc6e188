//! `--ssh`: many hosts, each running `record --stdout` behind the user's own `ssh`.

mod command;
mod connection;
mod error;
mod hosts;
mod note;
mod positions;
mod receiver;
pub mod relay;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::command::Launcher;
use self::connection::SshProcess;
pub use self::error::SshError;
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
    hosts: Vec<(String, Arc<SshProcess>)>,
}

impl Ssh {
    pub fn new(settings: &Settings) -> Result<Self, SshError> {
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
        let positions = Arc::default();
        let receiver =
            |(host, _): &(String, _)| Receiver::new(host, self.launcher.follows, Arc::clone(&positions));
        let receivers: Vec<_> = self.hosts.iter().map(receiver).collect();
        feed.send(receivers.iter().map(|receiver| receiver.status(SourceState::Connecting)));
        for (place, (receiver, (_, process))) in (0..).zip(receivers.into_iter().zip(&self.hosts)) {
            let (launcher, process, feed) = (Arc::clone(&self.launcher), Arc::clone(process), feed.clone());
            std::thread::spawn(move || watch(receiver, &launcher, &process, &feed, STAGGER * place));
        }
    }

    fn stop(&mut self) {
        self.hosts.iter().for_each(|(_, process)| process.kill());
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
fn watch(mut receiver: Receiver, launcher: &Launcher, process: &SshProcess, feed: &Feed, delay: Duration) {
    let (mut pause, mut failures) = (delay, 0);
    while feed.sleep(pause) {
        let began = Instant::now();
        let why = connection::run(launcher, process, &mut receiver, feed);
        if receiver.has_ended() {
            return;
        }
        failures = if receiver.is_live() && began.elapsed() > SETTLED { 1 } else { failures + 1 };
        pause = super::backoff(failures) + delay;
        feed.send(receiver.disconnect(&why));
    }
}
