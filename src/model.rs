//! The nouns that every other module shares. No I/O.

mod alert;
mod bytes;
mod cleanup;
mod event;
mod finding;
mod job;
mod level;
mod origin;
mod phase;
mod process;
mod reading;
mod session;
mod status;
pub mod text;
mod thresholds;
mod time;
mod tree;

pub use alert::{Alert, AlertKind, Severity};
pub use bytes::Bytes;
pub use cleanup::{CleanupLevel, CleanupOutcome};
pub use event::{Event, EventKind, Metadata, PhaseMark, stable_hash};
pub use finding::{Finding, FindingKind, Forecast, OomCause, Outlook, PhaseFigures};
pub use job::{CallSite, JobState, JobView};
pub use level::Level;
pub use origin::{Device, Origin, Pool, SeriesId, SessionId};
pub use phase::PhaseScope;
pub use process::{DeviceUse, Process, ProcessIdentity};
pub use reading::{Extras, Health, Pressure, Reading};
pub use session::{Identity, SessionStatus, SessionSummary};
pub use status::{SkippedLine, SourceState, SourceStatus};
pub use thresholds::{Levels, Thresholds};
pub use time::{Now, Timestamp, parse_duration};
pub use tree::ProcessRow;
