//! Writes the threshold editor's changes into the config file, keeping all else in it.

mod removal;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use toml_edit::{DocumentMut, Item, Table, TableLike, Value};

use self::removal::spelling;
use super::error::{ConfigError, LineError};
use super::file::{MAX_FILE_MIB, VERSION, load_text};
use crate::format::input::read_text;
use crate::model::{Level, Levels, Thresholds};
use crate::system::owned;

/// Why the thresholds were not saved. The file is as it was.
#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    #[error("cannot save {0}: it is not a regular file; pass --config with another path")]
    NotAFile(PathBuf),
    #[error("cannot save {path}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("cannot save {path}: line {line}: {cause}")]
    Line { path: PathBuf, line: usize, cause: LineError },
    #[error("cannot save {path}: {cause}")]
    Invalid { path: PathBuf, cause: Box<ConfigError> },
    #[error("cannot save {path}: {}", cause.message())]
    Syntax { path: PathBuf, cause: Box<toml_edit::TomlError> },
    #[error("cannot save {path}: {}; pass --config with another path", owned::cause(cause))]
    Unwritable { path: PathBuf, cause: io::Error },
}

/// Writes the keys that differ from `before` to `after` into the file as it is now.
pub fn save_thresholds(path: &Path, before: &Thresholds, after: &Thresholds) -> Result<(), SaveError> {
    let load = |text: &str| match load_text(path, text, &[]) {
        Ok(settings) => Ok(settings.thresholds),
        Err(ConfigError::Line { path, line, cause }) => Err(SaveError::Line { path, line, cause }),
        Err(error) => Err(SaveError::Invalid { path: path.into(), cause: error.into() }),
    };
    let text = if path.is_file() {
        read_text(path, MAX_FILE_MIB).map_err(|cause| SaveError::Unreadable { path: path.into(), cause })?
    } else if path.exists() {
        return Err(SaveError::NotAFile(path.into()));
    } else {
        format!("version = {VERSION}\n")
    };
    let written = load(&text)?;
    let edited = edit(&text.replace("\r\n", "\n"), &written, before, after)
        .map_err(|error| SaveError::Syntax { path: path.into(), cause: error.into() })?;
    // A level that was changed by hand may contradict a new one.
    load(&edited)?;
    let edited = if text.contains("\r\n") { edited.replace('\n', "\r\n") } else { edited };
    let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    folder
        .and_then(|()| owned::save_edit(path, edited.as_bytes()))
        .map_err(|cause| SaveError::Unwritable { path: path.into(), cause })
}

fn edit(
    text: &str,
    written: &Thresholds,
    before: &Thresholds,
    after: &Thresholds,
) -> Result<String, toml_edit::TomlError> {
    let optional = [
        ("cleanup_at", before.cleanup_at, after.cleanup_at),
        ("max_memory", before.max_memory, after.max_memory),
    ];
    let changed = || optional.iter().filter(|(_, old, new)| old != new).map(|&(name, _, new)| (name, new));
    let emptied: Vec<_> = changed().filter(|(_, level)| level.is_none()).map(|(name, _)| name).collect();
    let gone: Vec<_> = before.devices.keys().filter(|name| !after.devices.contains_key(*name)).collect();
    let mut document: DocumentMut = removal::without(text, &emptied, &gone)?.parse()?;

    let root = document.as_table_mut();
    put_levels(root, &written.levels, &after.levels, |key| differs(key, &before.levels, &after.levels));
    for (name, level) in changed() {
        level.map(Level::exact_text).into_iter().for_each(|text| put(root, name, text.into()));
    }
    let implicit = || {
        let mut table = Table::new();
        table.set_implicit(true);
        Item::Table(table)
    };
    if let Some(devices) = root.entry("devices").or_insert_with(implicit).as_table_like_mut() {
        // Those that are still here stand in an inline table.
        for name in gone {
            devices.remove(name);
        }
        let general = written.with_changes(before, after).levels;
        for (name, new) in &after.devices {
            let old = before.devices.get(name).unwrap_or(&before.levels);
            let follows = |key| !differs(key, old, &before.levels) && !differs(key, new, &after.levels);
            let is_changed = |key| differs(key, old, new) && !follows(key);
            let held = written.devices.get(name).filter(|own| **own != written.levels).unwrap_or(&general);
            if (0..KEYS).any(is_changed)
                && let Some(table) = devices.entry(name).or_insert_with(implicit).as_table_like_mut()
            {
                put_levels(table, held, new, is_changed);
            }
        }
    }
    Ok(document.to_string())
}

const KEYS: usize = 6;
const WARN: usize = 0;
const CRITICAL: usize = 1;

fn entries(levels: &Levels) -> [(&'static str, Value); KEYS] {
    let time =
        |time: Duration| if time.is_zero() { "off".to_owned() } else { format!("{}s", time.as_secs_f64()) };
    [
        ("warn", levels.warn.exact_text().into()),
        ("critical", levels.critical.exact_text().into()),
        ("time_to_oom", time(levels.time_to_oom).into()),
        ("fragmentation", levels.fragmentation.into()),
        ("fragmentation_jax", levels.fragmentation_jax.into()),
        ("silence", time(levels.silence).into()),
    ]
}

fn differs(key: usize, a: &Levels, b: &Levels) -> bool {
    entries(a)[key].1.to_string() != entries(b)[key].1.to_string()
}

/// Writes the changed keys of `new` into a table that now stands for the `held` levels.
fn put_levels(table: &mut dyn TableLike, held: &Levels, new: &Levels, is_changed: impl Fn(usize) -> bool) {
    // A level that came from a flag is added where the new one would contradict its default.
    let is_needed = |key| match key {
        WARN => is_changed(CRITICAL) && held.warn.reaches(new.critical, None),
        CRITICAL => is_changed(WARN) && new.warn.reaches(held.critical, None),
        _ => false,
    };
    for (key, (name, value)) in entries(new).into_iter().enumerate() {
        if is_changed(key) || is_needed(key) && !table.contains_key(name) {
            put(table, name, value);
        }
    }
}

/// Changes a value in place: inserting it anew would drop the comments around it.
fn put(table: &mut dyn TableLike, name: &str, mut value: Value) {
    match table.get_mut(&spelling(table, name)).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => drop(table.insert(name, Item::Value(value))),
    }
}

#[cfg(test)]
mod tests;
