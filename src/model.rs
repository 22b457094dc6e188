//! The nouns that every other module shares. No I/O.

mod alert;
mod body;
mod breakdown;
mod bytes;
mod cadence;
mod census;
mod cleanup;
mod event;
mod failure;
mod finding;
mod job;
mod key;
mod level;
mod memory;
mod number;
pub mod oom_text;
mod origin;
mod phase;
mod process;
mod reading;
mod session;
mod site;
mod slurm;
mod snapshot;
mod stall;
mod status;
mod sweep;
pub mod text;
mod thresholds;
mod time;
mod trace;
mod tree;

pub use alert::{Alert, AlertKind, Severity};
pub use body::{AlertChange, Body, HealthChange, PhaseMark};
pub use breakdown::Breakdown;
pub use bytes::Bytes;
pub use cadence::Cadence;
pub use census::{
    CapReason, Census, CensusRow, CensusTrigger, CodePlace, GrowthCap, HolderGrowth, HolderKind, NamedHolder,
};
pub use cleanup::{CleanupLevel, CleanupOutcome};
pub use event::{Event, EventKind, Metadata, stable_hash};
pub use failure::{Exception, Failure, Holder};
pub use finding::{
    Finding, FindingKind, Forecast, OomCause, OomLimit, OomReason, Outlook, PhaseFigures, Verdict,
};
pub use job::{CallSite, JobInput, JobState, JobView, Typed, WHAT_INSPECTING_DOES};
pub use key::SeriesKey;
pub use level::Level;
pub use memory::{Memory, Pool};
pub use number::split_number;
pub use origin::{Device, Origin, RunId, SeriesId, SessionId};
pub use phase::{BUILDING_PHASE, PhaseScope, in_phase, is_step, phase_label, step_part, ungrouped};
pub use process::{DeviceUse, NoIdentity, Process, ProcessIdentity};
pub use reading::{Extras, Health, LimitKind, NonProcess, NonProcessKind, Pressure, Reading};
pub use session::{Identity, SessionStatus, SessionSummary};
pub use site::{Site, file_name};
pub use slurm::{JobEnding, SLURM_LIMIT, SlurmAnswer, SlurmJob, SlurmTask};
pub use snapshot::MemorySnapshot;
pub use stall::Stall;
pub use status::{SkippedLine, SourceState, SourceStatus, UNSEEN_TOPIC, Writer};
pub use sweep::{BriefFinding, JobRow, PeakUse, RunFigures, RunSummary, about_job, as_mem_flag};
pub use thresholds::{Levels, Thresholds};
pub use time::{DurationError, Now, Timestamp, parse_duration};
pub use trace::{AllocationTrace, StepPart, TraceEvent, TrainingFacts};
pub use tree::ProcessRow;
