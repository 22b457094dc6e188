//! `--selector`: label matchers, and nothing else that a query could hold.

use regex_lite::Regex;

/// A name, an operator, and a value in either quotes or none, since a shell often eats them.
const MATCHER: &str = r#"^\s*([a-zA-Z_]\w*)\s*(=~|!~|!=|=)\s*(?:("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')|([^\s,"'{}=~][^\s,"'{}]*))\s*(?:,|$)"#;

/// The matchers in braces, or nothing if there are none.
pub fn parse(text: &str) -> Result<String, String> {
    let matcher = Regex::new(MATCHER).map_err(|error| error.to_string())?;
    let text = text.trim();
    let mut rest = text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).unwrap_or(text);
    let mut matchers = Vec::new();
    while !rest.trim().is_empty() {
        let found = matcher.captures(rest).ok_or_else(|| {
            format!("--selector: `{}` is not a label matcher\n  write, for example, --selector 'job=\"train\",host=~\"gpu-.*\"'", rest.trim())
        })?;
        let value = match found.get(3) {
            Some(quoted) => quoted.as_str().to_owned(),
            None => format!("\"{}\"", found[4].replace('\\', "\\\\")),
        };
        matchers.push(format!("{}{}{value}", &found[1], &found[2]));
        rest = &rest[found[0].len()..];
    }
    Ok(if matchers.is_empty() { String::new() } else { format!("{{{}}}", matchers.join(",")) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn matchers_are_taken_with_or_without_braces_and_quotes() {
        for text in [r#"job="a,b",host=~"n\\d+""#, r#" { job = "a,b", host=~n\d+, } "#] {
            assert_eq!(parse(text).unwrap(), r#"{job="a,b",host=~"n\\d+"}"#);
        }
        assert_eq!(parse("{}").unwrap(), "");
        for text in ["job", "job=", "job==a", r#"job="a"} or up{a="b""#, "up{job=a}", "job=\"a"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn whatever_is_accepted_reads_back_the_same(text in r#"([ab](=|=~|!=)["']?[{}",\\a é]{0,3}["']?,?){0,3}|\PC{0,12}"#) {
            if let Ok(selector) = parse(&text) {
                prop_assert_eq!(parse(&selector), Ok(selector));
            }
        }
    }
}
