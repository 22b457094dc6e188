//! The diagnostic bundle.

use std::path::{Path, PathBuf};

use crate::model::{Finding, Process, SeriesId};
use crate::store::Store;

/// Everything that goes into a bundle, copied out so that writing holds no lock.
pub struct Diagnosis;

impl Diagnosis {
    /// Judges `focus`, or the fullest device. Does no I/O.
    pub fn of(
        _store: &Store,
        _findings: &[Finding],
        _processes: &[Process],
        _warnings: &[String],
        _focus: Option<SeriesId>,
    ) -> Self {
        Self
    }

    /// Writes the bundle under `output`, or else the working folder, and gives its path.
    pub fn write(&self, _output: Option<&Path>) -> Result<PathBuf, String> {
        Err("not built yet".into())
    }
}
