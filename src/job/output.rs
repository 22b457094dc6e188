//! The job's output file: its new lines for the screen.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A reader that is further behind than this skips ahead.
const WINDOW: u64 = 256 << 10;
const LONGEST_LINE: usize = 4000;
/// A progress bar that never ends its line is shown this often.
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// Follows the file.
pub struct OutputTail {
    path: PathBuf,
    offset: u64,
    unfinished: Vec<u8>,
    progress_shown: Duration,
}

impl OutputTail {
    pub fn new(path: &Path, offset: u64) -> Self {
        Self { path: path.to_owned(), offset, unfinished: Vec::new(), progress_shown: Duration::ZERO }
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

    /// What follows the last line that was given.
    pub fn open_line(&self) -> String {
        as_shown(&String::from_utf8_lossy(&self.unfinished))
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
pub fn as_shown(line: &str) -> String {
    let last = line.rsplit('\r').find(|part| !part.is_empty()).unwrap_or_default();
    let mut parts = last.split("\x1b[");
    let after_code =
        |part| str::trim_start_matches(part, |c: char| !c.is_ascii_alphabetic()).get(1..).unwrap_or("");
    let plain: String = parts.next().into_iter().chain(parts.map(after_code)).collect();
    plain[..plain.floor_char_boundary(LONGEST_LINE)].to_owned()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn lines_wait_for_their_end_and_progress_bars_show_now_and_then() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut tail = OutputTail::new(file.path(), 0);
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
}
