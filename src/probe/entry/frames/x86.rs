//! The signal frame of x86-64.

use std::io;

use super::processor::{Call, Change, EINTR, KEEP_SIGNAL_STACK, Place, Processor, bytes_of};
use crate::probe::entry::memory::Memory;
use crate::probe::entry::moment::{Repeating, SystemCall};
use crate::probe::entry::ptrace::StoppedThread;

// Places in `user_regs_struct`.
const R10: usize = 7;
const R9: usize = 8;
const R8: usize = 9;
const RAX: usize = 10;
const RDX: usize = 12;
const RSI: usize = 13;
const RDI: usize = 14;
const CALL_NUMBER: usize = 15;
const RIP: usize = 16;
const CS: usize = 17;
const FLAGS: usize = 18;
const RSP: usize = 19;
const SS: usize = 20;
/// The same places, in the order of `sigcontext`.
const IN_FRAME: [usize; 18] = [R8, R9, R10, 6, 3, 2, 1, 0, RDI, RSI, 4, 5, RDX, RAX, 11, RSP, RIP, FLAGS];

const VECTOR_REGISTERS: usize = 0x202;
const SSE_REGISTERS: usize = 2;
const RED_ZONE: u64 = 128;
const DIRECTION_FLAG: u64 = 1 << 10;
const RESTART_SYSCALL: u64 = 219;
/// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: u64 = 7;

pub struct X86;

impl Processor for X86 {
    fn signal_return(&self) -> &'static [&'static [u8]] {
        &[b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"]
    }

    fn saves_all_registers(&self) -> bool {
        true
    }

    fn rewind(&self, registers: &mut [u64], _: &Memory, _: &[SystemCall]) -> Place {
        let number = registers[CALL_NUMBER];
        if (number as i64) < 0 {
            return Place::Code(registers[RIP]);
        }
        if number == RESTART_SYSCALL {
            return Place::Restarting;
        }
        let call = SystemCall { number, arguments: [RDI, RSI, RDX, R10, R8, R9].map(|at| registers[at]) };
        // The kernel's own codes for "make it again", which a program never sees.
        let is_interrupted = matches!(registers[RAX] as i64, -516 | -514..=-512);
        if is_interrupted || registers[RAX] == EINTR && call.repeating() != Repeating::IsNotSafe {
            (registers[RAX], registers[RIP]) = (number, registers[RIP] - 2);
        }
        Place::Kernel
    }

    fn change(&self, thread: &StoppedThread, saved: &[u64], call: &Call) -> io::Result<Change> {
        let vectors = match thread.registers(VECTOR_REGISTERS) {
            // A virtual processor may lack XSAVE, and then has only these.
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => thread.registers(SSE_REGISTERS),
            area => area.map(for_frame),
        }?;
        let vectors_at = saved[RSP].wrapping_sub(RED_ZONE + vectors.len() as u64) & !63;
        let mut words = vec![call.returns_to, CONTEXT_FLAGS, 0, 0, KEEP_SIGNAL_STACK, 0];
        words.extend(IN_FRAME.map(|at| saved[at]));
        words.extend([saved[CS] | saved[SS] << 48, 0, 0, 0, 0, vectors_at]);
        words.extend([0; 8]);
        words.push(thread.signal_mask()?);
        // A function finds its stack 8 bytes past a multiple of 16.
        words.resize(words.len() | 1, 0);
        let address = vectors_at.wrapping_sub(8 * words.len() as u64);

        let mut registers = saved.to_vec();
        [registers[RDI], registers[RSI]] = call.arguments;
        (registers[RIP], registers[RSP]) = (call.function, address);
        // Or the kernel would restart the system call from there.
        registers[CALL_NUMBER] = u64::MAX;
        registers[FLAGS] &= !DIRECTION_FLAG;
        Ok(Change { address, frame: [bytes_of(&words), vectors].concat(), registers })
    }
}

/// Marks an XSAVE area as a frame's. Unmarked, or longer than the thread's own, only the lower
/// halves of the vector registers would be restored.
fn for_frame(mut area: Vec<u8>) -> Vec<u8> {
    const MARKS: usize = 464;
    const HEADER: usize = 512;
    let in_use = area[HEADER..].first_chunk().map_or(0, |bits| u64::from_le_bytes(*bits));
    let length =
        (2..64).filter(|part| in_use >> part & 1 == 1).map(end_of_part).fold(HEADER as u32 + 64, u32::max);
    area.resize(length as usize, 0);
    let marks = [0x4650_5853 | u64::from(length + 4) << 32, in_use | 3, length.into(), 0, 0, 0];
    area[MARKS..HEADER].copy_from_slice(&bytes_of(&marks));
    area.extend(0x4650_5845_u32.to_le_bytes());
    area
}

#[cfg(target_arch = "x86_64")]
fn end_of_part(part: u32) -> u32 {
    let place = std::arch::x86_64::__cpuid_count(0xd, part);
    place.ebx + place.eax
}

#[cfg(not(target_arch = "x86_64"))]
fn end_of_part(_: u32) -> u32 {
    0
}
