//! Bytes to nouns and back.

pub mod bundle;
pub mod decode;
mod document;
pub mod encode;
pub mod escape;
pub mod input;
pub mod limits;
pub mod lines;
pub mod manifest;
mod ours;
pub mod pprof;
pub mod probe;
pub mod python;
mod record;
mod shapes;
pub mod table;
mod unpack;

#[cfg(test)]
mod tests;
