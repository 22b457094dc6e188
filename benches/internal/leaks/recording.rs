//! Reads a recording with the product's own reader.

use std::time::{Duration, Instant};

use stormlog_tui::{Cursor, Event, TrackerSession};

/// Its events in the order of time, each with its seconds since the first. Every rank in it must
/// end with a stop or an error.
pub fn read(path: &str) -> Vec<(f64, Event)> {
    let session = TrackerSession::builder().follow(path).event_capacity(10_000_000).build().unwrap();
    session.start().unwrap();
    let ranks = std::fs::read_dir(path).map_or(1, Iterator::count);
    let (mut events, mut cursor, began) = (Vec::<Event>::new(), Cursor::default(), Instant::now());
    while events.iter().filter(|event| ["stop", "error"].contains(&event.event_type())).count() < ranks {
        assert!(began.elapsed() < Duration::from_mins(2), "{path} does not end: {:?}", session.warnings());
        std::thread::sleep(Duration::from_millis(20));
        let batch = session.poll_at_most(cursor, usize::MAX);
        // The session adds alerts of its own.
        let is_alert = |event: &Event| ["warning", "critical", "alert_cleared"].contains(&event.event_type());
        events.extend(batch.events.into_iter().filter(|event| !is_alert(event)));
        cursor = batch.next;
    }
    events.sort_by_key(Event::time);
    let first = events[0].time().0;
    events.into_iter().map(|event| ((event.time().0 - first) as f64 / 1e9, event)).collect()
}
