//! The parts that views are made of.

pub mod alerts;
mod axes;
pub mod breakdown;
pub mod chart;
pub mod details;
pub mod devices;
pub mod figures;
pub mod gauge;
mod guides;
pub mod headline;
pub mod heat_map;
pub mod named_holder;
pub mod phases;
mod plot;
pub mod processes;
mod scale;
mod stacks;
pub mod table;
pub mod utilisation;
