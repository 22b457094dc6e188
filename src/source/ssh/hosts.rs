//! `--ssh`'s list: names, ranges such as `node[01-16]`, and `@file`.

use super::error::{HostError, SshError};
use crate::format::input::read_text;

/// Each host costs a process, a thread and two descriptors here.
const MOST_HOSTS: usize = 1024;
const TOO_MANY: HostError = HostError::TooMany { most: MOST_HOSTS };
const MAX_FILE_MIB: u64 = 1;
const LONGEST_NAME: usize = 255;

/// The hosts in the order given, each once.
pub fn parse(list: &str) -> Result<Vec<String>, SshError> {
    let mut hosts = Vec::new();
    for item in items(list) {
        match item.strip_prefix('@') {
            Some(path) => add_file(path, &mut hosts)?,
            None => add(item, &mut hosts).map_err(SshError::Host)?,
        }
    }
    if hosts.is_empty() {
        return Err(SshError::NoHost);
    }
    Ok(hosts)
}

/// Splits at the commas outside brackets, and at the line ends of `scontrol show hostnames`.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let ends_item = move |character| {
        inside = character == '[' || inside && character != ']';
        matches!(character, ',' | '\n') && !inside
    };
    list.split(ends_item).map(str::trim).filter(|item| !item.is_empty())
}

/// The first word of each line, which also reads an MPI host file.
fn add_file(path: &str, hosts: &mut Vec<String>) -> Result<(), SshError> {
    let in_home = path.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    let text = read_text(&in_home.unwrap_or_else(|| path.into()), MAX_FILE_MIB)
        .map_err(|cause| SshError::Unreadable { path: path.to_owned(), cause })?;
    for (index, line) in text.lines().flat_map(|line| line.split('\r')).enumerate() {
        let line = line.split('#').next().unwrap_or_default();
        let names = items(line).filter_map(|item| item.split_whitespace().next());
        for name in names {
            add(name, hosts).map_err(|cause| SshError::HostInFile {
                path: path.to_owned(),
                line: index + 1,
                cause,
            })?;
        }
    }
    Ok(())
}

fn add(pattern: &str, hosts: &mut Vec<String>) -> Result<(), HostError> {
    for host in expand(pattern)? {
        let allowed = |character: char| character.is_alphanumeric() || "._-@:%+/[]".contains(character);
        let is_option = host.split(['@', '/']).any(|part| part.starts_with('-'));
        let is_unbalanced = host.contains(['[', ']']) && !host.contains(':');
        if !host.chars().all(allowed) || is_option || is_unbalanced || host.ends_with('@') {
            return Err(HostError::NotAName(host));
        }
        if !hosts.contains(&host) {
            hosts.push(host);
        }
    }
    if hosts.len() > MOST_HOSTS { Err(TOO_MANY) } else { Ok(()) }
}

/// Multiplies out each `[…]`. Brackets around an IPv6 address stay.
fn expand(pattern: &str) -> Result<Vec<String>, HostError> {
    if pattern.len() > LONGEST_NAME * 16 {
        return Err(HostError::TooLong);
    }
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((before, (inner, after))) =
        rest.split_once('[').and_then(|(before, tail)| Some((before, tail.split_once(']')?)))
    {
        let choices = if inner.contains(':') { vec![format!("[{inner}]")] } else { numbers(inner)? };
        if names.len() * choices.len() > MOST_HOSTS {
            return Err(TOO_MANY);
        }
        let longer = |name: &String| {
            choices.iter().map(|choice| format!("{name}{before}{choice}")).collect::<Vec<_>>()
        };
        (names, rest) = (names.iter().flat_map(longer).collect(), after);
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

/// `01-03,7`, each number as wide as the first of its range.
fn numbers(ranges: &str) -> Result<Vec<String>, HostError> {
    let number = |digits: &str| digits.parse::<u32>().ok().filter(|_| !digits.starts_with('+'));
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (from, to) = (number(first).zip(number(last)).filter(|(from, to)| from <= to))
            .ok_or_else(|| HostError::NotARange(ranges.to_owned()))?;
        if numbers.len() + (to - from) as usize >= MOST_HOSTS {
            return Err(TOO_MANY);
        }
        numbers.extend((from..=to).map(|number| format!("{number:0width$}", width = first.len())));
    }
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn ranges_are_those_of_slurm() {
        for (list, hosts) in [
            ("a, me@b,a,", "a me@b"),
            ("node[08-10,3],x\ny", "node08 node09 node10 node3 x y"),
            ("r[1-2]n[9-10].lan", "r1n9.lan r1n10.lan r2n9.lan r2n10.lan"),
            ("ssh://[::1]:22", "ssh://[::1]:22"),
        ] {
            assert_eq!(parse(list).unwrap().join(" "), hosts);
        }
    }

    #[test]
    fn options_commands_and_huge_ranges_are_refused() {
        for list in [
            ",",
            "-oProxyCommand=x",
            "me@-p",
            "a;b",
            "a b",
            "$(x)",
            "n[3-1]",
            "n[1-",
            "n[]",
            "n[0-4000000000]",
            "[1-99][1-99]",
        ] {
            assert!(parse(list).is_err(), "{list}");
        }
    }

    #[test]
    fn a_host_file_may_have_comments_slots_and_any_line_end() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let list = format!("z,@{}", file.path().display());
        std::fs::write(&file, "\u{feff}# GPUs\r\na slots=8\r\n\r\n\tb[1-2], c # spare\rd").unwrap();
        assert_eq!(parse(&list).unwrap(), ["z", "a", "b1", "b2", "c", "d"]);
        std::fs::write(&file, "a\n-v\n").unwrap();
        assert!(parse(&list).unwrap_err().to_string().contains(":2: `-v` is not a host name"));
    }

    proptest! {
        #![proptest_config(seeded(1024))]

        #[test]
        fn no_list_yields_an_option_or_shell_syntax(list in "[a-][-a0-9\\[\\],:; $'é]{0,12}|n\\[[0-9]{1,3}-[0-9]{1,4}\\]|a\\PC{0,8}") {
            for host in parse(&list).unwrap_or_default() {
                prop_assert!(!host.is_empty() && !host.starts_with('-') && !host.contains([' ', ';', '$', '\'', '`']));
            }
        }
    }
}
