//! Finding sizes in a message. Every unit is binary, whatever its spelling.

use regex_lite::Regex;

use crate::model::Bytes;

const SIZE: &str = r"(\d[\d,]*(?:\.\d*)?(?:e\+?\d+)? ?(?:[kmgtpe]i?b?|bytes|b)?)\b";

/// A pattern in which `X` stands for a size, and case does not matter. It is compiled once.
macro_rules! wording {
    ($pattern:literal) => {{
        static PATTERN: std::sync::LazyLock<regex_lite::Regex> =
            std::sync::LazyLock::new(|| super::pattern::compile($pattern));
        &*PATTERN
    }};
}
pub(super) use wording;

pub fn compile(pattern: &str) -> Regex {
    Regex::new(&format!("(?i){}", pattern.replace('X', SIZE))).expect("the pattern is valid")
}

/// The first size that `pattern` captures.
pub fn size(pattern: &Regex, text: &str) -> Option<Bytes> {
    parse(pattern.captures(text)?.iter().skip(1).flatten().next()?.as_str())
}

/// These messages use commas only for thousands.
pub fn parse(size: &str) -> Option<Bytes> {
    let size = size.replace(',', "");
    let (number, unit) = size.split_at(size.rfind(|c: char| c.is_ascii_digit() || c == '.')? + 1);
    let bytes = number.parse::<f64>().ok()? * Bytes::of_unit(unit)?.as_f64();
    (bytes < u64::MAX as f64).then(|| Bytes(bytes.round() as u64))
}
