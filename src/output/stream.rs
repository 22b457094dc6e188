//! Records on standard output, a line each.

use std::io::{self, Write};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};

use super::Recording;
use crate::format::encode::write_record;
use crate::model::Event;

/// A recording to standard output. A reader that goes away is no failure.
pub struct StdoutRecording {
    lines: Vec<u8>,
    on_closed: Arc<dyn Fn() + Send + Sync>,
}

impl StdoutRecording {
    /// `on_closed` is called once nobody reads any more, even if there is nothing to write.
    pub fn new(on_closed: impl Fn() + Send + Sync + 'static) -> Self {
        let on_closed = Arc::new(on_closed);
        let notify = Arc::clone(&on_closed);
        std::thread::spawn(move || {
            if wait_for_hang_up() {
                notify();
            }
        });
        Self { lines: Vec::new(), on_closed }
    }

    /// Writes whole lines.
    pub fn write(&self, lines: &[u8]) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        match stdout.write_all(lines).and_then(|()| stdout.flush()) {
            Err(error)
                if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) =>
            {
                (self.on_closed)();
                Ok(())
            }
            written => written,
        }
    }
}

impl Recording for StdoutRecording {
    fn name(&self) -> String {
        "standard output".to_owned()
    }

    fn append(&mut self, events: &[Event]) -> io::Result<()> {
        self.lines.clear();
        for event in events {
            write_record(event, &mut self.lines);
            self.lines.push(b'\n');
        }
        self.write(&self.lines)
    }
}

/// Gives `false` at once if standard output cannot be watched. A file never hangs up.
fn wait_for_hang_up() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    rustix::io::retry_on_intr(|| poll(&mut watched, None)).is_ok()
        && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}
