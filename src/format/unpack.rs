//! From bytes as they were saved to UTF-8: gzip, zstd, UTF-16 and byte-order marks.

use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::limits;

pub type Stream<'a> = Box<dyn Read + Send + 'a>;

#[derive(Clone, Copy, PartialEq)]
enum Wrapping {
    Gzip,
    Zstd,
    Utf16(&'static Encoding),
    /// Something that cannot be read, and what it is.
    Foreign(&'static str),
}

fn wrapping(head: &[u8]) -> Option<Wrapping> {
    Some(match head {
        [0x1f, 0x8b, ..] => Wrapping::Gzip,
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Wrapping::Zstd,
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Wrapping::Foreign("UTF-32 text; save it as UTF-8"),
        [0xff, 0xfe, ..] | [1..0x80, 0, 1..0x80, 0, ..] => Wrapping::Utf16(UTF_16LE),
        [0xfe, 0xff, ..] | [0, 1..0x80, 0, 1..0x80, ..] => Wrapping::Utf16(UTF_16BE),
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            Wrapping::Foreign("a zip archive or a workbook; unpack it, or save the sheet as CSV")
        }
        [0xfd, b'7', b'z', b'X', ..] => {
            Wrapping::Foreign("compressed with xz; pipe it through xzcat and give -")
        }
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => {
            Wrapping::Foreign("compressed with bzip2; pipe it through bzcat and give -")
        }
        _ => return None,
    })
}

/// Whether a file that starts so is UTF-8 as it stands.
pub fn is_plain(head: &[u8]) -> bool {
    wrapping(head).is_none()
}

/// Text without its byte-order mark, and in UTF-8 if that mark is of UTF-16.
pub fn to_utf8<R: Read>(text: R) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(text)
}

/// The stream's text.
pub fn unpack(mut stream: Stream<'_>) -> io::Result<Stream<'_>> {
    let packed = Arc::new(AtomicU64::new(0));
    // Compression twice over, an encoding, and then the text.
    for layer in 0..4 {
        let mut head = Vec::new();
        stream.by_ref().take(4).read_to_end(&mut head)?;
        let Some(wrapping) = wrapping(&head) else {
            return Ok(Box::new(to_utf8(Cursor::new(head).chain(stream))));
        };
        let mut inner: Stream<'_> = Box::new(Cursor::new(head).chain(stream));
        if layer == 0 {
            inner = Box::new(Counted { inner, count: Arc::clone(&packed) });
        }
        let bounded = |inner| Box::new(Bounded { inner, packed: Arc::clone(&packed), unpacked: 0 });
        stream = match wrapping {
            Wrapping::Gzip => bounded(Box::new(flate2::read::MultiGzDecoder::new(inner)) as Stream<'_>),
            Wrapping::Zstd => bounded(Box::new(zstd::Decoder::new(inner)?)),
            Wrapping::Utf16(order) => {
                Box::new(DecodeReaderBytesBuilder::new().encoding(Some(order)).build(inner))
            }
            Wrapping::Foreign(what) => return Err(limits::refusal(format!("it is {what}"))),
        };
    }
    Err(limits::refusal("it is compressed more than the limit of 3 times over; unpack it first"))
}

/// Adds what is read to a count that another thread can see.
pub struct Counted<R> {
    pub inner: R,
    pub count: Arc<AtomicU64>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.count.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

struct Bounded<'a> {
    inner: Stream<'a>,
    packed: Arc<AtomicU64>,
    unpacked: u64,
}

impl Read for Bounded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::Interrupted | io::ErrorKind::InvalidData => error,
            io::ErrorKind::UnexpectedEof => io::Error::new(error.kind(), "the compressed data is cut short"),
            _ => limits::refusal(format!("it cannot be decompressed: {error}")),
        })?;
        self.unpacked += count as u64;
        if self.unpacked > limits::FREE_EXPANSION.max(limits::EXPANSION * self.packed.load(Ordering::Relaxed))
        {
            return Err(limits::refusal(format!(
                "decompression makes it larger than the limit of {} times its size; if it is sound, unpack it first",
                limits::EXPANSION
            )));
        }
        Ok(count)
    }
}
