//! Asks an Intel driver for its memory regions, and reads the reply.

use crate::collect::kernel;
use crate::model::Bytes;

const REGION_SIZE: usize = 88;
const DEVICE_CLASS: u16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    I915,
    Xe,
}

/// The memory on the card itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Local {
    /// It has none, and uses RAM.
    None,
    /// Without `CAP_PERFMON` the driver says that nothing is used, which counts as unknown.
    Some { used: Option<Bytes>, total: Bytes },
}

/// `None` if the reply is cut short.
pub fn local_memory(reply: &[u8], driver: Driver) -> Option<Local> {
    let count = u32::from_ne_bytes(*reply.first_chunk()?) as usize;
    let start = if driver == Driver::I915 { 16 } else { 8 };
    let regions =
        reply.get(start..)?.as_chunks::<REGION_SIZE>().0.get(..count).filter(|all| !all.is_empty())?;
    let local = || regions.iter().filter(|region| u16::from_ne_bytes([region[0], region[1]]) == DEVICE_CLASS);
    let sum = |word: usize| {
        kernel::sum(local().map(|region| Bytes(u64::from_ne_bytes(region.as_chunks().0[word]))))
    };
    let Some((total, second)) = sum(1).zip(sum(2)) else { return Some(Local::None) };
    // The second figure is what is free under i915, and what is used under xe.
    let used = if driver == Driver::I915 { total.saturating_sub(second) } else { second };
    Some(Local::Some { used: Some(used).filter(|used| (1..=total.0).contains(&used.0)), total })
}

/// The driver's list of regions. It is asked for the size first, and then with a zeroed buffer.
#[cfg(target_os = "linux")]
pub fn regions(node: &std::fs::File, driver: Driver) -> Option<Vec<u8>> {
    let size = call(node, driver, &mut []).filter(|&size| size <= 1 << 16)?;
    let mut reply = vec![0; size];
    call(node, driver, &mut reply).map(|_| reply)
}

#[cfg(not(target_os = "linux"))]
pub fn regions(_: &std::fs::File, _: Driver) -> Option<Vec<u8>> {
    None
}

/// Gives the size of the whole reply.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the drivers give their totals only through an ioctl")]
fn call(node: &std::fs::File, driver: Driver, reply: &mut [u8]) -> Option<usize> {
    use rustix::ioctl::{Updater, ioctl};

    /// `drm_i915_query`: the number of items, flags, and their address.
    #[repr(C)]
    struct I915Query(u32, u32, u64);
    /// `drm_i915_query_item`: what is asked, the length, flags, and the buffer.
    #[repr(C)]
    struct I915Item(u64, i32, u32, u64);
    /// `drm_xe_device_query`: extensions, what is asked, the size, the buffer, and padding.
    #[repr(C)]
    struct XeQuery(u64, u32, u32, u64, [u64; 2]);

    let buffer = if reply.is_empty() { 0 } else { reply.as_mut_ptr().expose_provenance() as u64 };
    if driver == Driver::I915 {
        let mut item = I915Item(4, reply.len() as i32, 0, buffer);
        let mut query = I915Query(1, 0, (&raw mut item).expose_provenance() as u64);
        // SAFETY: the opcode takes this layout, and the item and its buffer outlive the call.
        unsafe { ioctl(node, Updater::<0xC010_6479, _>::new(&mut query)) }.ok()?;
        usize::try_from(item.1).ok()
    } else {
        let mut query = XeQuery(0, 1, reply.len() as u32, buffer, [0; 2]);
        // SAFETY: as above.
        unsafe { ioctl(node, Updater::<0xC028_6440, _>::new(&mut query)) }.ok()?;
        Some(query.2 as usize)
    }
}
