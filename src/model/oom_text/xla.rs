//! The list of buffers that follows XLA's errors.

use std::fmt;

use super::pattern::{size, wording};
use crate::model::Bytes;

/// One array of a compiled program.
#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    pub size: Bytes,
    /// The part of it that only fills up a TPU's tiles.
    pub padding: Option<Bytes>,
    /// Such as `f32[128,3]`.
    pub shape: Option<String>,
    /// `file:line` of the operation that makes it.
    pub source: Option<String>,
}

impl Buffer {
    /// The first of the list, which is sorted by size.
    pub fn largest(text: &str) -> Option<Self> {
        let mut starts =
            wording!(r"(?:\d\.|buffer \d+:)\s+size: X").find_iter(text).map(|found| found.start());
        let entry = &text[starts.next()?..starts.next().unwrap_or(text.len())];
        let source = wording!(r#"source_file="([^"]+)" source_line=(\d+)"#).captures(entry);
        Some(Self {
            size: size(wording!("size: X"), entry)?,
            padding: size(wording!("due to padding: X"), entry).filter(|padding| padding.0 > 0),
            shape: wording!(r"shape: (\w+\[[\d,]*\])").captures(entry).map(|found| found[1].to_owned()),
            source: source.map(|found| format!("{}:{}", &found[1], &found[2])),
        })
    }
}

/// `f32[128,3] at model.py:41`, as far as that is known.
impl fmt::Display for Buffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.shape.as_deref().unwrap_or("an array"))?;
        self.source.iter().try_for_each(|source| write!(formatter, " at {source}"))
    }
}
