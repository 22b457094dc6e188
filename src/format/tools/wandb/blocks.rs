//! The blocks of a W&B run file, which are those of a LevelDB log, joined into records.

use crate::format::limits;

const BLOCK: u64 = 32_768;
const HEADER: usize = 7;

#[derive(Default)]
pub struct Blocks {
    /// From the start of the file.
    offset: u64,
    /// The record so far, unless a part of it was lost.
    record: Option<Vec<u8>>,
    /// Damage costs the rest of its block.
    is_lost: bool,
    pub damaged: u64,
}

impl Blocks {
    pub fn is_within_a_record(&self) -> bool {
        self.record.is_some()
    }

    /// Gives each whole record to `take`, and the number of bytes used.
    pub fn feed(&mut self, bytes: &[u8], mut take: impl FnMut(&[u8])) -> usize {
        let mut rest = bytes;
        while !rest.is_empty() {
            let left = (BLOCK - self.offset % BLOCK) as usize;
            let used = if self.is_lost || left < HEADER {
                self.is_lost &= rest.len() < left;
                left.min(rest.len())
            } else {
                let Some((&[a, b, c, d, low, high, kind], after)) = rest.split_first_chunk::<HEADER>() else {
                    break;
                };
                let length = if self.offset == 0 { 0 } else { usize::from(u16::from_le_bytes([low, high])) };
                let Some(data) = after.get(..length.min(left - HEADER)) else { break };
                if self.offset > 0 {
                    self.chunk(kind, data, u32::from_le_bytes([a, b, c, d]), &mut take);
                }
                if self.is_lost { 0 } else { HEADER + data.len() }
            };
            (rest, self.offset) = (&rest[used..], self.offset + used as u64);
        }
        bytes.len() - rest.len()
    }

    fn chunk(&mut self, kind: u8, data: &[u8], checksum: u32, take: &mut impl FnMut(&[u8])) {
        let mut sum = flate2::Crc::new();
        sum.update(&[kind]);
        sum.update(data);
        if sum.sum() != checksum {
            // A writer fills the last block with zeros.
            self.damaged += u64::from(kind != 0 || checksum != 0);
            (self.is_lost, self.record) = (true, None);
            return;
        }
        // 1 is a whole record; 2, 3 and 4 are its first, middle and last parts.
        let mut record = if kind <= 2 { Some(Vec::new()) } else { self.record.take() };
        record.take_if(|record| record.len() + data.len() > limits::LINE);
        if let Some(record) = &mut record {
            record.extend_from_slice(data);
        }
        record.take_if(|_| kind == 1 || kind == 4).inspect(|record| take(record));
        self.record = record;
    }
}
