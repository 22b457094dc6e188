//! The members of a JSON object or the cells of a row, read as the types that a record needs.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::error::{NumberFault, RecordError};
use crate::format::limits;
use crate::model::Bytes;

/// Keys and unparsed values, in the order of the text.
pub type Members<'a> = [(Cow<'a, str>, RawField<'a>)];

/// A value as its file has it.
#[derive(Clone, Copy, PartialEq)]
pub enum RawField<'a> {
    Json(&'a str),
    /// Text with no quotes or escapes.
    Text(&'a str),
}

impl<'a> RawField<'a> {
    pub const NULL: Self = Self::Json("null");

    pub fn get(self) -> &'a str {
        let (Self::Json(text) | Self::Text(text)) = self;
        text
    }
}

/// The largest whole number that a float still tells from its neighbours.
const EXACT_FLOAT: f64 = 9_007_199_254_740_992.0;

#[derive(Default)]
pub struct Fields<'a>(Vec<(Cow<'a, str>, RawField<'a>)>);

impl<'a> FromIterator<(&'a str, RawField<'a>)> for Fields<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a str, RawField<'a>)>>(fields: I) -> Self {
        Self(fields.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}

/// The members of `json`, if it is an object.
pub fn members(json: &str) -> Option<Fields<'_>> {
    serde_json::from_str(json).ok()
}

impl<'a> Fields<'a> {
    pub fn all(&self) -> &Members<'a> {
        &self.0
    }

    /// The value as it is written.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.field(key).map(RawField::get)
    }

    /// The first of `keys` that is present, even if it is null.
    pub fn first(&self, keys: &[&'static str]) -> Option<&'static str> {
        keys.iter().copied().find(|key| self.get(key).is_some())
    }

    /// A string's text, or any other value as it is written.
    pub fn text(&self, key: &'static str) -> Result<Option<String>, RecordError> {
        match self.known(key) {
            Some(RawField::Json(json)) if json.starts_with('"') => {
                serde_json::from_str(json).map_err(|error| RecordError::Unreadable(key, error))
            }
            other => Ok(other.map(|value| value.get().to_owned())),
        }
    }

    /// A short text. A blank one is unknown.
    pub fn name(&self, key: &'static str) -> Result<Option<String>, RecordError> {
        match self.text(key)? {
            Some(name) if name.len() > limits::NAME => Err(RecordError::LongName(key)),
            name => Ok(name.filter(|name| !name.trim().is_empty())),
        }
    }

    pub fn float(&self, key: &'static str) -> Result<Option<f64>, RecordError> {
        self.number(key, |digits| {
            digits.parse::<f64>().ok().filter(|number| number.is_finite()).ok_or(NumberFault::NoNumber)
        })
    }

    /// An integer, also where it is written as `5.0` or `"5"`.
    pub fn whole<T: TryFrom<i64>>(&self, key: &'static str) -> Result<Option<T>, RecordError> {
        self.number(key, |digits| {
            let exact = digits.strip_suffix(".0").unwrap_or(digits).parse::<i64>();
            T::try_from(exact.or_else(|_| whole_float(digits))?).map_err(|_| NumberFault::OutOfRange)
        })
    }

    pub fn size(&self, key: &'static str) -> Result<Option<Bytes>, RecordError> {
        if key != "memory_mb" {
            return Ok(self.whole(key)?.map(Bytes));
        }
        let mebibytes = self.float(key)?;
        self.number(key, |_| size_of_float(mebibytes.unwrap_or_default() * Bytes::mib(1).as_f64()))
    }

    fn number<T>(
        &self,
        key: &'static str,
        read: impl FnOnce(&str) -> Result<T, NumberFault>,
    ) -> Result<Option<T>, RecordError> {
        let Some(value) = self.known(key) else { return Ok(None) };
        read(value.get().trim_matches('"')).map(Some).map_err(|fault| {
            let start = &value.get()[..value.get().floor_char_boundary(40)];
            let text =
                if matches!(value, RawField::Text(_)) { format!("\"{start}\"") } else { start.to_owned() };
            RecordError::Number { key, text, fault }
        })
    }

    /// Of a repeated key the last counts, as in Python.
    fn field(&self, key: &str) -> Option<RawField<'a>> {
        self.0.iter().rev().find(|(name, _)| name == key).map(|(_, value)| *value)
    }

    fn known(&self, key: &str) -> Option<RawField<'a>> {
        self.field(key).filter(|value| *value != RawField::NULL)
    }
}

pub fn size_of_float(bytes: f64) -> Result<Bytes, NumberFault> {
    if (0.0..9.2e18).contains(&bytes) { Ok(Bytes(bytes as u64)) } else { Err(NumberFault::OutOfRange) }
}

fn whole_float(text: &str) -> Result<i64, NumberFault> {
    let float = text.parse::<f64>().map_err(|_| NumberFault::NoNumber)?;
    let digits = text.bytes().take_while(|byte| !b"eE".contains(byte)).filter(u8::is_ascii_digit);
    match float.abs() {
        _ if float.fract() != 0.0 => Err(NumberFault::Fraction),
        9.2e18.. => Err(NumberFault::OutOfRange),
        // A tool that holds numbers as floats keeps about 15 digits.
        EXACT_FLOAT.. if digits.count() < 13 => Err(NumberFault::Rounded),
        _ => Ok(float as i64),
    }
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
                while let Some((Key(key), value)) = map.next_entry::<_, &RawValue>()? {
                    members.push((key, RawField::Json(value.get())));
                }
                Ok(Fields(members))
            }
        }
        deserializer.deserialize_map(InOrder)
    }
}
