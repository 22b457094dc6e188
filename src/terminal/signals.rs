//! Signals, received on a thread of their own: the loop may be stuck writing to a stalled link.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::UnboundedSender;

use super::input::Incoming;
use crate::session::TrackerSession;

/// How long quitting waits for a slow disk or hook.
pub const CLOSE_TIMEOUT: Duration = Duration::from_millis(700);
/// How long the loop gets to end by itself.
const GRACE: Duration = Duration::from_secs(2);

/// The handlers are in place when this returns.
pub fn listen(session: &Arc<TrackerSession>, sender: &UnboundedSender<Incoming>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let (mut terminate, mut hangup, mut interrupt, mut quit, mut continued) = {
        let _inside = runtime.enter();
        (
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::quit())?,
            signal(SignalKind::from_raw(rustix::process::Signal::CONT.as_raw()))?,
        )
    };
    let (session, sender) = (Arc::clone(session), sender.clone());
    std::thread::spawn(move || {
        runtime.block_on(async {
            loop {
                tokio::select! {
                    biased;
                    _ = terminate.recv() => return,
                    _ = hangup.recv() => return,
                    _ = interrupt.recv() => return,
                    _ = quit.recv() => return,
                    _ = continued.recv() => drop(sender.send(Incoming::Continued)),
                }
            }
        });
        sender.send(Incoming::End).ok();
        std::thread::sleep(GRACE);
        super::screen::abandon();
        session.close(CLOSE_TIMEOUT);
        std::process::exit(0);
    });
    Ok(())
}
