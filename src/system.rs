//! Files, child processes, HTTP and Slurm's commands, as several modules need them.

pub mod detached;
pub mod http;
pub mod owned;
pub mod slurm;
