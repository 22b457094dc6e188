//! Finding Python in a process. This only reads.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;

use super::EntryError;
use super::image::Image;
use super::memory::{Mapping, Memory};

const ADD_PENDING_CALL: &str = "Py_AddPendingCall";
/// Where `_PyRuntime` says where its `_finalizing` is, from Python 3.13.
const OFFSET_OF_FINALIZING: u64 = 32;

pub struct Interpreter {
    pub(super) memory: Memory,
    /// The program itself, or `libpython`.
    pub(super) image: Image,
    pub(super) is_program: bool,
    pub(super) symbols: HashMap<String, Range<u64>>,
    /// Python 3.8 to 3.10 do not tell theirs, and count as 8.
    pub(super) minor: u8,
}

impl Interpreter {
    pub(super) fn find(pid: u32) -> Result<Self, EntryError> {
        if !cfg!(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))) {
            return Err(EntryError::OtherPlatform);
        }
        let memory = Memory::open(pid)?;
        let program = std::fs::read_link(format!("/proc/{pid}/exe")).map_err(|error| memory.error(error))?;
        let is_program = |mapping: &Mapping| mapping.path == program.to_string_lossy();
        let mut mappings = memory.mappings()?;
        mappings.retain(|it| it.is_first && (is_program(it) || it.file_name().starts_with("libpython")));
        mappings.sort_by_key(|mapping| !is_program(mapping));
        for mapping in &mappings {
            let Some(image) = Image::at(&memory, mapping) else { continue };
            let is_program = is_program(mapping);
            let symbols = image.python_symbols(open(pid, mapping, is_program)?);
            if symbols.contains_key(ADD_PENDING_CALL) {
                return Self { memory, image, is_program, symbols, minor: 8 }.with_version();
            }
        }
        Err(EntryError::NotPython)
    }

    fn with_version(mut self) -> Result<Self, EntryError> {
        // Python 3.8 brought the one name, and 3.11 the other.
        self.address("Py_RunMain").map_err(|_| EntryError::OldPython)?;
        if let Ok(version) = self.address("Py_Version") {
            self.minor = (self.memory.number(version, 4)? >> 16) as u8;
        }
        Ok(self)
    }

    pub(super) fn address(&self, name: &'static str) -> Result<u64, EntryError> {
        self.symbols.get(name).map(|range| range.start).ok_or(EntryError::Missing(name))
    }

    pub(super) fn add_pending_call(&self) -> Result<u64, EntryError> {
        self.address(ADD_PENDING_CALL)
    }

    pub(super) fn has_remote_interface(&self) -> bool {
        self.minor >= 14
    }

    /// What `Py_IsInitialized` would say. Before that and after it, a pending call can crash.
    pub(super) fn is_running(&self) -> Result<bool, EntryError> {
        let runtime = self.address("_PyRuntime")?;
        let offset = match self.minor {
            ..=10 => 12,
            11 | 12 => 16,
            _ => self.memory.number(runtime + OFFSET_OF_FINALIZING, 4)?.saturating_sub(8),
        };
        Ok(self.memory.number(runtime + offset, 4)? == 1)
    }
}

/// The very file that is mapped, which may be in a container, or deleted.
fn open(pid: u32, mapping: &Mapping, is_program: bool) -> Result<File, EntryError> {
    let Range { start, end } = mapping.addresses;
    if is_program {
        File::open(format!("/proc/{pid}/exe")).map_err(|error| EntryError::of(pid, error))
    } else if mapping.path.ends_with(" (deleted)") {
        File::open(format!("/proc/{pid}/map_files/{start:x}-{end:x}"))
            .map_err(|_| EntryError::LibraryReplaced)
    } else {
        // A process that shares our mounts, but not our root, has its paths given from ours.
        let file =
            File::open(format!("/proc/{pid}/root{}", mapping.path)).or_else(|_| File::open(&mapping.path));
        file.map_err(EntryError::System)
    }
}
