//! What Python writes that is almost JSON: `json.dumps` with its extensions, and `repr`.

use std::borrow::Cow;
use std::fmt::Write;

use serde_json::{Map, Value};

use super::limits;

/// Makes `NaN`, infinities and numbers past any float `null`, and lone surrogates U+FFFD.
pub fn repair(json: &str) -> Cow<'_, str> {
    let bytes = json.as_bytes();
    let (mut repaired, mut copied) = (String::new(), 0);
    let (mut at, mut in_string) = (0, false);
    while let Some(&byte) = bytes.get(at) {
        let (length, replacement) = match byte {
            b'"' => {
                in_string = !in_string;
                (1, None)
            }
            b'\\' if in_string => match escape_length(&bytes[at..]) {
                Some(length) => (length, None),
                None if code_unit(&bytes[at..]).is_some() => (6, Some("\\ufffd")),
                None => (1, None),
            },
            b'-' | b'0'..=b'9' | b'N' | b'I' if !in_string => {
                let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
                let length = bytes[at..].iter().take_while(in_word).count();
                let unbounded = json[at..at + length].parse::<f64>().is_ok_and(|number| !number.is_finite());
                (length, unbounded.then_some("null"))
            }
            _ => (1, None),
        };
        if let Some(replacement) = replacement {
            repaired.extend([&json[copied..at], replacement]);
            copied = at + length;
        }
        at += length;
    }
    if copied == 0 { Cow::Borrowed(json) } else { Cow::Owned(repaired + &json[copied..]) }
}

/// The length of the escape that `text` starts with, if JSON allows it and it is a whole character.
pub(super) fn escape_length(text: &[u8]) -> Option<usize> {
    match text.get(1)? {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Some(2),
        _ => match code_unit(text)? {
            0xd800..0xdc00 => (0xdc00..0xe000).contains(&code_unit(&text[6..])?).then_some(12),
            0xdc00..0xe000 => None,
            _ => Some(6),
        },
    }
}

fn code_unit(text: &[u8]) -> Option<u32> {
    let digits = text.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?))
}

/// Reads the `repr` of dicts, lists, tuples, sets, strings, numbers, booleans and `None`.
/// Any other object, such as `np.float32(0.5)`, becomes its text.
pub fn read_repr(text: &str) -> Option<Value> {
    let mut repr = Repr { rest: text };
    let value = repr.value(1)?;
    repr.rest.trim().is_empty().then_some(value)
}

struct Repr<'a> {
    rest: &'a str,
}

impl Repr<'_> {
    fn take(&mut self, mark: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        if let Some(quote) = ['\'', '"'].into_iter().find(|&quote| self.take(quote)) {
            return self.string(quote).map(Value::String);
        }
        match [('{', '}'), ('[', ']'), ('(', ')')].into_iter().find(|&(open, _)| self.take(open)) {
            Some(_) if depth >= limits::NESTING => None,
            Some((_, close)) => self.collection(close, depth),
            None => self.word(),
        }
    }

    fn collection(&mut self, close: char, depth: usize) -> Option<Value> {
        let (mut members, mut items) = (Map::new(), Vec::new());
        while !self.take(close) {
            let item = self.value(depth + 1)?;
            if close == '}' && self.take(':') {
                let key = item.as_str().map_or_else(|| item.to_string(), str::to_owned);
                members.insert(key, self.value(depth + 1)?);
            } else {
                items.push(item);
            }
            if !self.take(',') && !self.rest.starts_with(close) {
                return None;
            }
        }
        match (close, items.is_empty()) {
            ('}', true) => Some(Value::Object(members)),
            _ => members.is_empty().then_some(Value::Array(items)),
        }
    }

    fn word(&mut self) -> Option<Value> {
        let mut open = 0_usize;
        let end = self.rest.find(|character| match character {
            '(' | '[' | '{' | '<' => {
                open += 1;
                false
            }
            ')' | ']' | '}' | '>' if open > 0 => {
                open -= 1;
                false
            }
            ',' | ':' | ')' | ']' | '}' => open == 0,
            _ => false,
        });
        let (word, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest;
        Some(match word.trim() {
            "" => return None,
            "True" => true.into(),
            "False" => false.into(),
            "None" | "nan" | "inf" | "-inf" => Value::Null,
            word => word.parse().map_or_else(|_| word.into(), Value::Number),
        })
    }

    fn string(&mut self, quote: char) -> Option<String> {
        let mut text = String::new();
        let mut characters = self.rest.chars();
        loop {
            match characters.next()? {
                end if end == quote => break,
                '\\' => match characters.next()? {
                    'n' => text.push('\n'),
                    'r' => text.push('\r'),
                    't' => text.push('\t'),
                    kind @ ('x' | 'u' | 'U') => {
                        let digits = match kind {
                            'x' => 2,
                            'u' => 4,
                            _ => 8,
                        };
                        let code = (0..digits)
                            .try_fold(0_u32, |code, _| Some(code << 4 | characters.next()?.to_digit(16)?))?;
                        text.push(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER));
                    }
                    plain @ ('\\' | '\'' | '"') => text.push(plain),
                    other => write!(text, "\\{other}").ok()?,
                },
                plain => text.push(plain),
            }
        }
        self.rest = characters.as_str();
        Some(text)
    }
}
