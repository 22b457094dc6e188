//! What the commands that write a file check first.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::source::follow;
use crate::system::owned;

/// Refuses an output that would take the place of an input, or of anything but an `earlier` output
/// of the same kind, such as "export".
pub fn protect(
    paths: &[PathBuf],
    output: &Path,
    kind: &str,
    earlier: fn(&File) -> bool,
) -> anyhow::Result<()> {
    let name = output.display();
    anyhow::ensure!(
        !follow::is_input(paths, output),
        "{name} is among the inputs, which are never replaced; choose another name"
    );
    // Any other fault shows when the file is written.
    match owned::check(output, earlier) {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => anyhow::bail!(
            "{name} was left alone: {error}\n  only an earlier {kind} is replaced; choose another name"
        ),
        _ => Ok(()),
    }
}
