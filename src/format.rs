//! Bytes to nouns and back.

pub mod encode;
mod ours;
pub mod pprof;
pub mod probe;
