//! When a thread can be stopped without its noticing.
//!
//! A stop interrupts the system call that the thread waits in, which is then made again. That is
//! exact for most waits. For some it starts their timeout anew, and a write could come out short.

use std::time::{Duration, Instant};

use super::EntryError;
use crate::collect::kernel;

/// A timeout that starts anew ends later by at most this.
const JUST_BEGUN: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    pub number: u64,
    pub arguments: [u64; 6],
}

/// What making a call again does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeating {
    ChangesNothing,
    RestartsTimeout,
    IsNotSafe,
}

impl SystemCall {
    pub fn repeating(&self) -> Repeating {
        let [a, b, c, d, ..] = self.arguments;
        let is_endless = |milliseconds: u64| (milliseconds as u32).cast_signed() < 0;
        let is_exact = match name_of(self.number) {
            "read" | "wait" | "select" => true,
            // With `MSG_WAITALL` it may have received a part.
            "recvfrom" if d & 0x100 == 0 => true,
            "recvmsg" if c & 0x100 == 0 => true,
            // `FUTEX_WAIT_BITSET` takes a deadline.
            "futex" => b & 0x7f == 9 || d == 0,
            // Given a deadline, or the same place for the time asked and the time left.
            "clock_nanosleep" => b & 1 != 0 || c == d,
            "nanosleep" => a == b,
            "poll" => is_endless(c),
            "epoll_wait" => is_endless(d),
            "sigtimedwait" => c == 0,
            _ => return Repeating::IsNotSafe,
        };
        if is_exact { Repeating::ChangesNothing } else { Repeating::RestartsTimeout }
    }
}

/// Calls that behave alike share a name. `select` and `ppoll` write down the time that is left.
fn name_of(number: u64) -> &'static str {
    const NUMBERS: [(&str, &[u64], &[u64]); 11] = [
        ("read", &[0, 19], &[63, 65]),
        // And `accept`, `flock`, `pause` and `sigsuspend`.
        ("wait", &[61, 247, 43, 288, 73, 34, 130], &[260, 95, 202, 242, 32, 133]),
        ("select", &[23, 270, 271], &[72, 73]),
        ("recvfrom", &[45], &[207]),
        ("recvmsg", &[47], &[212]),
        ("futex", &[202], &[98]),
        ("clock_nanosleep", &[230], &[115]),
        ("nanosleep", &[35], &[101]),
        ("poll", &[7], &[]),
        ("epoll_wait", &[232, 281], &[22]),
        ("sigtimedwait", &[128], &[137]),
    ];
    let found = NUMBERS.iter().find(|(_, x86, arm)| {
        if cfg!(target_arch = "aarch64") { arm.contains(&number) } else { x86.contains(&number) }
    });
    found.map_or("", |(name, ..)| name)
}

/// What a thread was doing when it was looked at.
#[derive(Clone, Copy, Debug)]
pub struct Look {
    pub call: Option<SystemCall>,
    /// How often it has begun to wait.
    waits: u64,
    is_stopped: bool,
    time: Instant,
}

impl Look {
    pub fn at(pid: u32) -> Result<Self, EntryError> {
        let time = Instant::now();
        let status = kernel::text(format!("/proc/{pid}/status")).ok_or(EntryError::Ended)?;
        if kernel::field(&status, "x86_Thread_features").is_some_and(|features| features.contains("shstk")) {
            return Err(EntryError::ShadowStack);
        }
        let line = std::fs::read_to_string(format!("/proc/{pid}/syscall"));
        let line = line.map_err(|error| EntryError::of(pid, error))?;
        let mut words = line.split_ascii_whitespace();
        let number = words.next().and_then(|number| number.parse().ok());
        let arguments = [(); 6].map(|()| {
            words.next().and_then(|word| u64::from_str_radix(word.get(2..)?, 16).ok()).unwrap_or(0)
        });
        Ok(Self {
            call: number.map(|number| SystemCall { number, arguments }),
            waits: kernel::field(&status, "voluntary_ctxt_switches")
                .and_then(|it| it.parse().ok())
                .unwrap_or(0),
            is_stopped: kernel::field(&status, "State").is_some_and(|state| state.starts_with('T')),
            time,
        })
    }

    /// `seen` are the calls that the thread is known to make. If one is not safe, a wait that may be
    /// about to end will not do, since the stop could come in that call.
    pub fn allows_a_stop(&self, earlier: &Self, seen: &[SystemCall]) -> bool {
        let are_all_safe = seen.iter().all(|call| call.repeating() != Repeating::IsNotSafe);
        !self.is_stopped
            && match self.call.map(|call| call.repeating()) {
                Some(Repeating::ChangesNothing) if are_all_safe => true,
                Some(Repeating::ChangesNothing | Repeating::RestartsTimeout) => {
                    self.waits != earlier.waits && earlier.time.elapsed() < JUST_BEGUN
                }
                Some(Repeating::IsNotSafe) => false,
                // A thread that runs may be in the middle of such a call, or about to make it.
                None => are_all_safe || earlier.call.is_none(),
            }
    }
}
