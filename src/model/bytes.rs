//! A size in bytes: how it is read from a user and shown to one.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A size. It has no `Default`, so that a missing figure cannot turn into 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Bytes(pub u64);

impl Bytes {
    pub(crate) const fn kib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 10))
    }

    /// `count` mebibytes.
    #[must_use]
    pub const fn mib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 20))
    }

    /// `count` gibibytes.
    #[must_use]
    pub const fn gib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 30))
    }

    pub(crate) fn as_f64(self) -> f64 {
        self.0 as f64
    }

    /// This size over `whole`, where 1 is all of it.
    pub(crate) fn share_of(self, whole: Self) -> Option<f64> {
        (whole.0 > 0).then(|| self.as_f64() / whole.as_f64())
    }

    pub(crate) fn checked_sub(self, other: Self) -> Option<Self> {
        self.0.checked_sub(other.0).map(Self)
    }

    pub(crate) fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub(crate) fn saturating_add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A size that would print as "1024 MiB" is shown in the next unit.
        let size = [10, 20, 30, 40]
            .into_iter()
            .map(|shift| 1_u64 << shift)
            .find(|&unit| (unit - unit / 2048..unit).contains(&self.0))
            .unwrap_or(self.0);
        let whole_only = size < 1 << 20 || (100 << 20..1 << 30).contains(&size);
        let decimals = usize::from(!whole_only);
        let options = humansize::BINARY.decimal_places(decimals).decimal_zeroes(decimals);
        formatter.pad(&humansize::format_size(size, options))
    }
}

impl Bytes {
    /// The size of a unit such as `GiB`, `gb` or `G`. Every unit is binary, whatever its spelling.
    pub(crate) fn of_unit(unit: &str) -> Option<Self> {
        let unit = unit.trim().to_ascii_lowercase();
        let power = match unit.as_bytes() {
            b"" | b"b" | b"bytes" => 0,
            [prefix] | [prefix, b'b' | b'i'] | [prefix, b'i', b'b'] => {
                1 + b"kmgtpe".iter().position(|known| known == prefix)?
            }
            _ => return None,
        };
        Some(Self(1 << (10 * power)))
    }
}

impl FromStr for Bytes {
    type Err = String;

    /// Reads `70GiB`, `70 gb`, `6000M` or a bare count of bytes. Every unit is binary.
    fn from_str(text: &str) -> Result<Self, String> {
        let hint = "write a size such as 512MiB or 70GiB";
        let (number, unit) = super::number::split_number(text).map_err(|why| format!("{why}; {hint}"))?;
        let unit = Self::of_unit(unit).ok_or_else(|| format!("`{unit}` is not a size unit; {hint}"))?;
        let size = number * unit.as_f64();
        if size >= (1_u64 << 62) as f64 {
            return Err(format!("`{}` is larger than any memory; {hint}", text.trim()));
        }
        Ok(Self(size.round() as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_print_in_binary_units() {
        for (size, text) in [
            (0, "0 B"),
            (2048, "2 KiB"),
            (4 << 20, "4.0 MiB"),
            (429 << 20, "429 MiB"),
            ((1 << 30) - 1, "1.0 GiB"),
            (80 << 30, "80.0 GiB"),
            (81_559 << 20, "79.6 GiB"),
        ] {
            assert_eq!(Bytes(size).to_string(), text);
        }
    }

    #[test]
    fn every_unit_is_binary() {
        for text in ["70GiB", "70 gb", " 70g ", "71680M", "70,0 Gi"] {
            assert_eq!(text.parse(), Ok(Bytes::gib(70)), "{text}");
        }
        for text in ["", "GiB", "-1G", "70 apples", "99999999P", "1.2.3G", "6,000M"] {
            assert!(text.parse::<Bytes>().is_err(), "{text}");
        }
    }
}
