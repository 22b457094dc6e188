//! The real binary, on real files, processes and pseudo-terminals. One test program links once.

#![expect(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod analysis;
mod architecture;
mod clusters;
mod dashboard;
mod devices;
mod files;
mod jobs;
mod library;
mod manual;
mod recording;
mod support;
mod terminal;
