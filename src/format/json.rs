//! What several readers of JSON share.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::limits;

pub type Object = Map<String, Value>;

/// Reads a struct whose fields all have defaults. A member with an unknown value costs only itself.
pub fn lenient<T: for<'a> Deserialize<'a> + Default>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_else(|_| {
        let members =
            value.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value.clone()));
        let readable = members.filter(|member| T::deserialize(Value::from_iter([member.clone()])).is_ok());
        T::deserialize(readable.collect::<Value>()).unwrap_or_default()
    })
}

/// With `41.0` as `41`. Tools that save a file again often write every number as a float.
pub fn with_whole_numbers(value: &Value) -> Value {
    let is_whole = |number: &f64| value.is_f64() && number.fract() == 0.0 && number.abs() < 9e18;
    match value {
        Value::Array(items) => items.iter().map(with_whole_numbers).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, value)| (key, with_whole_numbers(value))).collect()
        }
        _ => value.as_f64().filter(is_whole).map_or_else(|| value.clone(), |number| (number as i64).into()),
    }
}

/// Where in the structure of JSON text a reader is.
#[derive(Default)]
pub struct Nesting {
    pub depth: usize,
    pub in_string: bool,
    pub escaped: bool,
}

impl Nesting {
    #[inline]
    pub fn pass(&mut self, byte: u8) {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'"' => self.in_string = !self.in_string,
            b'\\' => self.escaped = self.in_string,
            b'{' | b'[' if !self.in_string => self.depth += 1,
            b'}' | b']' if !self.in_string => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }
}

pub fn nests_too_deeply(json: &[u8]) -> bool {
    memchr::memchr2_iter(b'{', b'[', json).nth(limits::NESTING).is_some() && {
        let mut nesting = Nesting::default();
        json.iter().any(|&byte| {
            nesting.pass(byte);
            nesting.depth > limits::NESTING
        })
    }
}
