//! The event loop: keys, signals and the session's changes in; frames and effects out.

mod effects;
mod input;
mod pace;
mod restore;
mod screen;
mod signals;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, MissedTickBehavior};

use self::effects::Effects;
use self::input::Incoming;
use self::pace::FrameRate;
use self::screen::Screen;
use crate::app::{self, Dialog, Effect, Message, State, World};
use crate::config::Settings;
use crate::model::Now;
use crate::session::TrackerSession;
use crate::ui::{self, Theme};

/// How often a terminal that has fallen behind is tried again.
const RETRY: Duration = Duration::from_millis(20);
const FIRST_FIGURES: Duration = Duration::from_millis(10);

/// Shows the session until the user quits, a signal asks to, or the terminal goes away, and
/// then closes it.
pub fn run(session: &Arc<TrackerSession>, settings: &Settings) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let outcome = runtime.block_on(serve(session, settings));
    runtime.shutdown_background();
    session.close(signals::CLOSE_TIMEOUT);
    outcome
}

async fn serve(session: &Arc<TrackerSession>, settings: &Settings) -> io::Result<()> {
    let (sender, mut inbox) = mpsc::unbounded_channel();
    signals::listen(session, &sender)?;
    let faults = sender.clone();
    let changed = Arc::new(Notify::new());
    let waker = Arc::clone(&changed);
    session.on_change(move || waker.notify_one());

    let mut terminal = TerminalLoop {
        session,
        state: State::new(settings, ui::tabs()),
        theme: Theme::detect(settings.ascii),
        screen: Screen::enter(!settings.no_mouse, move |fault| _ = faults.send(Incoming::Fault(fault)))?,
        effects: Effects::new(session, settings, sender.clone()),
        quiet: settings.no_bell,
        shows_editor: false,
        clock_face: 0,
    };
    input::listen(&sender);
    // Figures usually come within this, which saves sending an empty screen first.
    session.wait_until(FIRST_FIGURES, |tracked| tracked.is_settled() || tracked.store.events() > 0);
    let mut clock = tokio::time::interval(Duration::from_secs(1));
    clock.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let (mut pace, mut due) = (FrameRate::default(), Some(Instant::now()));
    loop {
        let incoming = tokio::select! {
            biased;
            Some(incoming) = inbox.recv() => incoming,
            () = changed.notified(), if due.is_none() => {
                let wait = pace.wait(Now::read().steady, terminal.is_heavy());
                if !wait.is_zero() {
                    due = Some(Instant::now() + wait);
                    continue;
                }
                Incoming::Message(Message::Refresh)
            }
            () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                Incoming::Message(Message::Refresh)
            }
            _ = clock.tick() => {
                if !terminal.has_aged() {
                    continue;
                }
                Incoming::Message(Message::Refresh)
            }
        };
        // A burst of keys is one frame.
        for incoming in std::iter::once(incoming).chain(std::iter::from_fn(|| inbox.try_recv().ok())) {
            if !terminal.take(incoming)? {
                return Ok(());
            }
        }
        let wait = terminal.delay(&pace);
        if !wait.is_zero() {
            due = Some(Instant::now() + wait);
            continue;
        }
        // A frame that cannot be written means that the terminal is gone, which is an ordinary end.
        let Ok((bytes, cells)) = terminal.draw() else { return Ok(()) };
        pace.sent(Now::read().steady, bytes, cells);
        due = terminal.screen.has_unsent().then(|| Instant::now() + RETRY);
        clock.reset();
    }
}

struct TerminalLoop<'a> {
    session: &'a TrackerSession,
    state: State,
    theme: Theme,
    screen: Screen,
    effects: Effects,
    quiet: bool,
    shows_editor: bool,
    /// [`ui::clock_face`] as last drawn.
    clock_face: u64,
}

/// Looks at the session as it is now. Its lock is held only while `look` runs.
fn with_world<T>(session: &TrackerSession, look: impl FnOnce(World) -> T) -> T {
    let unreachable = session.cleanup_unreachable();
    session.read(|tracked| look(World { tracked, now: Now::read(), unreachable: unreachable.as_deref() }))
}

impl TerminalLoop<'_> {
    /// Says whether to go on.
    fn take(&mut self, incoming: Incoming) -> io::Result<bool> {
        let message = match incoming {
            Incoming::End => return Ok(false),
            Incoming::Fault(fault) => return Err(io::Error::other(fault)),
            // A hang-up sends SIGCONT too, and a terminal that is gone is an ordinary end.
            Incoming::Continued => return Ok(self.screen.resume().is_ok()),
            Incoming::Message(message) => message,
        };
        for effect in with_world(self.session, |world| app::update(&mut self.state, message, world)) {
            match effect {
                Effect::Quit => return Ok(false),
                Effect::Suspend => self.screen.suspend()?,
                Effect::Announce(_) if self.quiet => {}
                Effect::Announce(alert) => self.screen.announce(&alert),
                effect => self.effects.carry_out(effect),
            }
        }
        Ok(true)
    }

    /// How long even a key's frame waits. The editor's keys repeat, and would pile up in ssh or tmux.
    fn delay(&self, pace: &FrameRate) -> Duration {
        match &self.state.dialog {
            _ if self.screen.is_behind() => RETRY,
            Some(Dialog::Thresholds(_)) if self.shows_editor => pace.backlog(Now::read().steady),
            _ => Duration::ZERO,
        }
    }

    fn draw(&mut self) -> io::Result<(usize, u32)> {
        self.shows_editor = matches!(self.state.dialog, Some(Dialog::Thresholds(_)));
        self.screen.draw(|buffer| {
            (self.state.hits, self.clock_face) = with_world(self.session, |world| {
                (ui::draw(buffer, &self.state, world, &self.theme), ui::clock_face(&self.state, world))
            });
        })
    }

    /// Whether time alone has changed what the screen should say.
    fn has_aged(&self) -> bool {
        with_world(self.session, |world| ui::clock_face(&self.state, world)) != self.clock_face
    }

    /// Whether changes come in a flood: from a large job, or from a file that is loading.
    fn is_heavy(&self) -> bool {
        self.state.series_list.in_order.len() > 64 || self.session.read(|tracked| tracked.loading().is_some())
    }
}
