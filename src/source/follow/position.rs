//! How far a file has been read, in a form that tells whether it is still the same file.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::repeats::Count;
use crate::format::input::Counted;
use crate::format::lines::{Block, Lines, Splitter};

/// A longer line is no landmark: checking it on every read would cost too much.
const LONGEST_MARK: usize = 64 << 10;

/// A line that was read: where it starts, and its length and hash with its line end.
#[derive(Clone, Copy)]
struct Mark {
    at: u64,
    length: usize,
    hash: u64,
    /// Whether it has a timestamp, and so is unlikely to stand anywhere else.
    unique: bool,
}

impl Mark {
    fn new(at: u64, line: &[u8]) -> Self {
        Self {
            at,
            length: line.len(),
            hash: hash(line),
            unique: memchr::memmem::find(line, b"timestamp").is_some(),
        }
    }

    fn is(&self, line: &[u8]) -> bool {
        line.len() == self.length && hash(line) == self.hash
    }

    fn is_in(&self, file: &File) -> bool {
        let mut line = vec![0; self.length];
        file.read_exact_at(&mut line, self.at).is_ok() && self.is(&line)
    }
}

fn hash(line: &[u8]) -> u64 {
    foldhash::quality::FixedState::default().hash_one(line)
}

#[derive(Clone, Default)]
pub struct Position {
    pub offset: u64,
    pub lines: u64,
    pub count: Count,
    first: Option<Mark>,
    last: Option<Mark>,
}

impl Position {
    /// Whether `file`, which is `length` bytes long, still holds what was read.
    pub fn holds_in(&self, file: &File, length: u64) -> bool {
        self.offset <= length && self.first.iter().chain(&self.last).all(|mark| mark.is_in(file))
    }

    /// Whether `file` is the one that was read, under another name or as a copy.
    pub fn identifies(&self, file: &File, length: u64) -> bool {
        self.last.is_some() && self.holds_in(file, length)
    }

    /// The place after the last line read, in a file that was rewritten around it.
    pub fn find_in(&self, mut file: &File, length: u64) -> Option<Self> {
        let last = self.last.filter(|last| last.unique)?;
        file.rewind().ok()?;
        let (mut splitter, mut block, mut lines) = (Splitter::new(file.take(length)), Block::default(), 0);
        while splitter.fill(&mut block).ok()? {
            let mut after = block.lines().len();
            for line in block.lines().split_inclusive(|&byte| byte == b'\n') {
                (after, lines) = (after - line.len(), lines + 1);
                if last.is(line) {
                    let offset = splitter.consumed - after as u64;
                    let last = Some(Mark { at: offset - line.len() as u64, ..last });
                    return Some(Self { offset, lines, count: self.count, first: None, last });
                }
            }
        }
        None
    }

    /// The lines from here to `length`. The position moves on, and `count` rises, as they are read.
    pub fn lines_of<'a>(
        &'a mut self,
        mut file: &'a File,
        length: u64,
        count: Arc<AtomicU64>,
    ) -> io::Result<Advance<'a>> {
        file.seek(SeekFrom::Start(self.offset))?;
        let inner = file.take(length.saturating_sub(self.offset));
        Ok(Advance { splitter: Splitter::new(Counted { inner, count }), start: self.offset, position: self })
    }
}

pub struct Advance<'a> {
    splitter: Splitter<Counted<io::Take<&'a File>>>,
    start: u64,
    position: &'a mut Position,
}

impl Lines for Advance<'_> {
    fn fill(&mut self, block: &mut Block) -> io::Result<bool> {
        let more = self.splitter.fill(block)?;
        let (text, position) = (block.lines(), &mut *self.position);
        let line_at = |start: usize| {
            memchr::memchr(b'\n', &text[start..])
                .filter(|end| *end < LONGEST_MARK)
                .map(|end| &text[start..=start + end])
        };
        if position.offset == 0 {
            position.first = line_at(0).map(|line| Mark::new(0, line));
        }
        position.offset = self.start + self.splitter.consumed;
        let content = text.trim_ascii_end();
        let start = memchr::memrchr(b'\n', content).map_or(0, |end| end + 1);
        if let Some(line) = line_at(start).filter(|_| !content.is_empty()) {
            position.last = Some(Mark::new(position.offset - (text.len() - start) as u64, line));
        }
        Ok(more)
    }

    fn unfinished(&self) -> &[u8] {
        self.splitter.unfinished()
    }
}
