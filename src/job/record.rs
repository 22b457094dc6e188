//! The recorder: it holds a session for a job, and records why the job or one of its processes ended.
//!
//! `recorder` sets a run up and closes it, and `event_loop` takes in what happens meanwhile.
//! Figures go to `sessions`, and signs of trouble to `failures`. `attached` gives the same
//! `failures` a process that we did not start.

mod answers;
mod attached;
mod bundles;
mod cause;
mod censuses;
mod context;
mod disk;
mod early_warning;
mod entering;
mod event_loop;
mod facts;
mod failures;
mod kernel;
mod log;
mod notices;
mod printed;
mod probing;
mod recorder;
mod sessions;
mod slurm;
mod snapshots;
mod source;
mod storage;
mod subject;
mod target;
mod tree;
mod user_messages;

pub use attached::AttachedSource;
pub use recorder::Recorder;
pub use subject::{Streams, Subject};
