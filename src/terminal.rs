//! The event loop: keys, signals and the session's changes in; frames and effects out.

mod effects;
mod input;
mod pace;
mod screen;
mod signals;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, MissedTickBehavior};

use self::effects::Effects;
use self::input::Incoming;
use self::pace::Pace;
use self::screen::Screen;
use crate::app::{self, Effect, Message, State, World};
use crate::config::Settings;
use crate::model::Now;
use crate::session::TrackerSession;
use crate::ui::{self, Theme};

/// How long quitting waits for a slow disk or hook.
const LAST_WRITES: Duration = Duration::from_millis(700);

const FIRST_FIGURES: Duration = Duration::from_millis(10);

/// Shows the session until the user quits, a signal asks to, or the terminal goes away, and
/// then closes it.
pub fn run(session: &Arc<TrackerSession>, settings: &Settings) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let outcome = runtime.block_on(serve(session, settings));
    runtime.shutdown_background();
    session.close(LAST_WRITES);
    outcome
}

async fn serve(session: &Arc<TrackerSession>, settings: &Settings) -> io::Result<()> {
    let (sender, mut inbox) = mpsc::unbounded_channel();
    signals::listen(session, &sender)?;
    let faults = sender.clone();
    let changed = Arc::new(Notify::new());
    let waker = Arc::clone(&changed);
    session.on_change(move || waker.notify_one());

    let mut dashboard = Dashboard {
        session,
        state: State::new(settings, ui::tabs()),
        theme: Theme::detect(settings.ascii),
        screen: Screen::enter(!settings.no_mouse, move |fault| _ = faults.send(Incoming::Fault(fault)))?,
        effects: Effects::new(session, settings, sender.clone()),
        quiet: settings.no_bell,
        clock_face: 0,
    };
    input::listen(&sender);
    // Figures usually come within this, which saves sending an empty screen first.
    session.wait_until(FIRST_FIGURES, |tracked| tracked.is_settled() || tracked.store.events() > 0);
    let mut clock = tokio::time::interval(Duration::from_secs(1));
    clock.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let (mut pace, mut due) = (Pace::default(), Some(Instant::now()));
    loop {
        let incoming = tokio::select! {
            biased;
            Some(incoming) = inbox.recv() => incoming,
            () = changed.notified(), if due.is_none() => {
                let wait = pace.wait(Now::read().steady, dashboard.is_heavy());
                if !wait.is_zero() {
                    due = Some(Instant::now() + wait);
                    continue;
                }
                Incoming::Message(Message::Refresh)
            }
            () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                due = None;
                Incoming::Message(Message::Refresh)
            }
            _ = clock.tick() => {
                if !dashboard.has_aged() {
                    continue;
                }
                Incoming::Message(Message::Refresh)
            }
        };
        // A burst of keys is one frame.
        for incoming in std::iter::once(incoming).chain(std::iter::from_fn(|| inbox.try_recv().ok())) {
            if !dashboard.take(incoming)? {
                return Ok(());
            }
        }
        // A frame that cannot be written means that the terminal is gone, which is an ordinary end.
        if dashboard.draw().is_err() {
            return Ok(());
        }
    }
}

struct Dashboard<'a> {
    session: &'a TrackerSession,
    state: State,
    theme: Theme,
    screen: Screen,
    effects: Effects,
    quiet: bool,
    /// [`ui::clock_face`] as last drawn.
    clock_face: u64,
}

/// Looks at the session as it is now. Its lock is held only while `look` runs.
fn with_world<T>(session: &TrackerSession, look: impl FnOnce(World) -> T) -> T {
    let unreachable = session.cleanup_unreachable();
    session.read(|tracked| look(World { tracked, now: Now::read(), unreachable: unreachable.as_deref() }))
}

impl Dashboard<'_> {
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
                Effect::Quit => {
                    // Lets the tests see what a panic does to the terminal. Release builds lack it.
                    debug_assert!(std::env::var_os("STORMLOG_TUI_PANIC_ON_QUIT").is_none(), "asked to panic");
                    return Ok(false);
                }
                Effect::Suspend => self.screen.suspend()?,
                Effect::Announce(_) if self.quiet => {}
                Effect::Announce(alert) => self.screen.announce(&alert),
                effect => self.effects.carry_out(effect),
            }
        }
        Ok(true)
    }

    fn draw(&mut self) -> io::Result<()> {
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
        self.state.roster.in_order.len() > 64 || self.session.read(|tracked| tracked.loading().is_some())
    }
}
