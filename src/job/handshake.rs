//! How a recorder tells the dashboard that has started it where its run is.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::process::Child;

use super::folder::Run;

/// The hidden flag with which this program starts itself as a recorder.
pub const AS_RECORDER: &str = "as-recorder";

pub fn tell_folder(run: &Run) {
    let mut stdout = io::stdout();
    stdout.write_all(run.folder.as_os_str().as_bytes()).and_then(|()| stdout.flush()).ok();
}

/// The run's folder, if the recorder has begun one, and what it wrote to its standard error.
pub fn read_folder(recorder: &mut Child) -> io::Result<(Option<PathBuf>, Vec<u8>)> {
    let (mut folder, mut said) = (Vec::new(), Vec::new());
    if let Some((mut stdout, mut stderr)) = recorder.stdout.take().zip(recorder.stderr.take()) {
        stderr.read_to_end(&mut said)?;
        stdout.read_to_end(&mut folder)?;
    }
    Ok(((!folder.is_empty()).then(|| OsString::from_vec(folder).into()), said))
}
