//! What can be wrong with the flags and the config file.

use std::io;
use std::path::PathBuf;

use super::values::ValueError;
use crate::model::Level;

/// Settings that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("--{name}: {cause}")]
    Flag { name: String, cause: SettingError },
    #[error(
        "{path}:{line}: {cause}\n  correct that line, or pass --config /dev/null to run without the file"
    )]
    Line { path: PathBuf, line: usize, cause: LineError },
    #[error(
        "cannot read {path}: {cause}\n  correct the path or the file, or pass --config /dev/null to run without one"
    )]
    Unreadable { path: PathBuf, cause: io::Error },
}

/// What is wrong with a line of the file.
#[derive(Debug, thiserror::Error)]
pub enum LineError {
    /// The TOML parser's message.
    #[error("{0}")]
    Syntax(String),
    #[error("a value with a unit or letters needs quotes, as in warn = \"85%\"")]
    Unquoted,
    #[error("{key}: {cause}")]
    Setting { key: String, cause: SettingError },
}

/// What is wrong with one setting, wherever it was given.
#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error(transparent)]
    Value(#[from] ValueError),
    #[error("expected text, a number, true or false")]
    WrongType,
    #[error("there is no such setting; `stormlog-tui --help` lists them")]
    Unknown,
    #[error("there is no such setting; did you mean `{near}`?")]
    Misspelt { near: String },
    #[error("this cannot be set for one device; move it above the tables")]
    NotForOneDevice,
    #[error("write a table for each device, such as [devices.\"node-a/3/cuda:3\"]")]
    NotADeviceTable,
    #[error("this release reads config version {supported}; upgrade stormlog-tui")]
    Version { supported: i64 },
    #[error("write `version = {supported}`, a whole number without quotes")]
    NotAVersion { supported: i64 },
    /// Each name is the key, or the flag if the level came from one.
    #[error(
        "{warn_name} ({warn}) is not below {critical_name} ({critical}); lower {warn_name} or raise {critical_name}"
    )]
    LevelsOutOfOrder { warn_name: &'static str, warn: Level, critical_name: &'static str, critical: Level },
    #[error("rank {rank} needs a world size above {rank}")]
    WorldTooSmall { rank: u32 },
}
