//! Having a stopped thread call a function, and go on by itself as if it had not.
//!
//! Its state is laid on its stack as the kernel lays it for a signal handler, and the function
//! returns into the `rt_sigreturn` system call, which restores all of it.

mod arm;
mod processor;
mod x86;

use self::processor::Processor;
pub use self::processor::{Call, Place, registers_of};

pub const PROCESSOR: &dyn Processor = if cfg!(target_arch = "aarch64") { &arm::Arm } else { &x86::X86 };
