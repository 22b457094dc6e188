//! Another tool's file that may grow. Its parser stays, and is given only what is new.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use crate::format::decode::Batch;
use crate::format::input::Counted;
use crate::format::tools::ToolFile;

/// So many bytes at each end of what was read tell whether it is still the same file.
const MARK: u64 = 512;

pub struct Parsed {
    file: ToolFile,
    offset: u64,
    marks: Option<[Vec<u8>; 2]>,
}

impl Parsed {
    pub fn new(file: ToolFile) -> Self {
        Self { file, offset: 0, marks: None }
    }

    fn marks_in(&self, file: &File) -> Option<[Vec<u8>; 2]> {
        let length = self.offset.min(MARK);
        let at = |offset| {
            let mut bytes = vec![0; length as usize];
            file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
        };
        Some([at(0)?, at(self.offset - length)?])
    }

    /// Whether `file` still holds what was read.
    pub fn holds_in(&self, file: &File) -> bool {
        self.marks.is_some() && self.marks_in(file) == self.marks
    }

    /// Reads on to `length`. Gives what the user should know about the file.
    pub fn read(
        &mut self,
        mut file: &File,
        (length, has_ended): (u64, bool),
        done: &Arc<AtomicU64>,
        take: &mut dyn FnMut(Batch) -> bool,
    ) -> io::Result<Option<String>> {
        file.seek(SeekFrom::Start(self.offset))?;
        let mut input =
            Counted { inner: file.take(length.saturating_sub(self.offset)), count: Arc::clone(done) };
        self.marks = None;
        self.file.read(&mut input, &mut || false, take)?;
        self.offset = file.stream_position()?;
        self.marks = self.marks_in(file);
        self.file.settle(has_ended, take)
    }
}
