//! Getting the probe into every Python that a job starts.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use crate::config::Settings;
use crate::model::stable_hash;
use crate::system::owned;

/// The probe itself, as `build.rs` has joined it.
pub const MODULE: &str = include_str!(concat!(env!("OUT_DIR"), "/stormlog_probe.py"));
const STARTER: &str = include_str!("../../assets/probe/sitecustomize.py");

/// Writes the probe's files under `parent`, and gives the variables that make Python load them.
pub fn environment(
    parent: &Path,
    socket: &Path,
    settings: &Settings,
) -> io::Result<Vec<(&'static str, OsString)>> {
    let mut search = std::env::join_paths([install(parent)?]).map_err(io::Error::other)?;
    // An empty entry would add the working folder.
    if let Some(inherited) = std::env::var_os("PYTHONPATH").filter(|path| !path.is_empty()) {
        search.extend([OsStr::new(":"), &inherited]);
    }
    let switch = |on: bool| OsString::from(if on { "1" } else { "0" });
    Ok(vec![
        ("PYTHONPATH", search),
        ("STORMLOG_PROBE_SOCKET", socket.into()),
        ("STORMLOG_PROBE_INTERVAL", settings.interval.as_secs_f64().to_string().into()),
        ("STORMLOG_PROBE_CENSUS", switch(!settings.no_census)),
        ("STORMLOG_PROBE_TRACE", switch(settings.trace_allocations)),
        ("STORMLOG_PROBE_PROFILE", switch(settings.profile_on_stop)),
    ])
}

/// The folder is named after its content. Runs share it, and with it Python's compiled copy.
fn install(parent: &Path) -> io::Result<PathBuf> {
    let version = stable_hash([MODULE, STARTER].concat().as_bytes());
    let folder = parent.join(format!("stormlog-probe-{version:016x}"));
    std::fs::create_dir_all(&folder)?;
    for (name, text) in [("stormlog_probe.py", MODULE), ("sitecustomize.py", STARTER)] {
        let path = folder.join(name);
        if !std::fs::read(&path).is_ok_and(|found| found == text.as_bytes()) {
            owned::replace(&path, owned::in_own_folder, |file| file.write_all(text.as_bytes()))?;
        }
    }
    Ok(folder)
}

/// The option with which this command's Python ignores `sitecustomize` or `PYTHONPATH`.
pub fn flag_that_keeps_it_out(command: &[String]) -> Option<char> {
    let name = Path::new(command.first()?).file_name()?.to_str()?;
    let mut arguments =
        command[1..].iter().filter(|_| name.starts_with("python") || name.starts_with("pypy"));
    while let Some(argument) = arguments.next() {
        let letters =
            argument.strip_prefix('-').filter(|letters| letters.starts_with(char::is_alphabetic))?;
        for (at, letter) in letters.char_indices() {
            match letter {
                'I' | 'E' | 'S' => return Some(letter),
                'c' | 'm' => return None,
                'W' | 'X' if at + 1 == letters.len() => _ = arguments.next(),
                'W' | 'X' => break,
                _ => {}
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_interpreter_s_own_options_count() {
        for (command, flag) in [
            ("python -I train.py", Some('I')),
            ("/usr/bin/python3.11 -u -X dev -BE train.py", Some('E')),
            ("python -W ignore -S -c pass", Some('S')),
            ("python -Wignore::SyntaxWarning train.py -I", None),
            ("python -m train -S", None),
            ("grep -E python", None),
        ] {
            let words: Vec<_> = command.split(' ').map(str::to_owned).collect();
            assert_eq!(flag_that_keeps_it_out(&words), flag, "{command}");
        }
    }
}
