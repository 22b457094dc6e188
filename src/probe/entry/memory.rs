//! Another process's memory. The kernel opens it only for those who may debug the process.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::EntryError;

/// It stays with the program that ran when it was opened, whatever becomes of the pid.
pub struct Memory {
    pub pid: u32,
    file: File,
}

pub struct Mapping {
    pub addresses: Range<u64>,
    pub is_code: bool,
    /// Whether it maps a file from that file's first byte.
    pub is_first: bool,
    pub path: String,
}

impl Memory {
    #[expect(clippy::disallowed_methods, reason = "it is no file on a disk")]
    pub fn open(pid: u32) -> Result<Self, EntryError> {
        let file = File::options().read(true).write(true).open(format!("/proc/{pid}/mem"));
        Ok(Self { pid, file: file.map_err(|error| EntryError::of(pid, error))? })
    }

    pub fn try_clone(&self) -> Result<Self, EntryError> {
        Ok(Self { pid: self.pid, file: self.file.try_clone().map_err(EntryError::System)? })
    }

    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>, EntryError> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, address).map_err(|error| self.error(error))?;
        Ok(bytes)
    }

    /// An unsigned number of `length` bytes.
    pub fn number(&self, address: u64, length: usize) -> Result<u64, EntryError> {
        Ok(self.read(address, length)?.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), EntryError> {
        self.file.write_all_at(bytes, address).map_err(|error| self.error(error))
    }

    pub fn mappings(&self) -> Result<Vec<Mapping>, EntryError> {
        let text = std::fs::read(format!("/proc/{}/maps", self.pid)).map_err(|error| self.error(error))?;
        Ok(String::from_utf8_lossy(&text).lines().filter_map(Mapping::parse).collect())
    }

    pub fn error(&self, error: io::Error) -> EntryError {
        EntryError::of(self.pid, error)
    }
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<_> = line.splitn(6, ' ').collect();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = fields.first()?.split_once('-')?;
        Some(Self {
            addresses: hex(start)?..hex(end)?,
            is_code: fields.get(1)?.contains('x'),
            is_first: hex(fields.get(2)?)? == 0,
            path: fields.get(5).unwrap_or(&"").trim_start().to_owned(),
        })
    }

    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Of glibc before 2.34 and after it, and of musl.
    pub fn is_c_library(&self) -> bool {
        ["libc.", "libc-", "libpthread", "ld-"].iter().any(|start| self.file_name().starts_with(start))
    }
}
