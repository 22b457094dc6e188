//! A line on the chart that a user sets: a share of the limit, or a size.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Bytes;

/// A threshold. Parse one from `85`, `85%`, `85,5 %`, `70GiB` or `6000M`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// A share of the limit, above 0 and at most 100.
    Percent(f64),
    /// A fixed size.
    Size(Bytes),
}

impl Level {
    /// Where the level lies for a device with this limit. A share of an unknown limit is unknown.
    pub(crate) fn resolve(self, limit: Option<Bytes>) -> Option<Bytes> {
        match self {
            Self::Percent(percent) => Some(Bytes((limit?.as_f64() * percent / 100.0) as u64)),
            Self::Size(size) => Some(size),
        }
    }

    /// Whether this level is known to lie at or above `other`.
    pub(crate) fn reaches(self, other: Self, limit: Option<Bytes>) -> bool {
        match (self, other) {
            (Self::Percent(this), Self::Percent(other)) => this >= other,
            _ => self.resolve(limit).zip(other.resolve(limit)).is_some_and(|(this, other)| this >= other),
        }
    }

    /// Text that parses back to exactly this level.
    pub(crate) fn exact_text(self) -> String {
        match self {
            Self::Percent(percent) => format!("{percent}%"),
            Self::Size(size) => [("GiB", 30), ("MiB", 20)]
                .into_iter()
                .map(|(unit, shift)| ((size.as_f64() / f64::from(1 << shift) * 100.0).round() / 100.0, unit))
                .filter(|(number, _)| *number >= 1.0)
                .map(|(number, unit)| format!("{number}{unit}"))
                .find(|text| text.parse() == Ok(size))
                .unwrap_or_else(|| format!("{}B", size.0)),
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => formatter.pad(&format!("{percent} %")),
            Self::Size(size) => size.fmt(formatter),
        }
    }
}

impl FromStr for Level {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let hint = "write a share such as 85% or a size such as 70GiB";
        let (number, unit) = super::number::split_number(text).map_err(|why| format!("{why}; {hint}"))?;
        match unit {
            _ if number == 0.0 => Err(format!("a level of 0 would always fire; {hint}")),
            "" | "%" if number > 100.0 => Err(format!("{number} % is more than the whole limit; {hint}")),
            "" if number < 1.0 => Err(format!(
                "`{number}` could mean {number} % or {} %; add the % sign",
                (number * 10_000.0).round() / 100.0
            )),
            "" | "%" => Ok(Self::Percent(number)),
            _ => match text.parse()? {
                Bytes(0) => Err(format!("a level of 0 would always fire; {hint}")),
                size => Ok(Self::Size(size)),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn any_text_is_refused_with_a_hint_or_saved_so_that_it_reads_the_same(
            text in "[ -]?[0-9]{0,20}([.,][0-9]{0,20})? ?(%|[kMGTP]i?[bB]?|B|e9|\\PC)?",
        ) {
            match text.parse::<Level>() {
                Ok(level) => prop_assert_eq!(level.exact_text().parse(), Ok(level)),
                Err(why) => prop_assert!(why.contains("; "), "{why}"),
            }
        }
    }

    #[test]
    fn a_level_is_a_share_or_a_size() {
        assert_eq!("85".parse(), Ok(Level::Percent(85.0)));
        assert_eq!("85,5 %".parse(), Ok(Level::Percent(85.5)));
        assert_eq!("6000M".parse(), Ok(Level::Size(Bytes::mib(6000))));
        for wrong in ["", "0", "101", "0.85", "-5", "lots", "85 pc", "0.1B"] {
            assert!(wrong.parse::<Level>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn exact_text_reads_back_the_same() {
        for text in ["85.5%", "0.5%", "70GiB", "63.7GiB", "6000MiB", "12345B"] {
            assert_eq!(text.parse::<Level>().unwrap().exact_text(), text);
        }
    }
}
