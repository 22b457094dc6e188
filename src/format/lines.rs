//! Cuts a stream into blocks of whole lines, which can be decoded apart from each other.

use std::io::{self, Read};

use super::limits;

/// Large enough that handing it over costs nothing, and small enough to stay in a core's cache.
pub const BLOCK: usize = 384 << 10;
/// A buffer starts this small, since most reads of a followed file bring a line or two.
const FIRST_BLOCK: usize = 16 << 10;

/// A buffer that is used again and again, and is not cleared in between.
#[derive(Default)]
pub struct Block {
    pub(super) buffer: Vec<u8>,
    pub(super) length: usize,
}

impl Block {
    pub fn lines(&self) -> &[u8] {
        &self.buffer[..self.length]
    }
}

/// Something that yields lines of JSON.
pub trait Lines: Send {
    /// Replaces the block's lines with the next ones, and says whether more may follow. The block
    /// holds what came before an error, too.
    fn fill(&mut self, block: &mut Block) -> io::Result<bool>;

    /// What follows the last line end, once the input has ended.
    fn unfinished(&self) -> &[u8] {
        &[]
    }
}

/// The lines of JSONL.
pub struct Splitter<R> {
    reader: R,
    unfinished: Vec<u8>,
    /// The bytes of the unfinished line that were past the limit.
    dropped: u64,
    /// How many bytes the blocks so far stand for.
    pub consumed: u64,
}

impl<R> Splitter<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, unfinished: Vec::new(), dropped: 0, consumed: 0 }
    }
}

impl<R: Read + Send> Lines for Splitter<R> {
    fn fill(&mut self, block: &mut Block) -> io::Result<bool> {
        let (buffer, mut filled) = (&mut block.buffer, self.unfinished.len());
        block.length = 0;
        let wanted = filled + (2 * self.consumed as usize).clamp(FIRST_BLOCK, BLOCK);
        if buffer.len() < wanted {
            buffer.resize(wanted + FIRST_BLOCK, 0);
        }
        buffer[..filled].copy_from_slice(&self.unfinished);
        self.unfinished.clear();
        loop {
            if buffer.len() < filled + FIRST_BLOCK {
                buffer.resize(filled + BLOCK, 0);
            }
            let room = buffer.len().min(filled + BLOCK);
            let count = match self.reader.read(&mut buffer[filled..room]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Ok(count @ 1..) => count,
                end => {
                    self.unfinished.extend_from_slice(&buffer[..filled]);
                    return end.map(|_| false);
                }
            };
            if let Some(end) = memchr::memrchr(b'\n', &buffer[filled..filled + count]) {
                block.length = filled + end + 1;
                self.unfinished.extend_from_slice(&buffer[block.length..filled + count]);
                self.consumed += block.length as u64 + std::mem::take(&mut self.dropped);
                return Ok(true);
            }
            // Enough of a long line is kept for the decoder to refuse it.
            let kept = (filled + count).min(limits::LINE + 1);
            self.dropped += (filled + count - kept) as u64;
            filled = kept;
            if self.dropped > limits::ENDLESS_LINE {
                return Err(limits::refusal(format!("a line is far {}", limits::long_line())));
            }
        }
    }

    fn unfinished(&self) -> &[u8] {
        &self.unfinished
    }
}
