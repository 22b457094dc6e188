//! A job under `run`: its recorder, its run's folder, and what a dashboard needs to show it.

mod client;
mod control;
mod folder;
pub mod inherited;
mod launch;
pub mod logger;
pub mod orphans;
mod output;
mod record;
mod socket;
mod sources;
mod trim;

pub use client::{OnlyRuns, RunView, only_runs};
pub use folder::{Run, Runs};
pub use launch::{Unstartable, run_unrecorded};
pub use record::{AttachedSource, Recorder, Streams};
pub use sources::with_jobs;
