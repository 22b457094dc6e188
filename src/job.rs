//! A job under `run`: its recorder, its run's folder, and what a dashboard needs to show it.

mod client;
mod control;
mod endings;
mod folder;
mod handshake;
pub mod inherited;
mod inspection;
mod launch;
pub mod logger;
pub mod orphans;
mod output;
mod reading;
mod record;
mod running;
mod slurm_runs;
mod socket;
mod sources;
mod trim;

pub use client::{RunView, only_runs};
pub use endings::settle;
pub use folder::{Run, Runs};
pub use handshake::{AS_RECORDER, read_folder, tell_folder};
pub use inspection::Inspection;
pub use launch::{Unstartable, run_unrecorded};
pub use reading::{assess, read_once};
pub use record::{AttachedSource, Recorder, Streams, Subject};
pub use running::RunningJob;
pub use slurm_runs::{JOB_PREFIX, SlurmRuns};
pub use sources::with_jobs;
