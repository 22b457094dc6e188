//! A program or library as a process has loaded it.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;

use object::elf::{EM_AARCH64, EM_X86_64, FileHeader64, PT_LOAD};
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian, Object, ObjectSymbol, ReadCache};

use super::memory::{Mapping, Memory};

pub struct Image {
    /// What is added to the addresses in its file.
    shift: u64,
    segments: Vec<Range<u64>>,
}

impl Image {
    /// `first` is its first mapping. `None` if that is no code for this processor.
    pub fn at(memory: &Memory, first: &Mapping) -> Option<Self> {
        let start = memory.read(first.addresses.start, 4096).ok()?;
        let header = FileHeader64::<LittleEndian>::parse(&*start).ok()?;
        let machine = if cfg!(target_arch = "aarch64") { EM_AARCH64 } else { EM_X86_64 };
        let headers = header.program_headers(LittleEndian, &*start).ok()?;
        let loaded: Vec<_> = headers.iter().filter(|it| it.p_type(LittleEndian) == PT_LOAD).collect();
        let shift =
            first.addresses.start.checked_sub(loaded.first()?.p_vaddr(LittleEndian) / page() * page())?;
        let segments = loaded.iter().map(|segment| {
            let start = shift.checked_add(segment.p_vaddr(LittleEndian))?;
            Some(start..start.checked_add(segment.p_memsz(LittleEndian))?)
        });
        let segments = segments.collect::<Option<_>>()?;
        (header.e_machine(LittleEndian) == machine).then_some(Self { shift, segments })
    }

    pub fn contains(&self, address: u64) -> bool {
        self.segments.iter().any(|segment| segment.contains(&address))
    }

    /// The rest of each segment's last page, which nothing uses. The last segment, which can be
    /// written without forcing, comes first, unless the heap may follow it.
    pub fn padding(&self, is_program: bool) -> impl Iterator<Item = Range<u64>> {
        let ends = self.segments.iter().rev().skip(is_program.into()).map(|segment| segment.end);
        ends.map(|end| end..end.next_multiple_of(page())).filter(|padding| {
            !self.segments.iter().any(|other| other.start < padding.end && padding.start < other.end)
        })
    }

    /// Where its file's exported names of Python are in the process.
    pub fn python_symbols(&self, file: File) -> HashMap<String, Range<u64>> {
        let file = ReadCache::new(file);
        let Ok(elf) = ElfFile64::<LittleEndian, _>::parse(&file) else { return HashMap::new() };
        let defined = elf.dynamic_symbols().filter(ObjectSymbol::is_definition);
        let symbols = defined.filter_map(|symbol| {
            let name = symbol.name().ok().filter(|name| name.trim_start_matches('_').starts_with("Py"))?;
            let start = self.shift.checked_add(symbol.address())?;
            Some((name.to_owned(), start..start.checked_add(symbol.size())?))
        });
        symbols.collect()
    }
}

fn page() -> u64 {
    rustix::param::page_size() as u64
}
