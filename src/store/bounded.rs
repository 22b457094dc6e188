//! A queue that never outgrows its capacity.

/// Appends to a queue that never allocates room for more than `capacity` items.
/// Says whether the oldest item had to go.
pub fn push_bounded<T>(queue: &mut std::collections::VecDeque<T>, item: T, capacity: usize) -> bool {
    let full = queue.len() >= capacity.max(1);
    if full {
        queue.pop_front();
    } else if queue.len() == queue.capacity() {
        // Each move leaves a hole in the heap. Only where series are few is a queue large enough to skip some.
        let is_large = capacity >= 1 << 15 && (64..4096).contains(&queue.len());
        let more = if is_large { 4096 } else { (queue.len() / 2).max(4) };
        queue.reserve_exact(more.min(capacity.max(1) - queue.len()));
    }
    queue.push_back(item);
    full
}
