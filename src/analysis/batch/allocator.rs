//! PyTorch's caching allocator with its default settings, as far as it decides what fits.

use std::collections::{BTreeMap, BTreeSet};

const MIB: u64 = 1 << 20;
/// Requests up to this size have a pool of their own.
const SMALL: u64 = MIB;

/// Blocks serve only their own stream, and small ones only small requests.
type Pool = (u32, bool);

#[derive(Clone, Copy)]
struct Block {
    size: u64,
    pool: Pool,
    is_free: bool,
    segment: u64,
    segment_size: u64,
}

pub struct CachingAllocator {
    /// What the driver can still give.
    room: u64,
    next_address: u64,
    blocks: BTreeMap<u64, Block>,
    /// By pool, size and address, so that the first fit is the best.
    free: BTreeSet<(Pool, u64, u64)>,
}

pub fn rounded(size: u64) -> u64 {
    size.max(1).next_multiple_of(512)
}

impl CachingAllocator {
    pub fn new(room: u64) -> Self {
        Self { room, next_address: 0, blocks: BTreeMap::new(), free: BTreeSet::new() }
    }

    /// The block's address, or `None` where PyTorch would raise an OOM.
    pub fn allocate(&mut self, size: u64, stream: u32) -> Option<u64> {
        let size = rounded(size);
        let pool = (stream, size <= SMALL);
        let cached = self.free.range((pool, size, 0)..).next().filter(|(other, ..)| *other == pool);
        let address = match cached {
            Some(&(_, _, address)) => address,
            None => self.add_segment(size, pool)?,
        };
        let block = self.take(address)?;
        let rest = block.size - size;
        let is_split = if pool.1 { rest >= 512 } else { rest > SMALL };
        if is_split {
            self.put(address + size, Block { size: rest, ..block });
        }
        self.put(address, Block { size: if is_split { size } else { block.size }, is_free: false, ..block });
        Some(address)
    }

    pub fn release(&mut self, mut address: u64) {
        let Some(mut block) = self.take(address) else { return };
        let segment = block.segment;
        let joins = |other: &Block| other.is_free && other.segment == segment;
        if self.blocks.get(&(address + block.size)).is_some_and(joins) {
            block.size += self.take(address + block.size).map_or(0, |next| next.size);
        }
        if let Some((&before, _)) = self.blocks.range(..address).next_back().filter(|(_, other)| joins(other))
        {
            block.size += self.take(before).map_or(0, |previous| previous.size);
            address = before;
        }
        self.put(address, Block { is_free: true, ..block });
    }

    fn add_segment(&mut self, request: u64, pool: Pool) -> Option<u64> {
        let size = match request {
            ..=SMALL => 2 * MIB,
            _ if request < 10 * MIB => 20 * MIB,
            _ => request.next_multiple_of(2 * MIB),
        };
        if size > self.room {
            self.empty_cache();
        }
        self.room = self.room.checked_sub(size)?;
        let segment = self.next_address;
        self.next_address += size;
        self.put(segment, Block { size, pool, is_free: true, segment, segment_size: size });
        Some(segment)
    }

    /// Only a segment that is wholly free can go back to the driver.
    fn empty_cache(&mut self) {
        let whole = self.free.iter().filter(|(_, size, address)| self.blocks[address].segment_size == *size);
        for address in whole.map(|(_, _, address)| *address).collect::<Vec<_>>() {
            self.room += self.take(address).map_or(0, |block| block.size);
        }
    }

    fn take(&mut self, address: u64) -> Option<Block> {
        let block = self.blocks.remove(&address)?;
        self.free.remove(&(block.pool, block.size, address));
        Some(block)
    }

    fn put(&mut self, address: u64, block: Block) {
        self.blocks.insert(address, block);
        if block.is_free {
            self.free.insert((block.pool, block.size, address));
        }
    }
}

#[test]
fn a_small_tensor_in_a_large_segment_keeps_all_of_it() {
    let mut allocator = CachingAllocator::new(100 * MIB);
    let large = allocator.allocate(60 * MIB, 0).unwrap();
    allocator.release(large);
    let small = allocator.allocate(2 * MIB, 0).unwrap();
    assert_eq!((small, allocator.allocate(70 * MIB, 0)), (large, None));
    allocator.release(small);
    assert!(allocator.allocate(70 * MIB, 0).is_some());
}
