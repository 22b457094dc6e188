//! Tracks this program's own memory through a phase, an alert and a cleanup.
//!
//! Run it with `cargo run --example embed`.

use std::error::Error;
use std::io::{Write, stdout};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use stormlog_tui::{Backend, Bytes, CleanupLevel, Cursor, Level, TrackerSession};

fn main() -> Result<(), Box<dyn Error>> {
    let mut out = stdout();
    let session = TrackerSession::builder()
        .backend(Backend::Cpu)
        .pid(std::process::id())
        .interval(Duration::from_millis(100))
        .build()?;
    session.start()?;
    writeln!(out, "tracking {}", session.device_label().ok_or("no figures came")?)?;

    let at_rest = session.statistics().devices[0].current.ok_or("no figures came")?;
    let mut thresholds = session.thresholds();
    thresholds.levels.warn = Level::Size(Bytes(at_rest.0 + Bytes::mib(64).0));
    session.set_thresholds(thresholds)?;

    let (sender, alerts) = mpsc::channel();
    session.on_alert(move |alert| Ok(sender.send(alert.message.clone())?));
    let cache = Arc::new(Mutex::new(Vec::new()));
    let spare = Arc::clone(&cache);
    session.on_cleanup(move |_| {
        *spare.lock().map_err(|_| "poisoned")? = Vec::new();
        Ok(())
    });

    {
        let _phase = session.phase("fill the cache");
        *cache.lock().map_err(|_| "poisoned")? = vec![1_u8; 256 << 20];
        writeln!(out, "alert: {}", alerts.recv_timeout(Duration::from_secs(30))?)?;
    }
    match session.clean_up(CleanupLevel::Standard)? {
        Some(freed) => writeln!(out, "the cleanup freed {freed}")?,
        None => writeln!(out, "the cleanup freed an unknown amount")?,
    }
    session.stop();

    let mut batch = session.poll(Cursor::default());
    while !batch.events.is_empty() {
        for event in batch.events.iter().filter(|event| !event.event_type().ends_with("sample")) {
            writeln!(out, "{}: {}", event.event_type(), event.context().unwrap_or_default())?;
        }
        batch = session.poll(batch.next);
    }
    Ok(())
}
