//! The sizes that an OOM's message gives. Every unit is binary, whatever its spelling.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::Holder;
use crate::model::Bytes;

/// The figures come early; XLA goes on to list every buffer.
const LONGEST: usize = 16 << 10;
const SIZE: &str = r"(\d[\d,]*(?:\.\d*)?(?:e\+?\d+)? ?(?:[kmgtpe]i?b?|bytes|b)?)\b";

/// What a message says. A figure that it leaves out is `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Figures {
    pub requested: Option<Bytes>,
    pub capacity: Option<Bytes>,
    /// The job's own memory fraction, as a size.
    pub allowed: Option<Bytes>,
    pub free: Option<Bytes>,
    pub allocated: Option<Bytes>,
    /// Reserved but unallocated.
    pub cached: Option<Bytes>,
    /// What a compiled program needs in all.
    pub needed: Option<Bytes>,
    pub others: Vec<Holder>,
    /// The process's own index of the device.
    pub device: Option<i32>,
}

/// A pattern in which `X` stands for a size. It is compiled once.
macro_rules! wording {
    ($pattern:literal) => {{
        static PATTERN: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(&$pattern.replace('X', SIZE)).expect("the pattern is valid"));
        &*PATTERN
    }};
}

impl Figures {
    pub fn read(message: &str) -> Self {
        let text = super::classify::without_frames(message).to_lowercase();
        let text = &text[..text.floor_char_boundary(LONGEST)];
        let size = |pattern: &Regex| parse(pattern.captures(text)?.iter().skip(1).flatten().next()?.as_str());
        let allocated = size(wording!("X is allocated by pytorch|X already allocated|mps allocated: X"));
        let reserved = size(wording!("X reserved in total"));
        let others = wording!(r"process (\d+) has X memory in use").captures_iter(text).take(64);
        Self {
            requested: size(wording!(
                "(?:tried|trying|attempting|unable|failed) to (?:allocate|reserve|mmap) (?:request for )?X\
                 |memory allocating X|(?:allocation of|of size|cuda calloc(?: async)?) X"
            ))
            .or_else(|| tensor_size(text)),
            capacity: size(wording!(
                r"total capaci?ty of X|X total capacity|max allowed: X|used \S+ of X hbm"
            )),
            allowed: size(wording!("X allowed")),
            free: size(wording!("of which X is free|X free")),
            allocated,
            cached: size(wording!("X is reserved by pytorch but unallocated"))
                .or_else(|| reserved?.checked_sub(allocated?)),
            needed: size(wording!(r"used X of \S+ hbm")),
            others: others
                .filter_map(|found| {
                    Some(Holder { name: format!("pid {}", &found[1]), bytes: parse(&found[2])? })
                })
                .collect(),
            device: wording!(r"\bgpu[ :](\d+)").captures(text).and_then(|found| found[1].parse().ok()),
        }
    }

    /// The figures as one line, if there are any besides the request.
    pub(super) fn summary(&self) -> Option<String> {
        let parts = [
            (self.needed, "needed"),
            (self.free, "free"),
            (self.allocated, "in live tensors"),
            (self.cached, "cached"),
            (self.allowed, "allowed"),
            (self.capacity, "in all"),
        ];
        let known: Vec<_> =
            parts.iter().filter_map(|(size, what)| Some(format!("{} {what}", (*size)?))).collect();
        (!known.is_empty()).then(|| format!("At the failure: {}", known.join(", ")))
    }
}

/// These messages use commas only for thousands.
fn parse(size: &str) -> Option<Bytes> {
    let size = size.replace(',', "");
    let (number, unit) = size.split_at(size.rfind(|c: char| c.is_ascii_digit() || c == '.')? + 1);
    let power = unit.trim().chars().next().and_then(|prefix| "bkmgtpe".find(prefix)).unwrap_or(0);
    let bytes = number.parse::<f64>().ok()? * 1024_f64.powi(power as i32);
    (bytes < u64::MAX as f64).then(|| Bytes(bytes.round() as u64))
}

/// TensorFlow gives a shape and a type in place of a size.
fn tensor_size(text: &str) -> Option<Bytes> {
    let found = wording!(r"shape ?\[([\d, ]*)\] and type (\w+)").captures(text)?;
    let item: u64 = match &found[2] {
        "bool" => 1,
        "half" => 2,
        "float" => 4,
        "double" => 8,
        name => {
            name.trim_start_matches(char::is_alphabetic).split('_').next()?.parse::<u64>().ok()?.div_ceil(8)
        }
    };
    let mut dimensions = found[1].split(',').map(str::trim).filter(|length| !length.is_empty());
    dimensions.try_fold(item, |size, length| size.checked_mul(length.parse().ok()?)).map(Bytes)
}
