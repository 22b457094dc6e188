//! Why paths cannot be read.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum FollowError {
    #[error("cannot open {}: {cause}; check the path", path.display())]
    CannotOpen { path: PathBuf, cause: io::Error },
    /// It holds no record, or a fault that makes its records unfit to report.
    #[error("{name}: {why}")]
    Unusable { name: String, why: String },
    #[error("reading stopped at a fault of this program")]
    Panicked,
}
