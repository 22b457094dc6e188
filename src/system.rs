//! Files, child processes and HTTP, as several modules need them.

pub mod detached;
pub mod http;
pub mod owned;
