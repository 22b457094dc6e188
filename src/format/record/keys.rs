//! The keys that a record may have for each value, in any schema.

/// The keys that each counter may have, the v4 key first, in the order of `Reading::counters`.
pub const COUNTER_KEYS: [&[&str]; 7] = [
    &["allocator_allocated_bytes", "memory_allocated", "memory_mb"],
    &["allocator_reserved_bytes", "memory_reserved"],
    &["allocator_active_bytes", "active_memory"],
    &["allocator_inactive_bytes", "inactive_memory"],
    &["device_used_bytes", "device_used"],
    &["device_free_bytes", "device_free"],
    &["device_total_bytes", "total_memory", "device_total", "total_bytes"],
];
pub const CHANGE_KEYS: &[&str] = &["allocator_change_bytes", "memory_change"];
pub const CONTEXT_KEYS: &[&str] = &["context", "message"];
pub const TIME_KEYS: &[&str] = &["timestamp_ns", "timestamp"];
pub const TYPE_KEYS: &[&str] = &["event_type", "type"];
/// An object in the metadata, and the key in it.
pub const MLX: &str = "mlx";
pub const MLX_LIMIT: &str = "memory_limit_bytes";
