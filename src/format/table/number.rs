//! Numbers as spreadsheets of any locale write them.

use std::borrow::Cow;

#[derive(Debug, PartialEq)]
pub enum Number<'a> {
    Missing,
    /// Digits, with any sign and decimal point.
    Plain(Cow<'a, str>),
    /// Not a number at all.
    Text,
}

const MISSING: [&str; 9] = ["", "nan", "none", "null", "na", "n/a", "#n/a", "<na>", "-"];

/// Why a whole file cannot be trusted. It continues "`column` is VALUE, ...".
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Untrustworthy {
    #[error(
        "so a spreadsheet has rounded it and its precision is lost; use the original file, or format the column as a number with all its digits"
    )]
    Rounded,
    #[error("in which the mark could separate thousands or decimals; save the numbers without grouping")]
    Ambiguous,
}

pub fn read(cell: &str, whole: bool, delimiter: u8) -> Result<Number<'_>, Untrustworthy> {
    let simple = cell.strip_suffix(".0").unwrap_or(cell);
    if is_digits(simple) && (simple == "0" || !simple.starts_with('0')) {
        return Ok(Number::Plain(simple.into()));
    }
    if MISSING.iter().any(|word| cell.eq_ignore_ascii_case(word)) {
        return Ok(Number::Missing);
    }
    // `="123"` and `'123` keep a spreadsheet from rounding.
    let cell = cell.trim_matches(['=', '"', '\'']);
    let bracketed = cell.strip_prefix('(').and_then(|cell| cell.strip_suffix(')'));
    let negative = bracketed.or(cell.strip_prefix(['-', '\u{2212}'])).or(cell.strip_suffix('-'));
    let unsigned = negative.unwrap_or(cell.trim_start_matches('+'));
    let (mantissa, exponent) =
        unsigned.split_once(['e', 'E']).map_or((unsigned, None), |(a, b)| (a, Some(b)));
    let Some((mut integer, mut fraction)) = split(mantissa, whole && exponent.is_none(), delimiter)? else {
        return Ok(Number::Text);
    };
    if let Some(exponent) = exponent {
        let Ok(shift @ -30..=30) = exponent.parse::<i32>() else { return Ok(Number::Text) };
        let places = shift.unsigned_abs() as usize;
        if shift < 0 {
            integer = format!("{integer:0>places$}");
            fraction.insert_str(0, &integer.split_off(integer.len() - places));
        } else if fraction.len() < places && integer.len() + fraction.len() < 13 {
            return Err(Untrustworthy::Rounded);
        } else {
            integer += &format!("{fraction:0<places$}")[..places];
            fraction.drain(..places.min(fraction.len()));
        }
    }
    let sign = if negative.is_some() { "-" } else { "" };
    let integer = Some(integer.trim_start_matches('0')).filter(|digits| !digits.is_empty()).unwrap_or("0");
    Ok(Number::Plain(match fraction.trim_end_matches('0') {
        "" => format!("{sign}{integer}").into(),
        fraction => format!("{sign}{integer}.{fraction}").into(),
    }))
}

/// The digits before and after the decimal mark, or `None` if the text is no number.
fn split(text: &str, whole: bool, delimiter: u8) -> Result<Option<(String, String)>, Untrustworthy> {
    const GROUPERS: [char; 8] = ['.', ',', ' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}'];
    let mut parts = (text, "");
    if let Some(at) = text.rfind(['.', ',']) {
        let (before, mark, after) = (&text[..at], &text[at..=at], &text[at + 1..]);
        let could_group = after.len() == 3 && (1..=3).contains(&before.len()) && !before.starts_with('0');
        // In a comma-separated file a point is a decimal point, and a comma may be either.
        let usual_decimal = (mark == ".") == (delimiter == b',') && delimiter != b'\t';
        let groups = match (could_group, whole) {
            _ if before.contains(mark) => true,
            (false, _) => false,
            (true, true) if after != "000" => true,
            (true, _) if usual_decimal => false,
            (true, true) if delimiter == b',' => true,
            (true, _) => return Err(Untrustworthy::Ambiguous),
        };
        if !groups {
            parts = (before, after);
        }
    }
    let groups: Vec<_> = parts.0.split(GROUPERS).collect();
    // The last group has three digits; in India the others have two.
    let grouped = groups[1..].iter().all(|group| matches!(group.len(), 2 | 3))
        && (groups.len() == 1 || groups[0].len() <= 3 && groups[groups.len() - 1].len() == 3);
    let integer = groups.concat();
    Ok((grouped && is_digits(&format!("{integer}{}", parts.1))).then(|| (integer, parts.1.to_owned())))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
