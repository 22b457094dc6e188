//! Reads a recording with the product's own reader.

use stormlog_tui::{Cursor, Event, TrackerSession};

/// Its events in the order of time, each with its seconds since the first.
pub fn read(path: &str) -> Vec<(f64, Event)> {
    let session = TrackerSession::builder().follow(path).event_capacity(10_000_000).build().unwrap();
    session.start().unwrap();
    let (mut events, mut cursor) = (Vec::new(), Cursor::default());
    // Starting waits only a few seconds for a file to load.
    loop {
        let batch = session.poll_at_most(cursor, usize::MAX);
        if batch.events.is_empty() {
            break;
        }
        events
            .extend(batch.events.into_iter().filter(|event| !event.to_json().contains("stormlog_tui_alert")));
        cursor = batch.next;
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    assert!(!events.is_empty(), "nothing was read from {path}: {:?}", session.warnings());
    events.sort_by_key(Event::time);
    let first = events[0].time().0;
    events.into_iter().map(|event| ((event.time().0 - first) as f64 / 1e9, event)).collect()
}
