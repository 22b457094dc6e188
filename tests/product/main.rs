//! The real binary, on real files, processes and pseudo-terminals. One test program links once.

#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod analysis;
mod architecture;
mod clusters;
mod dashboard;
mod data;
mod devices;
mod files;
mod host_memory;
mod imports;
mod jobs;
mod launching;
mod library;
mod manual;
mod promises;
mod recording;
mod support;
mod terminal;
mod verdict;
