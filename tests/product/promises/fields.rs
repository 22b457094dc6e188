//! The fields of JSON output, by path and type, against the lists in the fixtures' `fields/`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::released;

/// The types found at each path, such as `.devices[].rank`. None means that it was always null.
#[derive(Debug, Default)]
struct Fields(BTreeMap<String, BTreeSet<String>>);

impl Fields {
    fn of<'a>(values: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut fields = Self::default();
        values.into_iter().for_each(|value| fields.add("", value));
        fields
    }

    fn add(&mut self, path: &str, value: &Value) {
        let kind = match value {
            Value::Null => None,
            Value::Bool(_) => Some("boolean"),
            Value::Number(number) if number.is_f64() => Some("float"),
            Value::Number(_) => Some("integer"),
            Value::String(_) => Some("string"),
            Value::Array(items) => {
                for item in items {
                    self.add(&format!("{path}[]"), item);
                }
                Some("array")
            }
            Value::Object(members) => {
                members.iter().for_each(|(key, member)| self.add(&format!("{path}.{key}"), member));
                Some("object")
            }
        };
        let path = if path.is_empty() { "." } else { path };
        self.0.entry(path.to_owned()).or_default().extend(kind.map(str::to_owned));
    }

    fn parse(text: &str) -> Self {
        let field = |line: &str| {
            let mut words = line.split(' ').map(str::to_owned);
            (words.next().unwrap(), words.collect())
        };
        Self(text.lines().map(field).collect())
    }

    fn text(&self) -> String {
        let line = |(path, types): (&String, &BTreeSet<String>)| {
            types.iter().fold(path.clone(), |line, kind| line + " " + kind) + "\n"
        };
        self.0.iter().map(line).collect()
    }

    /// How `now` would break a program that reads these fields.
    fn broken_by(&self, now: &Self) -> Vec<String> {
        let check = |(path, before): (&String, &BTreeSet<String>)| match now.0.get(path) {
            None => Some(format!("{path} is gone")),
            Some(_) if before.is_empty() => None,
            Some(types) if types.is_empty() => Some(format!("{path} is now always null")),
            Some(types) => (!types.is_subset(before)).then(|| format!("{path} was {before:?}, is {types:?}")),
        };
        self.0.iter().filter_map(check).collect()
    }
}

/// Fails unless the values, taken together, have each field of the list `name` with its type.
///
/// With `STORMLOG_TUI` naming a release and `STORMLOG_TUI_FIELDS` a folder, it writes the list there.
#[track_caller]
pub fn assert_keeps<'a>(name: &str, values: impl IntoIterator<Item = &'a Value>) {
    let (now, file) = (Fields::of(values), format!("{name}.txt"));
    if let Some(folder) = std::env::var_os("STORMLOG_TUI").and(std::env::var_os("STORMLOG_TUI_FIELDS")) {
        std::fs::write(std::path::Path::new(&folder).join(&file), now.text()).unwrap();
    }
    let before = Fields::parse(&std::fs::read_to_string(released("fields").join(file)).unwrap());
    assert!(before.0.len() > 1, "the list `{name}` is empty");
    let breaks = before.broken_by(&now);
    assert!(breaks.is_empty(), "released fields of `{name}` have changed:\n{}", breaks.join("\n"));
}

/// The paths at which `now` lacks a value of `before`, or has another. Further keys may be added.
pub fn changed_values(path: &str, before: &Value, now: &Value) -> Vec<String> {
    match (before, now) {
        (Value::Object(before), Value::Object(now)) => (before.iter())
            .flat_map(|(key, value)| match now.get(key) {
                Some(found) => changed_values(&format!("{path}.{key}"), value, found),
                None => vec![format!("{path}.{key} is gone")],
            })
            .collect(),
        (Value::Array(before), Value::Array(now)) if before.len() == now.len() => {
            let pairs = before.iter().zip(now).enumerate();
            pairs
                .flat_map(|(at, (before, now))| changed_values(&format!("{path}[{at}]"), before, now))
                .collect()
        }
        _ if before == now => Vec::new(),
        _ => vec![format!("{path} was {before}, is {now}")],
    }
}

#[test]
fn an_addition_passes_and_a_removal_or_another_type_does_not() {
    let before = json!({"rows": [{"size": 1, "note": null}, {"size": null, "note": null}]});
    let listed = Fields::parse(&Fields::of([&before]).text());
    for (rows, breaks) in [
        (json!([{"size": 2, "note": "known now", "new": true}]), ""),
        (json!([{"note": null}]), ".rows[].size is gone"),
        (json!([{"size": 2}]), ".rows[].note is gone"),
        (json!([{"size": null, "note": null}]), ".rows[].size is now always null"),
        (json!([{"size": 2.0, "note": null}]), r#".rows[].size was {"integer"}, is {"float"}"#),
    ] {
        assert_eq!(listed.broken_by(&Fields::of([&json!({ "rows": rows })])).join("\n"), breaks);
    }
    let now = json!({"rows": [{"size": 1, "note": null, "new": 1}, {"size": 0}]});
    assert_eq!(changed_values("", &before, &now), [".rows[1].note is gone", ".rows[1].size was null, is 0"]);
}
