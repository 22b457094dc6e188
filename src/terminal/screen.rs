//! Taking over the terminal, sending it frames, and always giving it back.
//!
//! ratatui's own `Terminal` prints when it cannot restore, which aborts on a dead terminal, and it
//! asks for the cursor's position, which costs a round trip. So this drives its back end directly.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::Rect;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, kill_current_process_group};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};

use crate::model::text::{cells, clean};
use crate::model::{Alert, Severity};

/// Alternate screen, no cursor, no wrapping, bracketed paste.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?2004h";
/// Buttons and drags in SGR form. Plain motion is left out: it is traffic for nothing.
const MOUSE: &str = "\x1b[?1000h\x1b[?1002h\x1b[?1006h";
const LEAVE: &str = "\x1b[0m\x1b[?1006l\x1b[?1002l\x1b[?1000l\x1b[?2004l\x1b[?7h\x1b[?1049l\x1b[?25h";
const CLEAR: &str = "\x1b[0m\x1b[2J";
const SAVE_TITLE: &str = "\x1b[22;0t";
const RESTORE_TITLE: &str = "\x1b[23;0t";
/// Larger than any real window; a nonsensical size must not cost gigabytes.
const LARGEST: (u16, u16) = (1000, 500);

static ENTERED: AtomicBool = AtomicBool::new(false);
/// The terminal's settings as they were found.
static MODES: OnceLock<Termios> = OnceLock::new();
static TITLED: AtomicBool = AtomicBool::new(false);

/// The terminal in full-screen mode. Dropping it, or a panic, restores it.
pub struct Screen {
    out: File,
    mouse: bool,
    shown: Buffer,
    next: Buffer,
    /// Frames that the terminal has not been sent yet.
    bytes: Vec<u8>,
    /// The bells and titles of alerts, which go with the next frame.
    announcements: String,
}

impl Screen {
    /// A panic on another thread goes to `on_fault`, so that the loop can end in good order.
    pub fn enter(mouse: bool, on_fault: impl Fn(String) + Send + Sync + 'static) -> io::Result<Self> {
        let (report, own_thread) = (std::panic::take_hook(), std::thread::current().id());
        std::panic::set_hook(Box::new(move |panic| {
            if std::thread::current().id() != own_thread && ENTERED.load(Ordering::SeqCst) {
                return on_fault(panic.to_string());
            }
            let was_entered = leave();
            report(panic);
            if was_entered {
                std::process::exit(1);
            }
        }));
        super::restore::on_fatal_signals(leave_in_a_handler);
        let out = io::stdout().as_fd().try_clone_to_owned()?.into();
        let (shown, next, bytes, announcements) = Default::default();
        let mut screen = Self { out, mouse, shown, next, bytes, announcements };
        screen.resume()?;
        Ok(screen)
    }

    /// Takes the terminal (again), whatever a shell did to it meanwhile.
    pub fn resume(&mut self) -> io::Result<()> {
        // From the background, touching the terminal would stop the process before it could end.
        if rustix::termios::tcgetpgrp(&self.out).is_ok_and(|group| group != rustix::process::getpgrp()) {
            return Ok(());
        }
        crossterm::terminal::disable_raw_mode()?;
        MODES.set(tcgetattr(&self.out)?).ok();
        ENTERED.store(true, Ordering::SeqCst);
        crossterm::terminal::enable_raw_mode()?;
        self.shown = Buffer::default();
        self.out.write_all([ENTER, if self.mouse { MOUSE } else { "" }].concat().as_bytes())
    }

    /// Stops the process as Ctrl-Z does, and returns when it is continued. Where no shell could
    /// continue it, the kernel discards the signal.
    pub fn suspend(&mut self) -> io::Result<()> {
        leave();
        kill_current_process_group(Signal::TSTP)?;
        self.resume()
    }

    /// Whether the terminal has yet to take earlier frames.
    pub fn is_behind(&self) -> bool {
        !takes_output(&self.out, 0)
    }

    /// Sends what differs from the last frame, in one write. Gives its bytes, and the screen's cells.
    pub fn draw(&mut self, paint: impl FnOnce(&mut Buffer)) -> io::Result<(usize, u32)> {
        if !ENTERED.load(Ordering::SeqCst) {
            return self.resume().map(|()| (0, 0));
        }
        let size = rustix::termios::tcgetwinsize(&self.out)?;
        let area = Rect::new(0, 0, size.ws_col.min(LARGEST.0), size.ws_row.min(LARGEST.1));
        if area != self.shown.area {
            (self.shown, self.next) = (Buffer::empty(area), Buffer::empty(area));
            self.bytes.extend(CLEAR.as_bytes());
        }
        self.next.reset();
        paint(&mut self.next);
        let mut changes = changes(&self.shown, &self.next).peekable();
        if changes.peek().is_some() {
            CrosstermBackend::new(&mut self.bytes).draw(&mut changes)?;
        }
        drop(changes);
        std::mem::swap(&mut self.shown, &mut self.next);
        // The terminal may have stopped during the painting, and a write would then hold up the keys.
        if self.is_behind() {
            return Ok((0, area.area()));
        }
        let frame = self.bytes.len();
        if !self.announcements.is_empty() && !TITLED.swap(true, Ordering::SeqCst) {
            self.bytes.extend(SAVE_TITLE.as_bytes());
        }
        self.bytes.extend(std::mem::take(&mut self.announcements).as_bytes());
        self.out.write_all(&self.bytes)?;
        self.bytes.clear();
        Ok((frame, area.area()))
    }

    pub fn has_unsent(&self) -> bool {
        !self.bytes.is_empty() || !self.announcements.is_empty()
    }

    /// Rings, sets the window's title and asks for a desktop notification.
    pub fn announce(&mut self, alert: &Alert) {
        self.announcements += &announcement(alert, std::env::var_os("TMUX").is_some());
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        leave();
    }
}

/// Restores what can be restored without writing.
pub fn abandon() {
    ENTERED.store(false, Ordering::SeqCst);
    crossterm::terminal::disable_raw_mode().ok();
}

/// Restores the terminal, ignoring errors, and says whether it had to.
fn leave() -> bool {
    let entered = ENTERED.swap(false, Ordering::SeqCst);
    if entered {
        let title = if TITLED.swap(false, Ordering::SeqCst) { RESTORE_TITLE } else { "" };
        rustix::io::write(io::stdout(), [title, LEAVE].concat().as_bytes()).ok();
        crossterm::terminal::disable_raw_mode().ok();
    }
    entered
}

/// As [`leave`], with no lock and no allocation.
fn leave_in_a_handler() {
    let out = rustix::stdio::stdout();
    if ENTERED.swap(false, Ordering::SeqCst) {
        MODES.get().inspect(|modes| _ = tcsetattr(out, OptionalActions::Now, modes));
        let title = if TITLED.load(Ordering::SeqCst) { RESTORE_TITLE } else { "" };
        for text in [title, LEAVE].into_iter().take_while(|_| takes_output(out, 1)) {
            rustix::io::write(out, text.as_bytes()).ok();
        }
    }
}

/// Whether a write would start within so many seconds. One to a terminal that is gone does.
fn takes_output(out: impl AsFd, seconds: i64) -> bool {
    let timeout = Timespec { tv_sec: seconds, tv_nsec: 0 };
    poll(&mut [PollFd::new(&out, PollFlags::OUT)], Some(&timeout)) != Ok(0)
}

/// The cells of `next` that differ from `shown`. `Buffer::diff` measures the width of every cell,
/// which costs more than drawing them did.
fn changes<'a>(shown: &'a Buffer, next: &'a Buffer) -> impl Iterator<Item = (u16, u16, &'a Cell)> {
    let is_wide = |cell: &Cell| cell.symbol().chars().next().is_some_and(|first| cells(first) > 1);
    // Nearly every symbol is one to three bytes, which `memcmp` is slow on.
    let is_same = |old: &Cell, new: &Cell| {
        (old.fg, old.bg, old.modifier) == (new.fg, new.bg, new.modifier)
            && old.symbol().bytes().eq(new.symbol().bytes())
    };
    let mut was_covered = false;
    let cells = shown.content.iter().zip(&next.content).enumerate();
    cells.filter_map(move |(index, (old, new))| {
        if !std::mem::take(&mut was_covered) && is_same(old, new) {
            return None;
        }
        was_covered = is_wide(old);
        let (x, y) = next.pos_of(index);
        (x == 0 || !is_wide(&next.content[index - 1])).then_some((x, y, new))
    })
}

fn announcement(alert: &Alert, in_tmux: bool) -> String {
    if alert.severity == Severity::Info {
        return "\x1b]2;stormlog-tui\x07".to_owned();
    }
    let plain = |character: char| if character.is_ascii() && character != ';' { character } else { ' ' };
    let text: String = clean(&alert.message).chars().map(plain).take(200).collect();
    let text = format!("{}: {text}", alert.severity.name());
    // Terminals know one or the other of these two, and ignore the rest.
    let mut notify = format!("\x1b]9;stormlog-tui {text}\x07\x1b]777;notify;stormlog-tui;{text}\x07");
    if in_tmux {
        notify = format!("\x1bPtmux;{}\x1b\\", notify.replace('\x1b', "\x1b\x1b"));
    }
    format!("\x07\x1b]2;stormlog-tui {text}\x07{notify}")
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::fs::OpenOptionsExt;

    use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

    use super::*;

    #[test]
    fn the_changes_are_those_that_ratatui_would_send() {
        let frames = ["ab訓練cd ", "a訓練bcd ", "訓bcdef練", "abcdefghi", "abcdefghi"];
        let frames = frames.map(|line| Buffer::with_lines([line, "012345678"]));
        for [shown, next] in frames.array_windows() {
            let sent = |cells: Vec<(u16, u16, &Cell)>| {
                let (mut bytes, size) = (Vec::new(), [2, 9].map(|length| length.try_into().unwrap()));
                CrosstermBackend::new(&mut bytes)
                    .draw(Buffer::empty(shown.area).diff(shown).into_iter())
                    .unwrap();
                CrosstermBackend::new(&mut bytes).draw(cells.into_iter()).unwrap();
                let mut terminal = vt100::Parser::new(size[0], size[1], 0);
                terminal.process(&bytes);
                terminal.screen().contents().split_whitespace().collect::<Vec<_>>().join(" ")
            };
            assert_eq!(sent(changes(shown, next).collect()), sent(shown.diff(next)));
        }
    }

    /// Runs itself a second time, on a pseudo-terminal, and panics there.
    #[test]
    fn a_panic_is_reported_after_the_terminal_is_restored() {
        const INSIDE: &str = "ON_THE_TEST_TERMINAL";
        let modes = |terminal: &File| rustix::termios::tcgetattr(terminal).unwrap().local_modes;
        if std::env::var_os(INSIDE).is_some() {
            let screen = Screen::enter(true, drop).unwrap();
            panic!("raw mode: {}", !modes(&screen.out).contains(rustix::termios::LocalModes::ICANON));
        }
        let mut master = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let name = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
        let slave =
            || File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(&name).unwrap();
        let before = modes(&master);
        let mut child = std::process::Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "--nocapture", std::thread::current().name().unwrap()])
            .env(INSIDE, "1")
            .stdin(slave())
            .stdout(slave())
            .stderr(slave())
            .spawn()
            .unwrap();
        let mut shown = Vec::new();
        // On Linux, reading ends in an error once the other side has closed.
        master.read_to_end(&mut shown).ok();
        assert_eq!(child.wait().unwrap().code(), Some(1));
        let shown = String::from_utf8_lossy(&shown);
        let places = [ENTER, LEAVE, "raw mode: true"].map(|text| shown.find(text).expect(&shown));
        assert!(places.is_sorted(), "{shown:?}");
        assert_eq!(modes(&master), before);
    }
}
