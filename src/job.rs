//! The recorder: it starts a job, holds a session for it, and leaves an account of its end.

mod archive;
mod folder;
mod guard;
mod judge;
mod kernel;
mod launch;
mod output;
mod place;
mod recorder;
mod remote;
mod trim;
mod view;
mod watch;
mod window;

pub use folder::{Run, Runs};
pub use guard::Guard;
pub use launch::Streams;
pub use recorder::Recorder;
pub use view::RunView;
