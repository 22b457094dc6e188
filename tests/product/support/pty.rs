//! A program on a real pseudo-terminal, with an emulated screen.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::process::{Pid, Signal};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Action, Winsize, tcflow, tcgetattr, tcsetwinsize};

use super::DEADLINE;

/// Makes the terminal on standard output the controlling one of a new session, as `sshd` does,
/// and becomes the program. Perl is on every machine that has git, and starts in a millisecond.
const LOGIN: &str = "use POSIX; POSIX::setsid(); open(my $t, '+<', shift) or die $!; ioctl($t, $^O eq 'linux' ? 0x540E : 0x20007461, 0); close $t; exec @ARGV or die $!";

/// Output is read only while a test waits or looks, so nothing else holds the terminal open.
pub struct Pty {
    master: Option<File>,
    child: Child,
    parser: vt100::Parser,
    first_modes: String,
    /// Every byte that the program has sent.
    pub raw: Vec<u8>,
}

impl Pty {
    /// Starts `command`, with its arguments, folder and variables alone, at `(columns, rows)`.
    pub fn spawn(command: &Command, size: (u16, u16)) -> Self {
        let master = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | CLOSE_ON_EXEC).unwrap());
        grantpt(&master).unwrap();
        unlockpt(&master).unwrap();
        let name = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
        let slave = File::options()
            .read(true)
            .write(true)
            .custom_flags(OFlags::NOCTTY.bits() as i32)
            .open(&name)
            .unwrap();
        set_size(&master, size);
        let first_modes = modes(&master);
        let mut login = Command::new("perl");
        login.args(["-e", LOGIN, &name]).arg(command.get_program()).args(command.get_args());
        login
            .env_clear()
            .env("PERL_BADLANG", "0")
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        login.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
        let child = login
            .stdin(slave.try_clone().unwrap())
            .stdout(slave.try_clone().unwrap())
            .stderr(slave)
            .spawn()
            .unwrap();
        Self {
            master: Some(master),
            child,
            parser: vt100::Parser::new(cells(size.1), cells(size.0), 0),
            first_modes,
            raw: Vec::new(),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn send(&mut self, keys: &str) {
        self.master.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    /// The screen as it is now, a line for each row.
    pub fn text(&mut self) -> String {
        self.read(0);
        let screen = self.parser.screen();
        screen.rows(0, screen.size().1.get()).collect::<Vec<_>>().join("\n")
    }

    /// Waits until the screen holds `text`, and gives the screen.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        self.wait_until(text, |screen| screen.contains(text))
    }

    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut done: impl FnMut(&str) -> bool) -> String {
        let began = Instant::now();
        loop {
            let screen = self.text();
            // A frame arrives in pieces, so it counts only once nothing more follows at once.
            if !self.read(5) && done(&screen) {
                return screen;
            }
            assert!(began.elapsed() < DEADLINE, "gave up waiting for {what}:\n{screen}");
        }
    }

    /// Waits until the program has sent `bytes`, whether or not they show.
    #[track_caller]
    pub fn wait_for_bytes(&mut self, bytes: &str) {
        let began = Instant::now();
        while !String::from_utf8_lossy(&self.raw).contains(bytes) {
            self.read(20);
            assert!(began.elapsed() < DEADLINE, "gave up waiting for {bytes:?}:\n{}", self.text());
        }
    }

    /// Makes the terminal take no output, or take it again.
    pub fn hold_output(&self, holds: bool) {
        let name = ptsname(self.master.as_ref().unwrap(), Vec::new()).unwrap().into_string().unwrap();
        let slave =
            File::options().write(true).custom_flags(OFlags::NOCTTY.bits() as i32).open(name).unwrap();
        tcflow(slave, if holds { Action::OOff } else { Action::OOn }).unwrap();
    }

    /// Whether output is waiting. It stays unread.
    pub fn has_unread(&self) -> bool {
        rustix::io::ioctl_fionread(self.master.as_ref().unwrap()).unwrap() > 2000
    }

    pub fn resize(&mut self, size: (u16, u16)) {
        self.read(0);
        self.parser.set_size(cells(size.1), cells(size.0));
        set_size(self.master.as_ref().unwrap(), size);
    }

    /// Closes the terminal, as a dropped SSH connection does.
    pub fn hang_up(&mut self) {
        self.master = None;
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn wait_exit(&mut self) -> ExitStatus {
        let began = Instant::now();
        loop {
            let status = self.child.try_wait().unwrap();
            self.read(5);
            if let Some(status) = status {
                return status;
            }
            assert!(began.elapsed() < DEADLINE, "the program did not end:\n{}", self.text());
        }
    }

    /// Whether the terminal's settings are as they were at first, and every private mode too.
    pub fn is_restored(&mut self) -> bool {
        self.read(0);
        let mut private = std::collections::HashMap::new();
        for sequence in String::from_utf8_lossy(&self.raw).split("\x1b[?").skip(1) {
            let (mode, rest) =
                sequence.split_at(sequence.find(|digit: char| !digit.is_ascii_digit()).unwrap_or(0));
            private.insert(mode.to_owned(), rest.starts_with('h'));
        }
        // The cursor and wrapping are on in a terminal at rest.
        let at_rest = private.iter().all(|(mode, on)| *on == (mode == "25" || mode == "7"));
        at_rest && modes(self.master.as_ref().unwrap()) == self.first_modes
    }

    /// Takes in what has come, waiting up to `ms` for the first of it. Says whether any came.
    fn read(&mut self, ms: i64) -> bool {
        let (before, mut bytes) = (self.raw.len(), vec![0; 1 << 16]);
        let wait = |ms: i64| Timespec { tv_sec: 0, tv_nsec: ms * 1_000_000 };
        while let Some(master) = &mut self.master {
            let patience = wait(if self.raw.len() == before { ms } else { 0 });
            if poll(&mut [PollFd::new(&*master, PollFlags::IN)], Some(&patience)) != Ok(1) {
                return self.raw.len() > before;
            }
            let Ok(count @ 1..) = master.read(&mut bytes) else { break };
            self.raw.extend(&bytes[..count]);
            self.parser.process(&bytes[..count]);
        }
        std::thread::sleep(std::time::Duration::from_millis(ms as u64));
        self.raw.len() > before
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// Another test's child must not inherit the terminal, or closing it here would be no hang-up.
#[cfg(target_os = "linux")]
const CLOSE_ON_EXEC: OpenptFlags = OpenptFlags::CLOEXEC;
#[cfg(not(target_os = "linux"))]
const CLOSE_ON_EXEC: OpenptFlags = OpenptFlags::from_bits_retain(OFlags::CLOEXEC.bits());

fn cells(count: u16) -> NonZeroU16 {
    NonZeroU16::new(count.max(2)).unwrap()
}

fn set_size(master: &File, (ws_col, ws_row): (u16, u16)) {
    tcsetwinsize(master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

fn modes(master: &File) -> String {
    format!("{:?}", tcgetattr(master).unwrap())
}
