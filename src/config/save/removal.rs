//! Taking keys out of the file's text. `toml_edit` would take the comments around them too.

use std::ops::Range;

use toml_edit::{Document, Item, Table, TableLike, TomlError};

/// The text without these top-level keys and these devices' tables.
pub fn without(text: &str, keys: &[&str], devices: &[&String]) -> Result<String, TomlError> {
    let document = Document::parse(text)?;
    let (root, mut cuts) = (document.as_table(), Vec::new());
    for name in keys {
        collect(root, &spelling(root, name), &mut cuts);
    }
    if let Some(table) = root.get("devices").and_then(Item::as_table) {
        for name in devices {
            collect(table, name, &mut cuts);
        }
    }
    cuts.sort_by_key(|cut| std::cmp::Reverse(cut.start));
    let mut text = text.to_owned();
    for cut in cuts {
        let start = text[..cut.start].rfind('\n').map_or(0, |newline| newline + 1);
        let rest = text[cut.end..].trim_start_matches([' ', '\t']);
        let end = text.len() - rest.strip_prefix('\n').unwrap_or(rest).len();
        text.replace_range(start..end, "");
    }
    Ok(text)
}

/// Adds the places of an entry: its key and value, or its header and those of its own entries.
fn collect(table: &Table, name: &str, cuts: &mut Vec<Range<usize>>) {
    match table.get_key_value(name) {
        Some((_, Item::Table(inner))) => {
            cuts.extend(inner.span().filter(|_| !inner.is_implicit() && !inner.is_dotted()));
            inner.iter().for_each(|(name, _)| collect(inner, name, cuts));
        }
        Some((key, value)) => {
            cuts.extend(key.span().zip(value.span()).map(|(key, value)| key.start..value.end));
        }
        None => {}
    }
}

/// The key as this file spells it, with `_` or with `-`.
pub fn spelling(table: &dyn TableLike, name: &str) -> String {
    Some(name.replace('_', "-"))
        .filter(|dashed| table.contains_key(dashed))
        .unwrap_or_else(|| name.to_owned())
}
