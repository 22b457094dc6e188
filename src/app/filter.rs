//! What `/` keeps.

use regex_lite::{Regex, RegexBuilder};

/// Words that must all match, in any case. A word that is a regular expression may match as one.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    text: String,
    words: Vec<(String, Option<Regex>)>,
}

impl Filter {
    pub fn new(text: &str) -> Self {
        let mut words: Vec<String> = Vec::new();
        for word in text.to_lowercase().split_whitespace().zip(text.split_whitespace()) {
            match words.last_mut() {
                // "rank 3" means that rank, not any line with a 3 in it.
                Some(last) if last.eq_ignore_ascii_case("rank") && word.0.parse::<u32>().is_ok() => {
                    *last = format!(r"rank {}\b", word.0);
                }
                _ => words.push(word.1.to_owned()),
            }
        }
        let compile = |word: String| {
            let is_pattern = word.contains(|character| r"\.+*?()|[]{}^$".contains(character));
            let pattern = is_pattern
                .then(|| RegexBuilder::new(&word).case_insensitive(true).size_limit(1 << 16).build().ok());
            (word.to_lowercase(), pattern.flatten())
        };
        Self { text: text.to_owned(), words: words.into_iter().map(compile).collect() }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// Whether a row passes. Its text is made only if there is something to look for.
    pub fn admits(&self, row: impl FnOnce() -> String) -> bool {
        self.is_empty() || {
            let row = row().to_lowercase();
            self.words.iter().all(|(word, pattern)| {
                row.contains(word) || pattern.as_ref().is_some_and(|pattern| pattern.is_match(&row))
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_match_as_text_or_as_patterns() {
        let row = "warning rank 13 cuda:5 passed 80 % (63.7 GiB)";
        for (filter, passes) in [
            ("", true),
            ("GIB warn", true),
            ("warn error", false),
            ("error|warning", true),
            ("(63", true),
            ("rank 13", true),
            ("rank 1", false),
        ] {
            assert_eq!(Filter::new(filter).admits(|| row.to_owned()), passes, "{filter}");
        }
    }
}
