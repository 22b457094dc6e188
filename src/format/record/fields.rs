//! The members of a JSON object, read as the types that a record needs.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::format::limits;
use crate::model::Bytes;

/// Keys and unparsed values, in the order of the text.
pub type Members<'a> = [(Cow<'a, str>, &'a RawValue)];

/// The largest whole number that a float still tells from its neighbours.
const EXACT_FLOAT: f64 = 9_007_199_254_740_992.0;

#[derive(Default)]
pub struct Fields<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

/// The members of `json`, if it is an object.
pub fn members(json: &str) -> Option<Fields<'_>> {
    serde_json::from_str(json).ok()
}

impl<'a> Fields<'a> {
    pub fn all(&self) -> &Members<'a> {
        &self.0
    }

    /// The value's JSON text. Of a repeated key the last counts, as in Python.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.0.iter().rev().find(|(name, _)| name == key).map(|(_, value)| value.get())
    }

    /// The first of `keys` that is present, even if it is null.
    pub fn first(&self, keys: &[&'static str]) -> Option<&'static str> {
        keys.iter().copied().find(|key| self.get(key).is_some())
    }

    /// A string's text, or any other value as it is written.
    pub fn text(&self, key: &str) -> Result<Option<String>, String> {
        match self.known(key) {
            Some(json) if json.starts_with('"') => {
                serde_json::from_str(json).map_err(|error| format!("`{key}` cannot be read: {error}"))
            }
            other => Ok(other.map(str::to_owned)),
        }
    }

    /// A short text. A blank one is unknown.
    pub fn name(&self, key: &str) -> Result<Option<String>, String> {
        match self.text(key)? {
            Some(name) if name.len() > limits::NAME => {
                Err(format!("`{key}` is longer than the limit of {} bytes for a name", limits::NAME))
            }
            name => Ok(name.filter(|name| !name.trim().is_empty())),
        }
    }

    pub fn float(&self, key: &str) -> Result<Option<f64>, String> {
        let read = |json: &str| {
            let number = json.trim_matches('"').parse::<f64>().ok().filter(|number| number.is_finite());
            number.ok_or_else(|| wrong(key, json, "not a number"))
        };
        self.known(key).map(read).transpose()
    }

    /// An integer, also where it is written as `5.0` or `"5"`.
    pub fn whole<T: TryFrom<i64>>(&self, key: &str) -> Result<Option<T>, String> {
        let Some(json) = self.known(key) else { return Ok(None) };
        let digits = json.trim_matches('"');
        let exact = digits.strip_suffix(".0").unwrap_or(digits).parse::<i64>();
        let number = exact.or_else(|_| whole_float(digits).map_err(|fault| wrong(key, json, fault)))?;
        T::try_from(number).map(Some).map_err(|_| wrong(key, json, "out of range"))
    }

    pub fn size(&self, key: &str) -> Result<Option<Bytes>, String> {
        if key != "memory_mb" {
            return Ok(self.whole(key)?.map(Bytes));
        }
        match self.float(key)?.map(|mebibytes| mebibytes * Bytes::mib(1).as_f64()) {
            Some(size) if !(0.0..9.2e18).contains(&size) => Err(format!("`{key}` is out of range")),
            size => Ok(size.map(|size| Bytes(size as u64))),
        }
    }

    fn known(&self, key: &str) -> Option<&'a str> {
        self.get(key).filter(|json| *json != "null")
    }
}

/// The error says what the text is instead.
fn whole_float(text: &str) -> Result<i64, &'static str> {
    let float = text.parse::<f64>().map_err(|_| "not a number")?;
    let digits = text.bytes().take_while(|byte| !b"eE".contains(byte)).filter(u8::is_ascii_digit);
    match float.abs() {
        _ if float.fract() != 0.0 => Err("not a whole number"),
        9.2e18.. => Err("out of range"),
        // A tool that holds numbers as floats keeps about 15 digits.
        EXACT_FLOAT.. if digits.count() < 13 => Err("rounded, so its precision is lost"),
        _ => Ok(float as i64),
    }
}

fn wrong(key: &str, json: &str, fault: &str) -> String {
    format!("`{key}` is {}, which is {fault}", &json[..json.floor_char_boundary(40)])
}

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);
        struct InOrder;

        impl<'de> Visitor<'de> for InOrder {
            type Value = Fields<'de>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(24);
                while let Some((Key(key), value)) = map.next_entry()? {
                    members.push((key, value));
                }
                Ok(Fields(members))
            }
        }
        deserializer.deserialize_map(InOrder)
    }
}
