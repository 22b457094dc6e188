//! Replays runs through the analysis as a live user would see them, and prints a JSON line for
//! each. `benches/leaks.py` turns those into scores.
//!
//! `leaks simulate FIRST_SEED COUNT healthy|leaking|lookalike`, `leaks replay PATH...`, or
//! `leaks cost` for the time that the analysis takes.

mod cost;
mod job;
mod random;
mod recording;
mod replay;
mod slope;

use std::io::Write;

use serde_json::json;

pub fn measure(arguments: &[String]) {
    let mut out = std::io::stdout().lock();
    match arguments {
        [command, first, count, kind] if command == "simulate" => {
            for seed in (first.parse::<u64>().unwrap()..).take(count.parse().unwrap()) {
                let job = job::Job::draw(seed, kind);
                let run = job.run();
                let seen = replay::replay(&run.events, run.oom_at.map(|oom| (run.onset, oom)));
                let line = json!({ "seed": seed, "job": job, "onset": run.onset, "oom_at": run.oom_at, "seen": seen });
                writeln!(out, "{line}").unwrap();
            }
        }
        [command, paths @ ..] if command == "replay" => {
            for path in paths {
                let events = recording::read(path);
                let oom_at =
                    events.iter().find(|(_, event)| event.event_type() == "error").map(|(at, _)| *at);
                let seen = replay::replay(&events, oom_at.map(|oom| (0.0, oom)));
                writeln!(out, "{}", json!({ "path": path, "onset": 0.0, "oom_at": oom_at, "seen": seen }))
                    .unwrap();
            }
        }
        [command] if command == "cost" => writeln!(out, "{}", cost::measure()).unwrap(),
        _ => panic!("give `simulate FIRST_SEED COUNT KIND`, `replay PATH...` or `cost`"),
    }
}
