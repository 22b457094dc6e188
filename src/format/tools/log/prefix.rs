//! What launchers and terminals put around a job's own lines.

use std::borrow::Cow;

pub fn without_colours(line: &str) -> Cow<'_, str> {
    fn text(part: &str) -> &str {
        let code = part
            .strip_prefix('[')
            .map(|code| code.trim_start_matches(|it: char| it.is_ascii_digit() || ";?".contains(it)));
        code.map_or(part, |code| code.strip_prefix(|it: char| it.is_ascii_alphabetic()).unwrap_or(code))
    }
    let Some((start, rest)) = line.split_once('\x1b') else { return line.into() };
    [start].into_iter().chain(rest.split('\x1b').map(text)).collect::<String>().into()
}

/// The process that wrote a line: its rank where that is named, and else its pid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Writer {
    pub rank: Option<u32>,
    pub pid: Option<u32>,
}

fn leading_number(text: &str) -> Option<(u32, &str)> {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    Some((digits.parse().ok()?, rest))
}

/// Takes off `[rank0]:`, `[default0]:`, `[1,0]<stderr>:`, srun's `0: ` and Ray's `(Actor pid=7)`.
pub fn split(mut line: &str) -> (Writer, &str) {
    let mut writer = Writer::default();
    for _ in 0..4 {
        let tagged = |(tag, end): &(&str, &str)| {
            let (rank, rest) = leading_number(line.strip_prefix(tag)?)?;
            Some((rank, rest.strip_prefix(end)?))
        };
        let tags = [
            ("[rank", "]:"),
            ("[default", "]:"),
            ("[1,", "]<stderr>:"),
            ("[1,", "]<stdout>:"),
            ("", ": "),
            (" ", ": "),
        ];
        if let Some((rank, rest)) = tags.iter().find_map(tagged) {
            // The innermost is the process's own word.
            (writer.rank, line) = (Some(rank), rest);
        } else if let Some((actor, rest)) = line.strip_prefix('(').and_then(|inner| inner.split_once(") "))
            && let Some((pid, _)) = actor.split_once("pid=").and_then(|(_, after)| leading_number(after))
        {
            (writer.pid, line) = (Some(pid), rest);
        } else {
            break;
        }
    }
    (writer, line)
}

/// Megatron and NCCL name the rank inside the line.
pub fn rank_in(line: &str) -> Option<u32> {
    let inside = || leading_number(line.split_once("[Rank ")?.1).map(|(rank, _)| rank);
    split(line).0.rank.or_else(inside)
}

/// The line without a logger's prefix that differs from `known` only in its digits.
pub fn after_same_prefix<'a>(line: &'a str, known: &str) -> &'a str {
    let is_same = |(own, other): (u8, u8)| own == other || own.is_ascii_digit() && other.is_ascii_digit();
    line.get(known.len()..).filter(|_| line.bytes().zip(known.bytes()).all(is_same)).unwrap_or(line)
}
