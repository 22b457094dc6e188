//! The summary and findings of a recording. The text and the page are made of the same parts.

mod breakdown;
mod chart;
mod compare;
mod holders;
mod jobs;
mod json;
mod page;
mod summary;
mod tables;
mod text;

pub use compare::Comparison;
pub use summary::Report;
