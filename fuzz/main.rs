//! libFuzzer's way into the target that `FUZZ_TARGET` names. `fuzz/run` builds and runs it.

#![no_main]

use std::sync::LazyLock;

use stormlog_tui::internals::fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    *TARGETS.iter().find(|target| target.0 == name).expect("FUZZ_TARGET names a target")
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| TARGET.1(data));
