//! The keyboard and mouse, and noticing that the terminal has gone.

use crossterm::event::{self, Event, KeyEventKind, MouseEventKind};
use rustix::event::{PollFd, PollFlags, poll};
use tokio::sync::mpsc::UnboundedSender;

use crate::app::Message;

/// What reaches the event loop from outside.
#[derive(Debug)]
pub enum Incoming {
    Message(Message),
    /// The process was stopped, and has been continued.
    Continued,
    /// Another thread has panicked.
    Fault(String),
    End,
}

/// Starts two threads that are never joined: on a dead terminal crossterm's `read` spins for ever.
pub fn listen(sender: &UnboundedSender<Incoming>) {
    let keys = sender.clone();
    std::thread::spawn(move || {
        while let Ok(event) = event::read() {
            let message = match event {
                Event::Key(key) if key.kind != KeyEventKind::Release => Message::Key(key),
                Event::Mouse(mouse)
                    if !matches!(mouse.kind, MouseEventKind::Moved | MouseEventKind::Up(_)) =>
                {
                    Message::Mouse(mouse)
                }
                Event::Paste(text) => Message::Paste(text),
                Event::Resize(..) => Message::Refresh,
                _ => continue,
            };
            if keys.send(Incoming::Message(message)).is_err() {
                return;
            }
        }
        keys.send(Incoming::End).ok();
    });

    let hang_up = sender.clone();
    std::thread::spawn(move || {
        // Under sudo or nohup no SIGHUP comes. Standard input may be a pipe, so watch the output.
        let stdout = std::io::stdout();
        let mut terminal = [PollFd::new(&stdout, PollFlags::empty())];
        while poll(&mut terminal, None) == Err(rustix::io::Errno::INTR) {}
        if terminal[0].revents().intersects(PollFlags::HUP | PollFlags::ERR) {
            hang_up.send(Incoming::End).ok();
        }
    });
}
