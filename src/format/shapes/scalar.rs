//! One JSON number, string, boolean or null, checked and read in a single pass.

use std::ops::Range;

use crate::format::python::escape_length;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    /// An integer from 0 that fits an `i64`.
    Natural,
    /// The negative of one.
    Negative,
    OtherNumber,
    /// A string with no escape.
    Text,
    Escaped,
}

#[derive(Clone, Copy, Debug)]
pub struct Scalar {
    pub kind: Kind,
    start: u32,
    end: u32,
    /// The magnitude of an integer.
    pub number: u64,
}

impl Scalar {
    /// The scalar at `start`, unless it is malformed or needs repair.
    #[inline]
    pub fn scan(line: &[u8], start: usize) -> Option<Self> {
        let text = &line[start..];
        let (kind, length, number) = match text.first()? {
            first @ (b'-' | b'0'..=b'9') => {
                let sign = usize::from(*first == b'-');
                let (kind, length, number) = number(&text[sign..])?;
                let kind = match kind {
                    Kind::Natural if sign == 1 && number > 0 => Kind::Negative,
                    _ if sign == 1 => Kind::OtherNumber,
                    _ => kind,
                };
                (kind, sign + length, number)
            }
            b'"' => string(text)?,
            _ if text.starts_with(b"null") => (Kind::Null, 4, 0),
            _ if text.starts_with(b"true") => (Kind::Boolean, 4, 0),
            _ if text.starts_with(b"false") => (Kind::Boolean, 5, 0),
            _ => return None,
        };
        Some(Self { kind, start: start as u32, end: (start + length) as u32, number })
    }

    pub fn span(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub fn inside_quotes(&self) -> Range<usize> {
        self.start as usize + 1..self.end as usize - 1
    }
}

const fn each_byte(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// The next eight bytes, with zeros past the end.
#[inline]
fn word(text: &[u8], at: usize) -> u64 {
    #[cold]
    fn padded(rest: &[u8]) -> [u8; 8] {
        std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0))
    }
    let rest = &text[at..];
    u64::from_le_bytes(rest.first_chunk().copied().unwrap_or_else(|| padded(rest)))
}

/// How many of the eight bytes at `at` are leading digits, and their value.
#[inline]
fn eight_digits(text: &[u8], at: usize) -> (usize, u64) {
    let bytes = word(text, at) ^ each_byte(b'0');
    let not_digits = (bytes.wrapping_add(each_byte(0x76)) | bytes) & each_byte(0x80);
    let count = not_digits.trailing_zeros() / 8;
    // Digits to pairs, pairs to fours, fours to the whole.
    let ones = bytes.unbounded_shl(64 - 8 * count);
    let pairs = (ones.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    (count as usize, fours.wrapping_mul(10_000 << 32 | 1) >> 32)
}

/// How many digits `text` starts with, up to 24, and their value modulo 2^64.
#[inline(always)]
fn digits(text: &[u8]) -> (usize, u64) {
    const POWERS: [u64; 9] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
    let mut value = 0_u64;
    // Fixed offsets let the loads run ahead of the counting.
    for at in [0, 8, 16] {
        let (count, more) = eight_digits(text, at);
        value = value.wrapping_mul(POWERS[count]).wrapping_add(more);
        if count < 8 {
            return (at + count, value);
        }
    }
    (24, value)
}

#[inline]
fn number(text: &[u8]) -> Option<(Kind, usize, u64)> {
    let (length, value) = digits(text);
    if length == 0 || length > 1 && text[0] == b'0' {
        return None;
    }
    match text.get(length) {
        Some(b'.' | b'e' | b'E') => other_number(text, length),
        _ if length > 19 || i64::try_from(value).is_err() => other_number(text, length),
        _ => Some((Kind::Natural, length, value)),
    }
}

/// Few enough digits are allowed that the number is sure to fit a float.
#[inline(never)]
fn other_number(text: &[u8], mut length: usize) -> Option<(Kind, usize, u64)> {
    let more =
        |from: usize, most: usize| Some(digits(&text[from..]).0).filter(|count| (1..=most).contains(count));
    more(0, 23)?;
    if text.get(length) == Some(&b'.') {
        length += 1 + more(length + 1, 23)?;
    }
    if matches!(text.get(length), Some(b'e' | b'E')) {
        length += 1 + usize::from(matches!(text.get(length + 1), Some(b'+' | b'-')));
        length += more(length, 2)?;
    }
    Some((Kind::OtherNumber, length, 0))
}

#[inline]
fn string(text: &[u8]) -> Option<(Kind, usize, u64)> {
    let (mut at, mut kind, mut ascii) = (1, Kind::Text, true);
    loop {
        // The lowest mark is exact: the first quote, backslash, control character or non-ASCII byte.
        let bytes = word(text, at);
        let below = |bytes: u64, bound: u8| bytes.wrapping_sub(each_byte(bound));
        let marks =
            below(bytes ^ each_byte(b'"'), 1) | below(bytes ^ each_byte(b'\\'), 1) | below(bytes, 0x20);
        let marks = (marks | bytes) & each_byte(0x80);
        if marks == 0 {
            at += 8;
            continue;
        }
        at += marks.trailing_zeros() as usize / 8;
        match text.get(at)? {
            b'"' => return (ascii || str::from_utf8(&text[..at]).is_ok()).then_some((kind, at + 1, 0)),
            b'\\' => (at, kind) = (at + escape_length(&text[at..])?, Kind::Escaped),
            0x80.. => (at, ascii) = (at + 1, false),
            _ => return None,
        }
    }
}
