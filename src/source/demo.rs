//! `--demo`: a simulated job that leaks and dies, fed in as any other source's events are.

mod census;
mod rank;

use self::rank::{INTERVAL, RANKS, Rank};
use super::{Feed, Source, Update};
use crate::model::{Event, SourceState, SourceStatus, Timestamp};

const NAME: &str = "demo";

/// How long the job has been running when the demo opens, in ticks. Rank 3 is full 7 s later.
const HISTORY: u32 = 1183;

pub struct Demo;

impl Source for Demo {
    fn start(&mut self, feed: Feed) {
        feed.status(NAME, SourceState::Loading { done: 0, total: None });
        std::thread::spawn(move || play(&feed));
    }
}

fn play(feed: &Feed) {
    let status = |state| Update::Status(SourceStatus { name: NAME.to_owned(), host: None, state });
    let mut job = Job::began_at(Timestamp::now().minus(INTERVAL * HISTORY));
    let events = (0..=HISTORY).flat_map(|_| job.tick()).collect();
    feed.send([Update::Events { events, live: false }, job.processes(), status(SourceState::Live)]);
    while !job.has_ended() {
        let wait = job.began.plus(INTERVAL * job.ticks).since(Timestamp::now()).min(INTERVAL);
        if !(feed.sleep(wait)
            && feed.send([Update::Events { events: job.tick(), live: true }, job.processes()]))
        {
            return;
        }
    }
    feed.send([status(SourceState::Ended)]);
}

/// All ranks, in step.
struct Job {
    began: Timestamp,
    ticks: u32,
    ranks: Vec<Rank>,
}

impl Job {
    fn began_at(began: Timestamp) -> Self {
        Self { began, ticks: 0, ranks: (0..RANKS).map(Rank::new).collect() }
    }

    /// The events of the next interval. When no rank is left to leak, the others stop.
    fn tick(&mut self) -> Vec<Event> {
        let time = self.began.plus(INTERVAL * self.ticks);
        let finished = !self.ranks.iter().any(Rank::is_leaking);
        let mut events = Vec::new();
        for rank in self.ranks.iter_mut().filter(|rank| rank.is_running()) {
            if finished {
                events.push(rank.stop(time));
            } else {
                rank.tick(self.ticks, time, &mut events);
            }
        }
        self.ticks += 1;
        events
    }

    fn has_ended(&self) -> bool {
        !self.ranks.iter().any(Rank::is_running)
    }

    fn processes(&self) -> Update {
        Update::Processes(self.ranks.iter().filter(|rank| rank.is_running()).map(Rank::process).collect())
    }
}

#[cfg(test)]
mod tests;
