//! Taking over the terminal, sending it frames, and always giving it back.
//!
//! ratatui's own `Terminal` prints when it cannot restore, which aborts on a dead terminal, and it
//! asks for the cursor's position, which costs a round trip. So this drives its back end directly.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};

use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use rustix::process::{Signal, kill_current_process_group};

use crate::model::text::clean;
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
static TITLED: AtomicBool = AtomicBool::new(false);

/// The terminal in full-screen mode. Dropping it, or a panic, restores it.
pub struct Screen {
    out: File,
    mouse: bool,
    shown: Buffer,
    next: Buffer,
    bytes: Vec<u8>,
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
        let out = io::stdout().as_fd().try_clone_to_owned()?.into();
        let mut screen =
            Self { out, mouse, shown: Buffer::default(), next: Buffer::default(), bytes: Vec::new() };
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

    /// Sends what differs from the last frame, in one write.
    pub fn draw(&mut self, paint: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        if !ENTERED.load(Ordering::SeqCst) {
            return self.resume();
        }
        let size = rustix::termios::tcgetwinsize(&self.out)?;
        let area = Rect::new(0, 0, size.ws_col.min(LARGEST.0), size.ws_row.min(LARGEST.1));
        self.bytes.clear();
        if area != self.shown.area {
            (self.shown, self.next) = (Buffer::empty(area), Buffer::empty(area));
            self.bytes.extend(CLEAR.as_bytes());
        }
        self.next.reset();
        paint(&mut self.next);
        let changes = self.shown.diff(&self.next);
        if !changes.is_empty() {
            CrosstermBackend::new(&mut self.bytes).draw(changes.into_iter())?;
        }
        std::mem::swap(&mut self.shown, &mut self.next);
        self.out.write_all(&self.bytes)
    }

    /// Rings, sets the window's title and asks for a desktop notification.
    pub fn announce(&mut self, alert: &Alert) {
        let save = if TITLED.swap(true, Ordering::SeqCst) { "" } else { SAVE_TITLE };
        let sequences = announcement(alert, std::env::var_os("TMUX").is_some());
        // If the terminal is gone, the next frame finds out.
        self.out.write_all([save, &sequences].concat().as_bytes()).ok();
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
