//! The job's output file: its new lines for the screen, and the error that it ends with.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use regex_lite::Regex;

use crate::analysis::oom::classify;
use crate::format::probe::Exception;

/// A reader that is further behind than this skips ahead.
const WINDOW: u64 = 256 << 10;
const LONGEST_LINE: usize = 4000;
/// A progress bar that never ends its line is shown this often.
const PROGRESS_EVERY: Duration = Duration::from_secs(5);
/// A program that is not Python says why it fails in about this many last lines.
const LAST_WORDS: usize = 5;

/// Follows the file.
pub struct Tail {
    path: PathBuf,
    offset: u64,
    unfinished: Vec<u8>,
    progress_shown: Duration,
}

impl Tail {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), offset: 0, unfinished: Vec::new(), progress_shown: Duration::ZERO }
    }

    /// The lines written since the last call. Once the job has `ended`, an unfinished one too.
    pub fn read(&mut self, now: Duration, ended: bool) -> Vec<String> {
        if self.fetch().is_err() {
            return Vec::new();
        }
        let after =
            |byte: u8| self.unfinished.iter().rposition(|found| *found == byte).map_or(0, |at| at + 1);
        let mut end = after(b'\n');
        if ended || self.unfinished.len() - end > WINDOW as usize {
            end = self.unfinished.len();
        } else if after(b'\r') > end + 1 && now >= self.progress_shown + PROGRESS_EVERY {
            (end, self.progress_shown) = (after(b'\r') - 1, now);
        }
        let finished: Vec<_> = self.unfinished.drain(..end).collect();
        String::from_utf8_lossy(&finished).lines().map(as_shown).collect()
    }

    fn fetch(&mut self) -> std::io::Result<()> {
        let mut file = File::open(&self.path)?;
        let length = file.metadata()?.len();
        if !(self.offset..=self.offset + WINDOW).contains(&length) {
            self.offset = length.saturating_sub(WINDOW);
            self.unfinished.clear();
        }
        file.seek(SeekFrom::Start(self.offset))?;
        self.offset += file.take(WINDOW).read_to_end(&mut self.unfinished)? as u64;
        Ok(())
    }
}

/// What a terminal would be left showing of a line, without its colours.
fn as_shown(line: &str) -> String {
    let last = line.rsplit('\r').find(|part| !part.is_empty()).unwrap_or_default();
    let mut parts = last.split("\x1b[");
    let after_code =
        |part| str::trim_start_matches(part, |c: char| !c.is_ascii_alphabetic()).get(1..).unwrap_or("");
    let plain: String = parts.next().into_iter().chain(parts.map(after_code)).collect();
    plain[..plain.floor_char_boundary(LONGEST_LINE)].to_owned()
}

/// The OOM that a failed job's output ends with. Logs mention OOMs freely, so an earlier one counts
/// only if what follows it is its consequence.
pub fn final_oom(lines: &[String]) -> Option<Exception> {
    static ERROR: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(\[\w+\]:? ?)*(?:([\w.]+)\.)?(\w*(?:Error|Exception))(?:: ?(.*))?$")
            .expect("the pattern is valid")
    });
    const PASSED_ON: [&str; 3] = ["ChildFailedError", "CalledProcessError", "ProcessExitedException"];
    let is_oom = |error: &Exception| classify(&error.name, &error.message).is_some();
    let mut cause_may_precede = true;
    for (from_end, line) in lines.iter().rev().filter(|line| !line.trim().is_empty()).take(300).enumerate() {
        let Some(found) = ERROR.captures(line) else {
            let lower = line.to_lowercase();
            cause_may_precede |= lower.contains("the above exception");
            let fatal =
                ["error", "fatal", "fail", "what():", "bad_alloc"].iter().any(|word| lower.contains(word))
                    && !["warn", "retry", "info"].iter().any(|word| lower.contains(word));
            let last_words = from_end < LAST_WORDS && !line.starts_with("    ") || lower.contains("what():");
            let error = Exception { message: line.trim().to_owned(), ..Exception::default() };
            if cause_may_precede && fatal && last_words && is_oom(&error) {
                return Some(error);
            }
            continue;
        };
        let part = |index| found.get(index).map_or("", |part| part.as_str()).to_owned();
        let error = Exception { module: part(2), name: part(3), message: part(4) };
        if !cause_may_precede {
            return None;
        } else if is_oom(&error) {
            return Some(error);
        }
        // One rank's OOM makes the others fail with errors of their own.
        cause_may_precede = found.get(1).is_some() || PASSED_ON.contains(&error.name.as_str());
    }
    None
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    fn oom_in(text: &str) -> Option<String> {
        final_oom(&text.lines().map(as_shown).collect::<Vec<_>>()).map(|error| error.name)
    }

    #[test]
    fn only_an_oom_that_the_output_ends_with_counts() {
        let oom = "torch.OutOfMemoryError: CUDA out of memory.";
        let launcher = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n====\nfailed";
        for (text, name) in [
            (format!("Traceback\n\x1b[1;31m{oom}\x1b[0m"), Some("OutOfMemoryError")),
            (
                format!("[rank3]: {oom}\n[rank0]: RuntimeError: Connection closed\n{launcher}"),
                Some("OutOfMemoryError"),
            ),
            (
                "MemoryError\nDuring handling of the above exception, another\nValueError: x".into(),
                Some("MemoryError"),
            ),
            ("terminate called after throwing\n  what():  std::bad_alloc".into(), Some("")),
            ("CUDA error: out of memory".into(), Some("")),
            (format!("{oom}\nretrying\nTraceback\nValueError: bad shape"), None),
            ("WARNING: step failed, out of memory; retrying\nbad config".into(), None),
            ("if you run out of memory, lower the batch size".into(), None),
            ("    raise ValueError('out of memory')\nKeyError: 'out of memory'".into(), None),
        ] {
            assert_eq!(oom_in(&text).as_deref(), name, "{text}");
        }
    }

    #[test]
    fn lines_wait_for_their_end_and_progress_bars_show_now_and_then() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut tail = Tail::new(file.path());
        let mut after = |text: &str, second: u64, ended: bool| {
            file.write_all(text.as_bytes()).unwrap();
            tail.read(Duration::from_secs(second), ended)
        };
        assert_eq!(after("one\r\ntw", 0, false), ["one"]);
        assert_eq!(after("o\n\r1%\r2%\r3", 1, false), ["two"]);
        assert_eq!(after("%", 5, false), ["2%"]);
        assert_eq!(after("", 6, true), ["3%"]);
        assert!(after(&"flood\n".repeat(100_000), 7, false).len() < 50_000);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]

        #[test]
        fn any_output_before_the_error_changes_nothing(noise in "(\\PC|\x1b\\[|[\r\n]|Error|: |\\[r\\]){0,80}") {
            oom_in(&noise);
            prop_assert_eq!(oom_in(&format!("{noise}\nMemoryError")), Some("MemoryError".into()));
        }
    }
}
