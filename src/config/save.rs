//! Writes the threshold editor's values into the config file, keeping all else in it.

use std::path::Path;
use std::time::Duration;

use toml_edit::{DocumentMut, Item, Table, TableLike, Value};

use super::file::{VERSION, read_text};
use crate::model::{Level, Levels, Thresholds};
use crate::system::atomic;

/// Saves what changed from `before` to `after`; with no change, the levels as they stand.
/// A key that the file lacks is added only if it differs from its default.
pub fn save_thresholds(path: &Path, before: &Thresholds, after: &Thresholds) -> Result<(), String> {
    let explain = |reason: String| format!("cannot save {}: {reason}", path.display());
    if path.exists() && !path.is_file() {
        return Err(explain("it is not a regular file; pass --config with another path".to_owned()));
    }
    let text =
        if path.exists() { read_text(path).map_err(explain)? } else { format!("version = {VERSION}\n") };
    let mut document: DocumentMut =
        text.parse().map_err(|error: toml_edit::TomlError| explain(error.message().to_owned()))?;
    let written =
        super::file::load_text(path, &text, &[]).map_err(|error| explain(error.to_string()))?.thresholds;
    let before =
        if before == after { &Thresholds { levels: written.levels, ..after.clone() } } else { before };
    put_thresholds(&mut document, &written.with_changes(before, after));
    let saved = if text.contains("\r\n") {
        document.to_string().replace("\r\n", "\n").replace('\n', "\r\n")
    } else {
        document.to_string()
    };
    // A webhook's address is a secret, so a new file is private.
    let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    folder
        .and_then(|()| atomic::write_private(path, |out| out.write_all(saved.as_bytes())))
        .map_err(|error| explain(format!("{}; pass --config with another path", atomic::cause(&error))))
}

fn put_thresholds(document: &mut DocumentMut, thresholds: &Thresholds) {
    let root = document.as_table_mut();
    put_levels(root, &thresholds.levels, &Levels::default());
    for (name, level) in [("cleanup_at", thresholds.cleanup_at), ("max_memory", thresholds.max_memory)] {
        match level.map(Level::exact_text) {
            Some(text) => put(root, name, text.into(), true),
            None => drop(root.remove(&spelling(root, name))),
        }
    }
    let implicit = || {
        let mut table = Table::new();
        table.set_implicit(true);
        Item::Table(table)
    };
    let Some(devices) = root.entry("devices").or_insert_with(implicit).as_table_like_mut() else { return };
    let gone: Vec<_> = devices
        .iter()
        .map(|(name, _)| name.to_owned())
        .filter(|name| !thresholds.devices.contains_key(name))
        .collect();
    for name in gone {
        devices.remove(&name);
    }
    for (name, levels) in &thresholds.devices {
        if let Some(table) = devices.entry(name).or_insert_with(implicit).as_table_like_mut() {
            put_levels(table, levels, &thresholds.levels);
        }
    }
}

fn put_levels(table: &mut dyn TableLike, levels: &Levels, inherited: &Levels) {
    let time =
        |time: Duration| if time.is_zero() { "off".to_owned() } else { format!("{}s", time.as_secs_f64()) };
    let values = |levels: &Levels| -> [(&str, Value); 6] {
        [
            ("warn", levels.warn.exact_text().into()),
            ("critical", levels.critical.exact_text().into()),
            ("time_to_oom", time(levels.time_to_oom).into()),
            ("fragmentation", levels.fragmentation.into()),
            ("fragmentation_jax", levels.fragmentation_jax.into()),
            ("silence", time(levels.silence).into()),
        ]
    };
    for ((name, value), (_, default)) in values(levels).into_iter().zip(values(inherited)) {
        let differs = value.to_string() != default.to_string();
        put(table, name, value, differs);
    }
}

/// Changes a value in place: inserting it anew would drop the comments around it.
fn put(table: &mut dyn TableLike, name: &str, mut value: Value, add_if_absent: bool) {
    match table.get_mut(&spelling(table, name)).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None if add_if_absent => drop(table.insert(name, Item::Value(value))),
        None => {}
    }
}

/// The key as this file spells it, with `_` or with `-`.
fn spelling(table: &dyn TableLike, name: &str) -> String {
    Some(name.replace('_', "-"))
        .filter(|dashed| table.contains_key(dashed))
        .unwrap_or_else(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Bytes;

    #[test]
    fn saving_keeps_comments_and_reads_back_the_same() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.toml");
        std::fs::write(&path, "# My box\nwarn = 70 # night shift\nascii = true\ntime-to-oom = \"5m\"\n")
            .unwrap();
        let before = crate::config::load(Some(&path), &[]).unwrap().thresholds;
        let mut thresholds = before.clone();
        thresholds.levels.warn = Level::Percent(85.5);
        thresholds.levels.time_to_oom = Duration::ZERO;
        thresholds.cleanup_at = Some(Level::Size(Bytes::gib(60)));
        thresholds.devices.insert("a/3/cuda:3".into(), Levels { fragmentation: 0.4, ..thresholds.levels });
        save_thresholds(&path, &before, &thresholds).unwrap();
        assert_eq!(
            std::fs::read_to_string(&path).unwrap(),
            "# My box\nwarn = \"85.5%\" # night shift\nascii = true\ntime-to-oom = \"off\"\ncleanup_at = \"60GiB\"\n\n\
             [devices.\"a/3/cuda:3\"]\nfragmentation = 0.4\n"
        );
        assert_eq!(crate::config::load(Some(&path), &[]).unwrap().thresholds, thresholds);
    }

    #[test]
    fn a_flag_for_one_run_is_not_saved_and_a_device_keeps_its_own_level() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "warn = \"85%\"\n[devices.a]\nwarn = \"70GiB\"\n").unwrap();
        let before = crate::config::load(Some(file.path()), &[("warn", "50".into())]).unwrap().thresholds;
        let mut edited = before.clone();
        edited.levels.critical = Level::Percent(97.0);
        save_thresholds(file.path(), &before, &before.with_changes(&before, &edited)).unwrap();
        assert_eq!(
            std::fs::read_to_string(&file).unwrap(),
            "warn = \"85%\"\ncritical = \"97%\"\n[devices.a]\nwarn = \"70GiB\"\n"
        );
    }

    #[test]
    fn a_broken_file_is_left_as_it_is() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "warn = = 3").unwrap();
        assert!(
            save_thresholds(file.path(), &Thresholds::default(), &Thresholds::default())
                .unwrap_err()
                .starts_with("cannot save")
        );
        assert_eq!(std::fs::read_to_string(&file).unwrap(), "warn = = 3");
    }
}
