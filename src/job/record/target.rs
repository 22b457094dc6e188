//! The process that is recorded, and what can be learnt of it from where we stand.

use std::path::PathBuf;

#[derive(Clone, Debug)]
pub enum Target {
    /// A job of `run`. As its parent we learn how it ends.
    Spawned { pid: u32, output: Option<OutputFile> },
    /// A process given with `--pid`. Its parent may collect its status before we see it.
    Attached { pid: u32 },
    /// The same with `inspect`, where its probe can tell more.
    Inspected { pid: u32 },
}

impl Target {
    pub fn pid(&self) -> u32 {
        match self {
            Self::Spawned { pid, .. } | Self::Attached { pid } | Self::Inspected { pid } => *pid,
        }
    }
}

/// A file that holds a job's errors.
#[derive(Clone, Debug)]
pub struct OutputFile {
    pub path: PathBuf,
    /// Where this job's part of it begins.
    pub start: u64,
}

impl OutputFile {
    /// Our standard error, if that is a plain file, as in a batch job. A pipe is the job's alone.
    pub fn of_standard_error() -> Option<Self> {
        let path = PathBuf::from("/proc/self/fd/2");
        let start = path.metadata().ok().filter(std::fs::Metadata::is_file)?.len();
        Some(Self { path, start })
    }
}
