//! Text for people: cleaning what comes from outside, and the wording of figures.

use std::borrow::Cow;
use std::time::Duration;

use textwrap::core::Word;
use textwrap::{Options, WordSeparator, WordSplitter};
use unicode_width::UnicodeWidthChar;

use super::Bytes;

/// What stands for a value that is not known.
pub const UNKNOWN: &str = "n/a";

/// Makes outside text safe for one line of a terminal. Everything shown or printed passes here.
pub fn clean(text: &str) -> Cow<'_, str> {
    if is_plain(text) || !text.chars().any(moves_the_cursor) {
        return Cow::Borrowed(text);
    }
    let replace = |character: char| match character {
        '\t' | '\n' | '\r' | '\u{2028}' | '\u{2029}' => ' ',
        _ if moves_the_cursor(character) => '?',
        _ => character,
    };
    Cow::Owned(text.chars().map(replace).collect())
}

/// Whether it is all printable ASCII, as most text is.
fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

/// Control characters, line separators and the marks that reverse the direction of writing.
fn moves_the_cursor(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The same text for a terminal that may not speak UTF-8, a character for a character.
pub fn ascii(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { Cow::Borrowed(text) } else { text.chars().map(nearest_ascii).collect() }
}

pub fn nearest_ascii(character: char) -> char {
    match character {
        _ if character.is_ascii() => character,
        '─' | '–' | '╌' | '▃' | '▄' | '\u{2801}'..='\u{28ff}' => '-',
        '━' | '▪' | '▒' | '▅' | '▆' => '=',
        '░' => ':',
        '│' | '┤' | '┊' | '┃' | '‖' | '▏' => '|',
        '╭' | '╮' | '╰' | '╯' | '├' | '┴' | '✓' => '+',
        '└' => '`',
        '■' | '█' | '▇' => '#',
        '▁' => '_',
        '·' | '▂' => '.',
        '▸' | '→' => '>',
        '←' | '◂' => '<',
        '↑' => '^',
        '↓' => 'v',
        '▲' => '!',
        '◆' => 'X',
        '✕' | '×' => 'x',
        '●' | '•' => '*',
        '○' => 'o',
        '≈' | '…' => '~',
        '°' => ' ',
        _ => '?',
    }
}

/// The cells that a character takes on a terminal.
pub fn cells(character: char) -> u16 {
    character.width().unwrap_or(1) as u16
}

/// The cells that text takes once it is cleaned.
pub fn width(text: &str) -> usize {
    if is_plain(text) {
        return text.len();
    }
    clean(text).chars().map(|character| usize::from(cells(character))).sum()
}

/// As much of the start of clean text as fits. A figure is kept whole, with its unit, or not at all.
pub fn start_within(text: &str, room: usize) -> &str {
    let mut used = 0;
    let is_over = |(_, character): &(usize, char)| {
        used += usize::from(cells(*character));
        used > room
    };
    let Some((end, _)) = text.char_indices().find(is_over) else { return text };
    let mut start = 0;
    for word in words(text) {
        let is_figure =
            word.trim_start_matches(['≈', '+', '-', '(']).starts_with(|first: char| first.is_ascii_digit());
        if is_figure && (start..start + word.len()).contains(&end) && word.len() < 20 {
            return &text[..start];
        }
        start += word.len() + word.whitespace.len();
    }
    &text[..end]
}

/// Breaks text into lines of at most `room` cells, between words where it can.
pub fn wrap(text: &str, room: usize) -> Vec<String> {
    let options = Options::new(room)
        .word_separator(WordSeparator::Custom(words))
        .word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(&clean(text), options).into_iter().map(Cow::into_owned).collect()
}

/// Each word with its spaces. A figure and its unit are one word.
fn words(mut text: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    const UNITS: [&str; 11] = ["%", "B", "KiB", "MiB", "GiB", "TiB", "ms", "s", "min", "h", "d"];
    Box::new(std::iter::from_fn(move || {
        let joins = |space: usize| {
            let unit = text[space + 1..].split(|next: char| !next.is_alphanumeric() && next != '%').next();
            text[..space].ends_with(|last: char| last.is_ascii_digit())
                && unit.is_some_and(|unit| UNITS.contains(&unit))
        };
        let space = text
            .match_indices(' ')
            .map(|(space, _)| space)
            .find(|&space| !joins(space) && !text[space + 1..].starts_with(' '));
        let word;
        (word, text) = text.split_at(space.map_or(text.len(), |space| space + 1));
        Some(word).filter(|word| !word.is_empty()).map(Word::from)
    }))
}

/// A change in size, as `+1.2 GiB`.
pub fn signed(bytes: i64) -> String {
    format!("{}{}", ["-", "", "+"][(bytes.signum() + 1) as usize], Bytes(bytes.unsigned_abs()))
}

/// A size, or `n/a`.
pub fn size(bytes: Option<Bytes>) -> String {
    bytes.map_or_else(|| UNKNOWN.to_owned(), |bytes| bytes.to_string())
}

/// A share (1 is all) as `88 %`, or `n/a`. Only what is full is `100 %`.
pub fn percent(share: Option<f64>) -> String {
    share.map_or_else(
        || UNKNOWN.to_owned(),
        |share| format!("{:.0} %", if share < 1.0 { share.min(0.99) } else { share } * 100.0),
    )
}

/// Growth as `41.0 MiB/s`, in a longer unit of time where it is slow. The sign is left out.
pub fn rate(bytes_per_s: f64) -> String {
    let speed = bytes_per_s.abs();
    let (seconds, unit) = [(1.0, "s"), (60.0, "min")]
        .into_iter()
        .find(|(seconds, _)| speed * seconds >= Bytes::mib(1).as_f64())
        .unwrap_or((3600.0, "h"));
    format!("{}/{unit}", Bytes((speed * seconds) as u64))
}

/// A length of time to about two figures: `0.4 s`, `35 s`, `4 min`, `2 h 10 min`, `3 d 4 h`.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    let minutes = (seconds / 60.0).round() as u64;
    let pair = |large: u64, large_unit: &str, small: u64, small_unit: &str| match small {
        0 => format!("{large} {large_unit}"),
        _ => format!("{large} {large_unit} {small} {small_unit}"),
    };
    match seconds {
        _ if duration.is_zero() => "0 s".to_owned(),
        ..0.095 => format!("{:.0} ms", (seconds * 1000.0).max(1.0)),
        ..9.95 => format!("{} s", (seconds * 10.0).round() / 10.0),
        ..99.5 => format!("{seconds:.0} s"),
        _ if minutes < 60 => format!("{minutes} min"),
        _ if minutes < 48 * 60 => pair(minutes / 60, "h", minutes % 60, "min"),
        _ => pair(minutes / 1440, "d", minutes % 1440 / 60, "h"),
    }
}

/// `1 rank`, `1,024 ranks`, `2 processes`.
pub fn count(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", grouped(number))
}

/// `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// The candidate nearest to a mistyped word, if any is near.
pub fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(word, candidate), candidate))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cleaning_leaves_nothing_that_moves_the_cursor() {
        assert_eq!(clean("a\x1b[2Jb\r\n\tc\u{9b}\u{202e}é"), "a?[2Jb   c??é");
    }

    #[test]
    fn wrapping_breaks_between_words_and_inside_long_ones() {
        assert_eq!(wrap("one two three", 7), ["one two", "three"]);
        assert_eq!(wrap("a /very/long/path", 6), ["a", "/very/", "long/p", "ath"]);
        assert_eq!(wrap("訓練訓練", 5), ["訓練", "訓練"]);
        assert_eq!(wrap("holds 900 MiB, rank 3 died", 10), ["holds", "900 MiB,", "rank 3", "died"]);
    }

    #[test]
    fn a_figure_is_never_cut() {
        let starts = [3, 6, 9, 13, 14, 17, 40].map(|room| start_within("holds 74.5 GiB (94 %) now", room));
        assert_eq!(
            starts,
            [
                "hol",
                "holds ",
                "holds ",
                "holds ",
                "holds 74.5 GiB",
                "holds 74.5 GiB ",
                "holds 74.5 GiB (94 %) now"
            ]
        );
    }

    #[test]
    fn only_what_is_full_is_a_hundred_percent() {
        assert_eq!(
            [0.884, 0.999, 1.0, 1.2].map(|share| percent(Some(share))),
            ["88 %", "99 %", "100 %", "120 %"]
        );
    }

    #[test]
    fn spans_keep_about_two_figures() {
        for (seconds, text) in [
            (0.02, "20 ms"),
            (0.4, "0.4 s"),
            (2.0, "2 s"),
            (35.2, "35 s"),
            (240.0, "4 min"),
            (3599.0, "1 h"),
            (7800.0, "2 h 10 min"),
            (273_600.0, "3 d 4 h"),
        ] {
            assert_eq!(span(Duration::from_secs_f64(seconds)), text);
        }
    }

    #[test]
    fn slow_growth_takes_a_longer_unit() {
        assert_eq!(rate(43_000_000.0), "41.0 MiB/s");
        assert_eq!(rate(100_000.0), "5.7 MiB/min");
        assert_eq!(rate(1000.0), "3.4 MiB/h");
    }
}
