//! Reads memory figures from drivers and the operating system.

pub mod signal;
