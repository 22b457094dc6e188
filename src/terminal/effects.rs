//! Carries out what `update` decided. Whatever can block gets a thread, and answers by message.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;

use super::input::Incoming;
use crate::app::{Effect, Message};
use crate::config::{self, Settings};
use crate::model::text::count;
use crate::model::{SeriesId, Thresholds};
use crate::output::diagnose::Diagnosis;
use crate::session::TrackerSession;

pub struct Effects {
    session: Arc<TrackerSession>,
    config_file: Option<PathBuf>,
    /// The thresholds before the first edit that has not been saved.
    unsaved_since: Option<Thresholds>,
    answers: UnboundedSender<Incoming>,
}

impl Effects {
    pub fn new(
        session: &Arc<TrackerSession>,
        settings: &Settings,
        answers: UnboundedSender<Incoming>,
    ) -> Self {
        Self {
            session: Arc::clone(session),
            config_file: settings.config_file.clone(),
            unsaved_since: None,
            answers,
        }
    }

    pub fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::SetThresholds { thresholds, save } => self.set_thresholds(thresholds, save),
            Effect::ClearEvents => {
                self.session.clear_events();
                self.answer(Ok("events cleared; the charts keep their history".to_owned()));
            }
            Effect::Signal { target, signal, name } => {
                self.answer(
                    crate::collect::signal::send(target, signal)
                        .map(|()| format!("sent {name} to pid {}", target.pid)),
                );
            }
            Effect::Track(true) => self.later(|session| {
                Message::Done(
                    session.begin().map(|()| "tracking started".to_owned()).map_err(|error| error.0),
                )
            }),
            Effect::Track(false) => self.later(|session| {
                session.stop();
                Message::Done(Ok("tracking stopped; s starts it again".to_owned()))
            }),
            Effect::CleanUp(level) => self.later(move |session| {
                Message::Done(
                    session
                        .clean_up_in_detail(level)
                        .map(|outcome| format!("{} cleanup: {}", level.name(), outcome.summary())),
                )
            }),
            Effect::Export(path) => self.later(move |session| Message::Done(export(session, &path))),
            Effect::Diagnose(focus) => self.later(move |session| Message::Done(diagnose(session, focus))),
            Effect::Snapshot => self.later(|session| {
                session.snapshot().map_or_else(|why| Message::Done(Err(why)), Message::Snapshot)
            }),
            // These act on the screen, and the loop has seen to them.
            Effect::Quit | Effect::Suspend | Effect::Announce(_) => {}
        }
    }

    fn set_thresholds(&mut self, thresholds: Thresholds, save: bool) {
        let current = self.session.thresholds();
        let switched = thresholds.auto_cleanup != current.auto_cleanup;
        let before = self.unsaved_since.take().unwrap_or(current);
        self.unsaved_since = (!save).then(|| before.clone());
        if let Err(error) = self.session.set_thresholds(thresholds.clone()) {
            return self.answer(Err(error.0));
        }
        let applied = match self.session.recorders() {
            0 => "thresholds applied".to_owned(),
            jobs => format!("thresholds applied, also in {}", count(jobs as u64, "running job")),
        };
        match (self.config_file.clone(), self.session.cleanup_unreachable()) {
            (Some(file), _) if save => self.later(move |_| {
                Message::Done(
                    config::save_thresholds(&file, &before, &thresholds)
                        .map(|()| format!("{applied}, and saved to {}", file.display()))
                        .map_err(|why| format!("{applied}, but {why}")),
                )
            }),
            (None, _) if save => self.answer(Err(format!(
                "{applied}, but there is no home folder to save in; pass --config FILE"
            ))),
            _ if !switched => {
                self.answer(Ok(format!("{applied}; Ctrl-S in the editor also saves them")));
            }
            _ if !thresholds.auto_cleanup => self.answer(Ok("automatic cleanup is off".to_owned())),
            (_, Some(why)) => self.answer(Err(format!("automatic cleanup is on, but: {why}"))),
            (_, None) => self.answer(Ok("automatic cleanup is on".to_owned())),
        }
    }

    fn answer(&self, outcome: Result<String, String>) {
        self.answers.send(Incoming::Message(Message::Done(outcome))).ok();
    }

    fn later(&self, work: impl FnOnce(&TrackerSession) -> Message + Send + 'static) {
        let (session, answers) = (Arc::clone(&self.session), self.answers.clone());
        std::thread::spawn(move || answers.send(Incoming::Message(work(&session))).ok());
    }
}

fn export(session: &TrackerSession, path: &Path) -> Result<String, String> {
    if path.exists() {
        return Err(format!("{} exists and was left alone; choose another name", path.display()));
    }
    let written = session.export(path).map_err(|error| error.0)?;
    let partial = session.statistics().dropped_events > 0;
    let more = if partial { " (the latest; `stormlog-tui export` converts a whole recording)" } else { "" };
    Ok(format!("exported {} to {}{more}", count(written as u64, "event"), path.display()))
}

fn diagnose(session: &TrackerSession, focus: Option<SeriesId>) -> Result<String, String> {
    let diagnosis = session.read(|tracked| {
        Diagnosis::of(&tracked.store, &tracked.analyst, &tracked.processes, &tracked.warnings(), focus)
    });
    diagnosis.write(None).map(|folder| format!("diagnostic bundle written to {}", folder.display()))
}
