//! Starting a command by a shell's rules.

use std::ffi::{CString, OsStr, OsString, c_char};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{Access, access};
use rustix::io::Errno;

use crate::job::inherited;

const SHELL: &str = "/bin/sh";
/// The C library's search path where `PATH` is not set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// Starts `words` with these `variables` added. `set_up` gives it its streams and process group,
/// and `launch` spawns it or replaces this process.
pub fn start<T>(
    words: &[OsString],
    variables: &[(&str, OsString)],
    set_up: impl Fn(&mut Command) -> io::Result<()>,
    launch: fn(&mut Command) -> io::Result<T>,
) -> io::Result<T> {
    let start = |program: &Path, words: &[OsString]| {
        let mut command = Command::new(program);
        set_up(&mut command)?;
        inherited::pass_on(&mut command);
        launch(execute(&mut command, words, variables)?)
    };
    let program = find(&words[0]).ok_or(Errno::NOENT)?;
    match start(&program, words) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NOEXEC) && is_text(&program) => {
            start(SHELL.as_ref(), &[&[SHELL.into(), "--".into(), program.into()], &words[1..]].concat())
        }
        started => started,
    }
}

/// The first executable file of this name on the `PATH` or, for its error, the first file.
fn find(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(name.into());
    }
    let folders = std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    let files =
        || std::env::split_paths(&folders).map(|folder| folder.join(name)).filter(|path| path.is_file());
    files().find(|path| access(path, Access::EXEC_OK).is_ok()).or_else(|| files().next())
}

/// Shells take a file for a script unless its first line holds a NUL.
fn is_text(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(128).read_to_end(&mut start));
    read.is_ok() && !start.iter().take_while(|byte| **byte != b'\n').any(|byte| *byte == 0)
}

/// Makes the command end in `execve`. It would use `execvp`, which has the shell read any file that
/// the kernel refuses, be it a program for another processor.
#[expect(unsafe_code, reason = "std offers no execve")]
fn execute<'a>(
    command: &'a mut Command,
    words: &[OsString],
    variables: &[(&str, OsString)],
) -> io::Result<&'a mut Command> {
    let kept = std::env::vars_os().filter(|(name, _)| variables.iter().all(|(added, _)| name != added));
    let environment = kept.chain(variables.iter().map(|(name, value)| (name.into(), value.clone())));
    let environment = Strings::new(environment.map(|(name, value)| [name, value].join(OsStr::new("="))))?;
    let (program, words) =
        (CString::new(command.get_program().as_bytes())?, Strings::new(words.iter().cloned())?);
    // SAFETY: the closure owns the strings, and makes one system call.
    Ok(unsafe {
        command.pre_exec(move || {
            libc::execve(program.as_ptr(), words.as_ptr(), environment.as_ptr());
            Err(io::Error::last_os_error())
        })
    })
}

/// A list of C strings that ends in a null pointer.
struct Strings {
    addresses: Vec<usize>,
    _strings: Vec<CString>,
}

impl Strings {
    fn new(texts: impl Iterator<Item = OsString>) -> io::Result<Self> {
        let strings = texts.map(|text| CString::new(text.into_vec())).collect::<Result<Vec<_>, _>>()?;
        let addresses = strings.iter().map(|string| string.as_ptr().expose_provenance()).chain([0]).collect();
        Ok(Self { addresses, _strings: strings })
    }

    fn as_ptr(&self) -> *const *const c_char {
        self.addresses.as_ptr().cast()
    }
}
