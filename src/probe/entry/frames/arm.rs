//! The signal frame of 64-bit Arm.

use std::io;
use std::time::Duration;

use super::processor::{Call, Change, EINTR, KEEP_SIGNAL_STACK, Place, Processor, bytes_of};
use crate::probe::entry::memory::Memory;
use crate::probe::entry::moment::{Repeating, SystemCall};
use crate::probe::entry::ptrace::StoppedThread;

// Places in `user_pt_regs`, which `sigcontext` has in the same order.
const CALL_NUMBER: usize = 8;
const LINK: usize = 30;
const SP: usize = 31;
const PC: usize = 32;
const STATE: usize = 33;

const VECTOR_REGISTERS: usize = 2;
const SHADOW_STACK_REGISTERS: usize = 0x410;
const SVC: u64 = 0xd400_0001;
const RESTART_SYSCALL: u64 = 128;
/// The kind of the last branch, which a guarded function would check.
const BRANCH_TYPE: u64 = 3 << 10;
/// The mark and the size of `fpsimd_context`.
const VECTORS_HEADER: u64 = 0x4650_8001 | 528 << 32;

pub struct Arm;

impl Processor for Arm {
    fn signal_return(&self) -> &'static [&'static [u8]] {
        &[b"\x68\x11\x80\xd2\x01\0\0\xd4"]
    }

    /// It lacks those of SVE, which no system call keeps either.
    fn saves_all_registers(&self) -> bool {
        false
    }

    /// The stop may come late, and find it in the next call of its loop.
    fn watching_time(&self) -> Duration {
        Duration::from_secs(1)
    }

    /// The kernel has already rewound a call that it would restart.
    fn rewind(&self, registers: &mut [u64], memory: &Memory, seen: &[SystemCall]) -> Place {
        let is_call_at = |address| memory.number(address, 4).is_ok_and(|instruction| instruction == SVC);
        if is_call_at(registers[PC]) {
            let is_restart = |number| number == RESTART_SYSCALL;
            let restarts =
                is_restart(registers[CALL_NUMBER]) || seen.last().is_some_and(|it| is_restart(it.number));
            return if restarts { Place::Restarting } else { Place::Kernel };
        }
        if !is_call_at(registers[PC].wrapping_sub(4)) {
            return Place::Code(registers[PC]);
        }
        // The result has taken the place of the first argument.
        let call = seen
            .iter()
            .rfind(|it| it.number == registers[CALL_NUMBER] && it.arguments[1..] == registers[1..6]);
        if let Some(call) = call.filter(|it| registers[0] == EINTR && it.repeating() != Repeating::IsNotSafe)
        {
            (registers[0], registers[PC]) = (call.arguments[0], registers[PC] - 4);
        }
        Place::Kernel
    }

    fn change(&self, thread: &StoppedThread, saved: &[u64], call: &Call) -> io::Result<Change> {
        if thread.registers(SHADOW_STACK_REGISTERS).is_ok_and(|set| set.first().is_some_and(|on| on & 1 == 1))
        {
            return Err(io::ErrorKind::Unsupported.into());
        }
        // `siginfo`, and then `ucontext` up to its `sigcontext`.
        let mut words = vec![0; 16];
        words.extend([0, 0, 0, KEEP_SIGNAL_STACK, 0, thread.signal_mask()?]);
        words.extend([0; 16]);
        // The address of a fault, the registers, and padding.
        words.extend([&[0], &saved[..=STATE], &[0, VECTORS_HEADER]].concat());
        let (mut frame, vectors) = (bytes_of(&words), thread.registers(VECTOR_REGISTERS)?);
        let end = frame.len() - 8 + 4096;
        // Here the two status registers come first.
        frame.extend([&vectors[512..520], &vectors[..512]].concat());
        frame.resize(end, 0);
        let address = saved[SP].wrapping_sub(frame.len() as u64) & !15;

        let mut registers = saved.to_vec();
        [registers[0], registers[1]] = call.arguments;
        (registers[PC], registers[SP], registers[LINK]) = (call.function, address, call.returns_to);
        registers[STATE] &= !BRANCH_TYPE;
        Ok(Change { address, frame, registers })
    }
}
