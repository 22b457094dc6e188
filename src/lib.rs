//! Tracks the memory of ML training jobs: the library behind the `stormlog-tui` dashboard.
//!
//! [`TrackerSession`] is the front door. It samples this machine's accelerators, or its CPU if it
//! has none, or follows the telemetry files of the Python package `stormlog`.
//!
//! ```
//! use stormlog_tui::{Cursor, TrackerSession};
//!
//! let session = TrackerSession::builder().pid(std::process::id()).build()?;
//! session.start()?;
//! for event in session.poll(Cursor::default()).events {
//!     println!("{}", event.to_json());
//! }
//! session.stop();
//! # Ok::<(), stormlog_tui::Error>(())
//! ```

#![cfg_attr(not(test), deny(clippy::disallowed_methods))]
#![cfg_attr(
    feature = "internals",
    allow(
        missing_docs,
        clippy::must_use_candidate,
        clippy::missing_errors_doc,
        reason = "not the public API"
    )
)]

// A module uses only those in the rows above its own. `tests/product/architecture.rs` checks it.
mod model;

mod collect;
mod format;
mod store;
mod system;

mod analysis;
mod config;

mod output;
mod probe;

mod source;

mod session;

mod app;
mod job;

mod ui;

mod terminal;

mod cli;

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
#[cfg(test)]
mod testing;

#[doc(hidden)]
pub use cli::main;
pub use model::{
    Alert, AlertKind, Bytes, CleanupLevel, Event, Identity, Level, Levels, Reading, SessionStatus,
    SessionSummary, Severity, Thresholds, Timestamp,
};
pub use session::{
    Backend, CallbackId, CallbackResult, DeviceStatistics, Error, Phase, SessionBuilder, Statistics,
    Timeline, TimelinePoint, TrackerSession,
};
pub use store::{Cursor, EventBatch};
