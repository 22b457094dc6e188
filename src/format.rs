//! Bytes to nouns and back.

pub mod encode;
pub mod pprof;
pub mod probe;
