//! One device's allocator as a snapshot shows it, and as it was at earlier points of the trace.
//!
//! Most traces begin in the middle of a run, so they are undone from the final state.

use foldhash::HashMap;

use crate::format::tools::pickle::objects::{Action, Objects, SiteId, TraceEntry, Value};
use crate::model::{Bytes, CallSite, MemorySnapshot};

const MOST_SITES: usize = 500;

/// Each live block's size and line, by its address.
type Blocks = HashMap<u64, (u64, SiteId)>;

#[derive(Default)]
pub struct DeviceState {
    pub summary: MemorySnapshot,
    blocks: Blocks,
}

impl DeviceState {
    pub fn add_segment(&mut self, segment: Value, objects: &Objects) {
        let summary = &mut self.summary;
        let (mut address, mut free) = (objects.get(segment, "address").number() as u64, Bytes(0));
        let total = Bytes(objects.get(segment, "total_size").size());
        for &block in objects.list(objects.get(segment, "blocks")) {
            let size = Bytes(objects.get(block, "size").size());
            match objects.text(objects.get(block, "state")) {
                Some("active_allocated") => {
                    // The oldest layout keeps the stack in a history.
                    let holder =
                        objects.list(objects.get(block, "history")).first().copied().unwrap_or(block);
                    self.blocks.insert(address, (size.0, objects.site_of(objects.get(holder, "frames"))));
                    summary.allocated_bytes = summary.allocated_bytes.saturating_add(size);
                }
                Some("inactive") => {
                    free = free.saturating_add(size);
                    summary.largest_free_bytes = summary.largest_free_bytes.max(size);
                }
                _ => {}
            }
            address = address.wrapping_add(size.0);
        }
        let waste = if free == total { &mut summary.releasable_bytes } else { &mut summary.split_bytes };
        *waste = waste.saturating_add(free);
        summary.reserved_bytes = summary.reserved_bytes.saturating_add(total);
        summary.segments += 1;
    }

    /// What was allocated after each entry, and before the first.
    pub fn levels(&self, trace: &Trace) -> Vec<u64> {
        let (mut blocks, mut level) = (self.blocks.clone(), self.summary.allocated_bytes.0);
        let mut levels = vec![level; trace.places.len() + 1];
        for at in (0..trace.places.len()).rev() {
            level = level.saturating_add_signed(trace.undo(at, &mut blocks));
            levels[at] = level;
        }
        levels
    }

    /// What was alive after the first `count` entries, by line.
    pub fn sites_after(&self, count: usize, trace: &Trace, objects: &Objects) -> Vec<CallSite> {
        let mut blocks = self.blocks.clone();
        (count..trace.places.len()).rev().for_each(|at| _ = trace.undo(at, &mut blocks));
        let mut held: HashMap<SiteId, u64> = HashMap::default();
        let mut add = |(size, site): (u64, SiteId)| {
            _ = held.entry(site).and_modify(|sum| *sum = sum.saturating_add(size)).or_insert(size);
        };
        // A block that has been freed since gets its line from its allocation.
        blocks
            .extract_if(|_, (_, site)| *site > 0 || count == trace.places.len())
            .for_each(|(_, block)| add(block));
        for entry in
            (0..count).rev().map(|at| trace.entry(at)).filter(|entry| entry.action == Action::Allocate)
        {
            if blocks.is_empty() {
                break;
            }
            blocks.remove(&entry.address).into_iter().for_each(|(size, _)| add((size, entry.site)));
        }
        let sites = held.into_iter().filter_map(|(id, bytes)| {
            let site = objects.sites[id as usize].clone()?;
            Some(CallSite {
                file: site.file,
                line: site.line,
                function: site.function,
                bytes: Bytes(bytes),
                growth: None,
            })
        });
        let mut sites: Vec<_> = sites.collect();
        sites.sort_by(|a, b| b.bytes.cmp(&a.bytes).then_with(|| (&a.file, a.line).cmp(&(&b.file, b.line))));
        sites.truncate(MOST_SITES);
        sites
    }
}

pub struct Trace<'a> {
    pub places: &'a [u32],
    entries: &'a [TraceEntry],
    /// `skip_actions` can leave out either of the two entries of a free.
    free: Action,
}

impl<'a> Trace<'a> {
    pub fn new(places: &'a [u32], entries: &'a [TraceEntry]) -> Self {
        let has_requests =
            places.iter().any(|place| entries[*place as usize].action == Action::FreeRequested);
        Self {
            places,
            entries,
            free: if has_requests { Action::FreeRequested } else { Action::FreeCompleted },
        }
    }

    pub fn entry(&self, at: usize) -> &'a TraceEntry {
        &self.entries[self.places[at] as usize]
    }

    pub fn all(&self) -> impl Iterator<Item = &'a TraceEntry> + Clone {
        self.places.iter().map(|place| &self.entries[*place as usize])
    }

    /// Gives the change in what is allocated.
    fn undo(&self, at: usize, blocks: &mut Blocks) -> i64 {
        let entry = self.entry(at);
        let replaced = match entry.action {
            Action::Allocate => return blocks.remove(&entry.address).map_or(0, |(size, _)| -(size as i64)),
            action if action == self.free => blocks.insert(entry.address, (entry.size, 0)),
            _ => return 0,
        };
        entry.size as i64 - replaced.map_or(0, |(size, _)| size as i64)
    }
}
