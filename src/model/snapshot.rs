//! What a PyTorch memory snapshot says of one device.

use serde::{Deserialize, Serialize};

use super::{Bytes, CallSite};

/// The state when the snapshot was taken, and the peak of its trace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemorySnapshot {
    pub reserved_bytes: Bytes,
    pub allocated_bytes: Bytes,
    /// `None` if the trace has no allocation.
    pub peak_allocated: Option<Bytes>,
    pub segments: u64,
    /// Free bytes in segments that also hold a tensor, and in those that hold none.
    pub split_bytes: Bytes,
    pub releasable_bytes: Bytes,
    pub largest_free_bytes: Bytes,
    /// By the innermost frame of the user's code, the largest first.
    pub sites: Vec<CallSite>,
    pub sites_at_peak: Vec<CallSite>,
}

/// That of a device with no segment.
impl Default for MemorySnapshot {
    fn default() -> Self {
        Self {
            reserved_bytes: Bytes(0),
            allocated_bytes: Bytes(0),
            peak_allocated: None,
            segments: 0,
            split_bytes: Bytes(0),
            releasable_bytes: Bytes(0),
            largest_free_bytes: Bytes(0),
            sites: Vec::new(),
            sites_at_peak: Vec::new(),
        }
    }
}
