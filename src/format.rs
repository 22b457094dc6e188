//! Bytes to nouns and back.

pub mod bundle;
pub mod decode;
mod document;
pub mod encode;
pub mod escape;
mod import;
pub mod input;
mod json;
pub mod limits;
pub mod lines;
pub mod manifest;
pub mod metadata;
mod ours;
pub mod pprof;
pub mod probe;
pub mod python;
mod record;
pub mod sessions;
mod shapes;
pub mod table;
pub mod tools;
mod unpack;

#[cfg(test)]
mod tests;
