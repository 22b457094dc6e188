//! Tells an APU from a discrete card by the files that `amdgpu` makes for each.
//!
//! Sizes cannot tell: the firmware sets aside up to 96 GiB of RAM as an APU's "VRAM", and a card's
//! GTT, the RAM that it may map, is often larger than its VRAM.

use std::path::Path;

use crate::collect::drm::DrmCard;
use crate::collect::kernel;
use crate::model::Bytes;

/// Only an APU has the northbridge's voltage, or, like the MI300A, no VRAM at all.
fn is_apu(card: &DrmCard) -> bool {
    card.has_sensor("in1_label") || card.has_sensor("in1_input") || !card.file("mem_info_vram_total").exists()
}

/// Only a card has a board, or a clock for its own memory. A virtual function may show neither sign.
pub fn is_discrete(card: &DrmCard) -> bool {
    !is_apu(card) && (card.file("board_info").exists() || card.has_sensor("freq2_input"))
}

/// Whether it is an APU on which ROCm allocates from RAM rather than from the VRAM set aside.
/// That depends on the kernel's version, so the size of the memory at its KFD `node` decides.
pub fn computes_in_ram(card: &DrmCard, node: Option<&Path>) -> bool {
    let [vram, gtt] = ["vram", "gtt"].map(|name| kernel::size(card.file(&format!("mem_info_{name}_total"))));
    let offered = || {
        let bank = kernel::text(node?.join("mem_banks/0/properties"))?;
        kernel::field(&bank, "size_in_bytes")?.parse().ok().map(Bytes)
    };
    is_apu(card) && offered().map_or(vram < gtt, |offered| Some(offered) != vram)
}
