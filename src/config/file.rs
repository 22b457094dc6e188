//! Reads the config file and lays the flags over it.

use std::collections::HashMap;

use std::path::Path;

use toml_edit::{Document, Item, TableLike, Value};

use super::error::{ConfigError, LineError, SettingError};
use super::{KEYS, LEVEL_KEYS, Settings};
use crate::format::input::read_text;
use crate::model::text::did_you_mean;
use crate::model::{Identity, Levels};

/// The version of the file's format that this release writes. A file without one is version 1.
pub(super) const VERSION: i64 = 1;
pub(super) const MAX_FILE_MIB: u64 = 1;

/// The defaults, under the file, under `flags` (names without dashes, and their values).
/// A file that was named must exist; the default one need not.
pub fn load(named: Option<&Path>, flags: &[(&str, String)]) -> Result<Settings, ConfigError> {
    let path = named.map(Path::to_owned).or_else(super::default_file);
    let text = match &path {
        Some(path) if named.is_some() || path.exists() => read_text(path, MAX_FILE_MIB)
            .map_err(|cause| ConfigError::Unreadable { path: path.clone(), cause })?,
        _ => String::new(),
    };
    let settings = load_text(path.as_deref().unwrap_or(Path::new("")), &text, flags)?;
    Ok(Settings { config_file: path, ..settings })
}

pub(super) fn load_text(path: &Path, text: &str, flags: &[(&str, String)]) -> Result<Settings, ConfigError> {
    Loader { path, text, given: HashMap::new() }.load(flags)
}

struct Loader<'a> {
    path: &'a Path,
    text: &'a str,
    /// The settings given so far: by a line of the file, or (`None`) by a flag.
    given: HashMap<String, Option<usize>>,
}

impl Loader<'_> {
    fn load(&mut self, flags: &[(&str, String)]) -> Result<Settings, ConfigError> {
        let document = Document::parse(self.text).map_err(|error| {
            // The parser tells its errors apart by their text alone.
            let cause = match error.message().trim() {
                message if message.contains("must be quoted") => LineError::Unquoted,
                message => LineError::Syntax(message.to_owned()),
            };
            ConfigError::Line { path: self.path.to_owned(), line: self.line_at(error.span()), cause }
        })?;
        let mut settings = Settings::default();
        let launcher = settings.identity.clone();
        for (name, line, item) in self.entries(document.as_table()) {
            match name.as_str() {
                "version" if item.as_integer() == Some(VERSION) => {}
                "version" if item.as_integer().is_none_or(|version| version < VERSION) => {
                    return Err(self.error(
                        &name,
                        Some(line),
                        SettingError::NotAVersion { supported: VERSION },
                    ));
                }
                "version" => {
                    return Err(self.error(&name, Some(line), SettingError::Version { supported: VERSION }));
                }
                "devices" if item.is_table_like() => {}
                _ => self.apply(&mut settings, &name, Some(line), as_text(item))?,
            }
        }
        for (name, value) in flags {
            self.apply(&mut settings, name, None, Ok(value.clone()))?;
        }
        self.check_order(&settings.thresholds.levels, &self.given)?;
        self.settle_identity(&mut settings.identity, &launcher)?;
        let devices = document.get("devices").and_then(Item::as_table_like);
        for (device, item) in devices.into_iter().flat_map(TableLike::iter) {
            let line = self.line_at(devices.and_then(|devices| devices.key(device)?.span()));
            let levels = self.device_levels(item, line, settings.thresholds.levels)?;
            settings.thresholds.devices.insert(device.to_owned(), levels);
        }
        Ok(settings)
    }

    fn entries<'t>(&self, table: &'t dyn TableLike) -> Vec<(String, usize, &'t Item)> {
        let line = |name: &str| self.line_at(table.key(name).and_then(toml_edit::Key::span));
        table.iter().map(|(name, item)| (name.replace('_', "-"), line(name), item)).collect()
    }

    fn apply(
        &mut self,
        settings: &mut Settings,
        name: &str,
        line: Option<usize>,
        value: Result<String, SettingError>,
    ) -> Result<(), ConfigError> {
        self.given.insert(name.to_owned(), line);
        let applied = match KEYS.iter().find(|key| key.name == name) {
            Some(key) => value.and_then(|value| Ok((key.apply)(settings, &value)?)),
            None => apply_level(&mut settings.thresholds.levels, name, value),
        };
        applied.map_err(|cause| self.error(name, line, cause))
    }

    /// A device's own table, over the general levels. Flags beat it too.
    fn device_levels(&self, item: &Item, line: usize, mut levels: Levels) -> Result<Levels, ConfigError> {
        let table = item
            .as_table_like()
            .ok_or_else(|| self.error("devices", Some(line), SettingError::NotADeviceTable))?;
        let (mut as_written, mut own) = (levels, HashMap::new());
        for (name, line, item) in self.entries(table) {
            let apply = |levels: &mut Levels| {
                apply_level(levels, &name, as_text(item))
                    .map_err(|cause| self.error(&name, Some(line), cause))
            };
            apply(&mut as_written)?;
            if self.given.get(&name) != Some(&None) {
                apply(&mut levels)?;
                own.insert(name, Some(line));
            }
        }
        self.check_order(&levels, &own)?;
        Ok(levels)
    }

    /// The error names one of the `candidates`, which are listed as in [`Self::given`]: a flag before a line.
    fn check_order(
        &self,
        levels: &Levels,
        candidates: &HashMap<String, Option<usize>>,
    ) -> Result<(), ConfigError> {
        if !levels.warn.reaches(levels.critical, None) {
            return Ok(());
        }
        let given = ["warn", "critical"].into_iter().filter_map(|name| Some((name, *candidates.get(name)?)));
        let (name, line) = given.min_by_key(|(_, line)| line.is_some()).unwrap_or(("critical", None));
        // Under a line's number, the other level would be looked for in the file.
        let [warn_name, critical_name] =
            ["--warn", "--critical"].map(|flag| match self.given.get(&flag[2..]) {
                Some(None) if line.is_some() => flag,
                _ => &flag[2..],
            });
        let (warn, critical) = (levels.warn, levels.critical);
        Err(self.error(
            name,
            line,
            SettingError::LevelsOutOfOrder { warn_name, warn, critical_name, critical },
        ))
    }

    /// Fills in what a bare `--rank` implies, and refuses what stormlog would.
    fn settle_identity(&self, identity: &mut Identity, launcher: &Identity) -> Result<(), ConfigError> {
        if !self.given.contains_key("local-rank") && launcher.world_size == 1 {
            identity.local_rank = identity.rank;
        }
        let highest = identity.rank.max(identity.local_rank);
        match self.given.get("world-size") {
            Some(&line) if highest >= identity.world_size => {
                Err(self.error("world-size", line, SettingError::WorldTooSmall { rank: highest }))
            }
            _ => {
                identity.world_size = identity.world_size.max(highest.saturating_add(1));
                Ok(())
            }
        }
    }

    fn line_at(&self, span: Option<std::ops::Range<usize>>) -> usize {
        let before = span.and_then(|span| self.text.as_bytes().get(..span.start)).unwrap_or_default();
        memchr::memchr_iter(b'\n', before).count() + 1
    }

    fn error(&self, name: &str, line: Option<usize>, cause: SettingError) -> ConfigError {
        match line {
            Some(line) => {
                let cause = LineError::Setting { key: name.replace('-', "_"), cause };
                ConfigError::Line { path: self.path.to_owned(), line, cause }
            }
            None => ConfigError::Flag { name: name.to_owned(), cause },
        }
    }
}

fn apply_level(
    levels: &mut Levels,
    name: &str,
    value: Result<String, SettingError>,
) -> Result<(), SettingError> {
    if let Some(key) = LEVEL_KEYS.iter().find(|key| key.name == name) {
        return Ok((key.apply)(levels, &value?)?);
    }
    let names = LEVEL_KEYS.iter().map(|key| key.name).chain(KEYS.iter().map(|key| key.name));
    Err(match did_you_mean(&name.to_lowercase(), names) {
        Some(near) if near == name => SettingError::NotForOneDevice,
        Some(near) => SettingError::Misspelt { near: near.replace('-', "_") },
        None => SettingError::Unknown,
    })
}

/// A value as it would be typed after its flag.
fn as_text(item: &Item) -> Result<String, SettingError> {
    fn text(value: &Value) -> Option<String> {
        Some(match value {
            Value::String(text) => text.value().clone(),
            Value::Integer(number) => number.value().to_string(),
            Value::Float(number) => number.value().to_string(),
            Value::Boolean(switch) => switch.value().to_string(),
            Value::Array(items) => items.iter().map(text).collect::<Option<Vec<_>>>()?.join(","),
            Value::Datetime(_) | Value::InlineTable(_) => return None,
        })
    }
    item.as_value().and_then(text).ok_or(SettingError::WrongType)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::{Bytes, Level};

    fn load_text(text: impl AsRef<[u8]>, flags: &[(&str, &str)]) -> Result<Settings, ConfigError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let flags: Vec<_> = flags.iter().map(|(name, value)| (*name, (*value).to_owned())).collect();
        load(Some(file.path()), &flags)
    }

    #[test]
    fn flags_beat_the_file_which_beats_the_defaults() {
        let text = "warn = 70\ninterval = \"2s\"\ndevice = [0, 2]\n[devices.\"a/0/cuda:0\"]\nwarn = 50\ncritical = \"70GiB\"\n";
        let settings = load_text(text, &[("warn", "60%")]).unwrap();
        let (levels, own) = (settings.thresholds.levels, settings.thresholds.devices["a/0/cuda:0"]);
        assert_eq!((levels.warn, levels.critical), (Level::Percent(60.0), Level::Percent(95.0)));
        assert_eq!((own.warn, own.critical), (Level::Percent(60.0), Level::Size(Bytes::gib(70))));
        assert_eq!((settings.interval, settings.devices), (Duration::from_secs(2), vec![0, 2]));
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let text = "\u{feff}warn = 70\r\n";
        let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &wide] {
            assert_eq!(load_text(bytes, &[]).unwrap().thresholds.levels.warn, Level::Percent(70.0));
        }
    }

    #[test]
    fn errors_name_the_line_and_the_way_out() {
        for (text, expected) in [
            ("\nwarm = 3", ":2: warm: there is no such setting; did you mean `warn`?"),
            ("# note\n\nwarn = 97", ":3: warn: warn (97 %) is not below critical (95 %)"),
            ("interval = \"soon\"", ":1: interval: `soon` is not a number"),
            ("ascii = true\nwarn = 80%", ":2: a value with a unit or letters needs quotes"),
            ("version = \"1\"", ":1: version: write `version = 1`, a whole number without quotes"),
            ("version = 2", "upgrade stormlog-tui"),
            ("[devices.x]\nsink = \"a\"", ":2: sink: this cannot be set for one device"),
        ] {
            let message = load_text(text, &[]).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
        let table = "warn = 50\n[devices.x]\nwarn = 60\ncritical = 85";
        let message = load_text(table, &[("warn", "90")]).unwrap_err().to_string();
        assert!(message.contains(":4: critical: --warn (90 %) is not below critical (85 %)"), "{message}");
        let message = load_text("warn = 90\n[devices.x]\ncritical = 85", &[]).unwrap_err().to_string();
        assert!(message.contains(":3: critical: warn (90 %)"), "{message}");
        let message = load_text("", &[("rank", "4"), ("world-size", "4")]).unwrap_err().to_string();
        assert_eq!(message, "--world-size: rank 4 needs a world size above 4");
    }
}
