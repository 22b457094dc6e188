//! Collectors, `status` and `diagnose`, against the NVML simulator and made-up `/proc` and `/sys`.

mod advice;
mod diagnose;
pub mod fixture;
mod host;
mod nvidia;
mod screen;
mod status;
mod tpu;
mod vendors;
