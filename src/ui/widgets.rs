//! The parts that views are made of.

pub mod alerts;
pub mod axes;
pub mod chart;
pub mod details;
pub mod devices;
pub mod figures;
pub mod gauge;
pub mod headline;
pub mod heat_map;
pub mod holders;
pub mod phases;
pub mod plot;
pub mod table;
