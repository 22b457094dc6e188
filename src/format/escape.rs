//! JSON's `\u` escapes, for characters that `serde_json` leaves raw. They change no value.

use std::io::Write;

use crate::model::text::clean;

pub fn write(character: char, out: &mut Vec<u8>) {
    for unit in character.encode_utf16(&mut [0; 2]) {
        // A vector takes every byte.
        write!(out, "\\u{unit:04x}").ok();
    }
}

/// The same JSON without the characters that a terminal acts on, and with `ascii` in ASCII alone.
pub fn for_a_terminal(json: &str, ascii: bool) -> String {
    let mut escaped = Vec::with_capacity(json.len());
    for character in json.chars() {
        let mut bytes = [0; 4];
        let text = &*character.encode_utf8(&mut bytes);
        if character < '\x7f' || !ascii && clean(text) == text {
            escaped.extend_from_slice(text.as_bytes());
        } else {
            write(character, &mut escaped);
        }
    }
    String::from_utf8(escaped).unwrap_or_default()
}
