//! Reads the config file and lays the flags over it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use toml_edit::{Document, Item, TableLike, Value};

use super::{KEYS, LEVEL_KEYS, Settings};
use crate::model::text::did_you_mean;
use crate::model::{Identity, Levels};

/// The version of the file's format that this release writes. A file without one is version 1.
pub(super) const VERSION: i64 = 1;
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A setting that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("--{name}: {reason}")]
    Flag { name: String, reason: String },
    #[error("{}:{line}: {reason}\n  correct that line, or pass --config /dev/null to run without the file", path.display())]
    Line { path: PathBuf, line: usize, reason: String },
    #[error("cannot read {}: {reason}\n  correct the path or the file, or pass --config /dev/null to run without one", path.display())]
    Unreadable { path: PathBuf, reason: String },
}

/// The defaults, under the file, under `flags` (names without dashes, and their values).
/// A file that was named must exist; the default one need not.
pub fn load(named: Option<&Path>, flags: &[(&str, String)]) -> Result<Settings, ConfigError> {
    let path = named.map(Path::to_owned).or_else(super::default_file);
    let text = match &path {
        Some(path) if named.is_some() || path.exists() => {
            read_text(path).map_err(|reason| ConfigError::Unreadable { path: path.clone(), reason })?
        }
        _ => String::new(),
    };
    let settings = load_text(path.as_deref().unwrap_or(Path::new("")), &text, flags)?;
    Ok(Settings { config_file: path, ..settings })
}

pub(super) fn load_text(path: &Path, text: &str, flags: &[(&str, String)]) -> Result<Settings, ConfigError> {
    Loader { path, text, given: HashMap::new() }.load(flags)
}

/// The file as text, however an editor encoded it.
pub(super) fn read_text(path: &Path) -> Result<String, String> {
    use std::io::Read;
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).map_err(|error| error.to_string())?;
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err("it is larger than 1 MiB".to_owned());
    }
    let wide = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&units.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes.as_slice() {
        [0xff, 0xfe, units @ ..] => wide(units, u16::from_le_bytes),
        [0xfe, 0xff, units @ ..] => wide(units, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).ok().map(str::to_owned),
    };
    text.ok_or_else(|| "it is not UTF-8 text".to_owned())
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
            let reason = match error.message().trim() {
                message if message.contains("must be quoted") => {
                    "a value with a unit or letters needs quotes, as in warn = \"85%\""
                }
                message => message,
            };
            self.error("", Some(self.line_at(error.span())), reason.to_owned())
        })?;
        let mut settings = Settings::default();
        let launcher = settings.identity.clone();
        for (name, line, item) in self.entries(document.as_table()) {
            match name.as_str() {
                "version" if item.as_integer() == Some(VERSION) => {}
                "version" => {
                    return Err(self.error(
                        &name,
                        Some(line),
                        format!("this release reads config version {VERSION}; upgrade stormlog-tui"),
                    ));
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
        value: Result<String, String>,
    ) -> Result<(), ConfigError> {
        self.given.insert(name.to_owned(), line);
        let applied = match KEYS.iter().find(|key| key.name == name) {
            Some(key) => value.and_then(|value| (key.apply)(settings, &value)),
            None => apply_level(&mut settings.thresholds.levels, name, value),
        };
        applied.map_err(|reason| self.error(name, line, reason))
    }

    /// A device's own table, over the general levels. Flags beat it too.
    fn device_levels(&self, item: &Item, line: usize, mut levels: Levels) -> Result<Levels, ConfigError> {
        let example = "write a table for each device, such as [devices.\"node-a/3/cuda:3\"]";
        let table =
            item.as_table_like().ok_or_else(|| self.error("devices", Some(line), example.to_owned()))?;
        let (mut as_written, mut own) = (levels, HashMap::new());
        for (name, line, item) in self.entries(table) {
            let apply = |levels: &mut Levels| {
                apply_level(levels, &name, as_text(item))
                    .map_err(|reason| self.error(&name, Some(line), reason))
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

    /// Blames one of the `suspects`, which are listed as in [`Self::given`]: a flag before a line.
    fn check_order(
        &self,
        levels: &Levels,
        suspects: &HashMap<String, Option<usize>>,
    ) -> Result<(), ConfigError> {
        if !levels.warn.reaches(levels.critical, None) {
            return Ok(());
        }
        let given = ["warn", "critical"].into_iter().filter_map(|name| Some((name, *suspects.get(name)?)));
        let (name, line) = given.min_by_key(|(_, line)| line.is_some()).unwrap_or(("critical", None));
        // Under a line's number, the other level would be looked for in the file.
        let [warn, critical] = ["warn", "critical"].map(|name| match self.given.get(name) {
            Some(None) if line.is_some() => format!("--{name}"),
            _ => name.to_owned(),
        });
        let reason = format!(
            "{warn} ({}) is not below {critical} ({}); lower {warn} or raise {critical}",
            levels.warn, levels.critical
        );
        Err(self.error(name, line, reason))
    }

    /// Fills in what a bare `--rank` implies, and refuses what stormlog would.
    fn settle_identity(&self, identity: &mut Identity, launcher: &Identity) -> Result<(), ConfigError> {
        if !self.given.contains_key("local-rank") && launcher.world_size == 1 {
            identity.local_rank = identity.rank;
        }
        let highest = identity.rank.max(identity.local_rank);
        match self.given.get("world-size") {
            Some(&line) if highest >= identity.world_size => Err(self.error(
                "world-size",
                line,
                format!("rank {highest} needs a world size above {highest}"),
            )),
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

    fn error(&self, name: &str, line: Option<usize>, reason: String) -> ConfigError {
        let path = self.path.to_owned();
        match line {
            Some(line) if name.is_empty() => ConfigError::Line { path, line, reason },
            Some(line) => {
                ConfigError::Line { path, line, reason: format!("{}: {reason}", name.replace('-', "_")) }
            }
            None => ConfigError::Flag { name: name.to_owned(), reason },
        }
    }
}

fn apply_level(levels: &mut Levels, name: &str, value: Result<String, String>) -> Result<(), String> {
    if let Some(key) = LEVEL_KEYS.iter().find(|key| key.name == name) {
        return (key.apply)(levels, &value?);
    }
    let names = LEVEL_KEYS.iter().map(|key| key.name).chain(KEYS.iter().map(|key| key.name));
    Err(match did_you_mean(&name.to_lowercase(), names) {
        Some(near) if near == name => {
            "this cannot be set for one device; move it above the tables".to_owned()
        }
        Some(near) => format!("there is no such setting; did you mean `{}`?", near.replace('-', "_")),
        None => "there is no such setting; `stormlog-tui --help` lists them".to_owned(),
    })
}

/// A value as it would be typed after its flag.
fn as_text(item: &Item) -> Result<String, String> {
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
    item.as_value().and_then(text).ok_or_else(|| "expected text, a number, true or false".to_owned())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::{Bytes, Level};

    fn load_text(text: impl AsRef<[u8]>, flags: &[(&str, &str)]) -> Result<Settings, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let flags: Vec<_> = flags.iter().map(|(name, value)| (*name, (*value).to_owned())).collect();
        load(Some(file.path()), &flags).map_err(|error| error.to_string())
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
            ("version = 2", "upgrade stormlog-tui"),
            ("[devices.x]\nsink = \"a\"", ":2: sink: this cannot be set for one device"),
        ] {
            let message = load_text(text, &[]).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
        let table = "warn = 50\n[devices.x]\nwarn = 60\ncritical = 85";
        let message = load_text(table, &[("warn", "90")]).unwrap_err();
        assert!(message.contains(":4: critical: --warn (90 %) is not below critical (85 %)"), "{message}");
        let message = load_text("warn = 90\n[devices.x]\ncritical = 85", &[]).unwrap_err();
        assert!(message.contains(":3: critical: warn (90 %)"), "{message}");
        let message = load_text("", &[("rank", "4"), ("world-size", "4")]).unwrap_err();
        assert_eq!(message, "--world-size: rank 4 needs a world size above 4");
    }
}
