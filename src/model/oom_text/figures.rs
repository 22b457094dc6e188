//! The sizes that an OOM's message gives.

use super::classify::without_frames;
use super::pattern::{parse, size, wording};
use super::xla::Buffer;
use crate::model::{Bytes, Holder};

/// The figures come early; XLA goes on to list every buffer.
const LONGEST: usize = 16 << 10;

/// What a message says. A figure that it leaves out is `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Figures {
    pub requested: Option<Bytes>,
    pub capacity: Option<Bytes>,
    /// The job's own memory fraction, as a size.
    pub allowed: Option<Bytes>,
    pub free: Option<Bytes>,
    /// In live tensors.
    pub allocated: Option<Bytes>,
    /// Free in private pools, where no other tensor can have it.
    pub in_private_pools: Option<Bytes>,
    /// Reserved but unallocated.
    pub cached: Option<Bytes>,
    /// What the process holds in all, and the part of that outside its allocator.
    pub own: Option<Bytes>,
    pub outside: Option<Bytes>,
    /// The other processes that it lists.
    pub others: Vec<Holder>,
    /// What a compiled program needs in all, and for values that live only while it runs.
    pub needed: Option<Bytes>,
    pub temporaries: Option<Bytes>,
    pub largest_buffer: Option<Buffer>,
    /// What a server was set to take when it started.
    pub wanted_at_start: Option<Bytes>,
    /// The on-chip memory that one kernel needs, and how much there is.
    pub kernel: Option<(Bytes, Bytes)>,
    /// The process's own index of the device.
    pub device: Option<i32>,
}

impl Figures {
    pub fn read(message: &str) -> Self {
        let text = without_frames(message);
        let text = &text[..text.floor_char_boundary(LONGEST)];
        let find = |pattern| size(pattern, text);
        let allocated = find(wording!(
            "X is allocated by pytorch|X already allocated|(?:mps|currently) allocated *: X|allocated so far: X"
        ));
        // PyTorch counts this among what it has allocated.
        let in_private_pools = find(wording!("with X allocated in private pools")).filter(|size| size.0 > 0);
        let cached = find(wording!("X is reserved by pytorch but unallocated"))
            .or_else(|| find(wording!("X reserved in total"))?.checked_sub(allocated?));
        let mut figures = Self {
            requested: find(wording!(
                "(?:tried|trying|attempting|unable|failed) to (?:allocate|reserve|mmap) (?:request for )?X\
                 |memory allocating X|(?:allocation of|of size|cuda (?:host |[cm])alloc(?: async)?) X\
                 |(?:requested *|invalid buffer size): X"
            ))
            .or_else(|| tensor_size(text)),
            capacity: find(wording!(
                r"total capaci?ty of X|X total capacity|(?:max allowed|device limit *): X|used \S+ of X hbm|allowed buffer size of X"
            )),
            allowed: find(wording!(r"X allowed|memory fraction\)\s*: X")),
            free: find(wording!(r"of which X is free|X free|free \(according to \w+\): X")),
            allocated: allocated.map(|all| all.saturating_sub(in_private_pools.unwrap_or(Bytes(0)))),
            in_private_pools,
            cached,
            needed: find(wording!(r"used X of \S+ hbm|total allocation: +X")),
            temporaries: find(wording!("hlo temp +X|preallocated temp allocation: +X")),
            largest_buffer: Buffer::largest(text),
            kernel: kernel_sizes(text),
            device: wording!(r"\b(?:gpu[ :]|on device (?:cuda:)?)(\d+)")
                .captures(text)
                .and_then(|found| found[1].parse().ok()),
            ..Self::default()
        };
        figures.read_processes(text, allocated.zip(cached).map(|(live, cached)| live.saturating_add(cached)));
        figures.read_metal(text);
        figures.read_start_up(text);
        figures
    }

    /// What all other processes hold, listed or not.
    pub fn held_by_others(&self) -> Option<Bytes> {
        Some(self.capacity?.saturating_sub(self.free?).saturating_sub(self.own?))
    }

    /// In a container PyTorch does not know its own pid, and lists itself among the others. It is
    /// then the smallest that could hold what the allocator has `reserved`.
    fn read_processes(&mut self, text: &str, reserved: Option<Bytes>) {
        let listed = wording!(r"process (\d+) has X memory in use").captures_iter(text).take(64);
        let holder = |found: regex_lite::Captures| {
            Some(Holder { name: None, pid: found[1].parse().ok(), rank: None, bytes: parse(&found[2])? })
        };
        self.others = listed.filter_map(holder).collect();
        self.others.sort_by_key(|other| std::cmp::Reverse(other.bytes));
        let whole = size(wording!("this process has X"), text).or_else(|| {
            let reserved = reserved?;
            let itself = self.others.iter().rposition(|other| other.bytes >= reserved)?;
            Some(self.others.remove(itself).bytes)
        });
        self.outside = whole.zip(reserved).and_then(|(whole, reserved)| whole.checked_sub(reserved));
        self.own = whole.or(reserved);
    }

    /// Metal's "other allocations" are the same process's, and count against the same limit.
    fn read_metal(&mut self, text: &str) {
        if let Some(other) = size(wording!("other allocations: X"), text) {
            self.outside = Some(other);
            self.own = self.allocated.map(|live| live.saturating_add(other));
            self.free = self.capacity.zip(self.own).map(|(allowed, own)| allowed.saturating_sub(own));
        }
    }

    /// vLLM checks its share of the card before it allocates anything.
    fn read_start_up(&mut self, text: &str) {
        let check = wording!(r"\(([\d.]+)/X\) on startup is less than desired [^(]*\([\d.]+, X\)");
        if let Some(found) = check.captures(text) {
            self.free = parse(&format!("{} GiB", &found[1]));
            (self.capacity, self.wanted_at_start) = (parse(&found[2]), parse(&found[3]));
        }
    }

    /// The figures besides the request, as lines of evidence.
    pub fn describe(&self) -> impl Iterator<Item = String> {
        // A context alone is not worth a mention.
        let is_much = |bytes: &Bytes| self.capacity.is_some_and(|all| bytes.0 >= all.0 / 20);
        let parts = [
            (self.needed, "needed"),
            (self.temporaries, "for temporaries"),
            (self.wanted_at_start, "wanted"),
            (self.free, "free"),
            (self.allocated, "in live tensors"),
            (self.in_private_pools, "in private pools"),
            (self.cached, "cached"),
            (self.outside.filter(is_much), "outside the allocator"),
            (self.held_by_others().filter(is_much), "in other processes"),
            (self.allowed, "allowed"),
            (self.capacity, "in all"),
        ];
        let known: Vec<_> =
            parts.iter().filter_map(|(size, what)| Some(format!("{} {what}", (*size)?))).collect();
        let sizes = (!known.is_empty()).then(|| format!("At the failure: {}", known.join(", ")));
        let buffer = self.largest_buffer.as_ref().map(|buffer| {
            let padding = buffer.padding.map(|padding| format!(", of which {padding} is padding"));
            format!("Largest buffer: {buffer}, {}{}", buffer.size, padding.unwrap_or_default())
        });
        sizes.into_iter().chain(buffer)
    }
}

/// Triton words its limits on threads and registers alike, but those are counts.
fn kernel_sizes(text: &str) -> Option<(Bytes, Bytes)> {
    let found = wording!(
        r"used X of X [vs]mem|scoped allocation with size X and limit X|required: X,? +hardware limit: ?X"
    )
    .captures(text)
    .filter(|_| !wording!(r"out of resource: (?:threads|registers|tensor memory)").is_match(text))?;
    let mut sizes = found.iter().skip(1).flatten().map(|size| parse(size.as_str()));
    sizes.next()?.zip(sizes.next()?)
}

/// TensorFlow gives a shape and a type in place of a size.
fn tensor_size(text: &str) -> Option<Bytes> {
    let found = wording!(r"shape ?\[([\d, ]*)\] and type (\w+)").captures(text)?;
    let item: u64 = match &found[2] {
        "bool" => 1,
        "half" => 2,
        "float" => 4,
        "double" => 8,
        name => {
            name.trim_start_matches(char::is_alphabetic).split('_').next()?.parse::<u64>().ok()?.div_ceil(8)
        }
    };
    let mut dimensions = found[1].split(',').map(str::trim).filter(|length| !length.is_empty());
    dimensions.try_fold(item, |size, length| size.checked_mul(length.parse().ok()?)).map(Bytes)
}
