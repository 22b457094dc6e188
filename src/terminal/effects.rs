//! Carries out what `update` decided. Whatever can block gets a thread, and answers by message.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use super::input::Incoming;
use crate::app::{ActionResult, Effect, Message};
use crate::config::{self, Settings};
use crate::job::Inspection;
use crate::model::text::count;
use crate::model::{SeriesId, Thresholds, Typed};
use crate::output::export::{self, ExportError};
use crate::session::TrackerSession;
use crate::store::Cursor;

pub struct Effects {
    session: Arc<TrackerSession>,
    config_file: Option<PathBuf>,
    /// The thresholds of the config file alone and under the flags, as this dashboard started.
    at_start: Option<(Thresholds, Thresholds)>,
    /// Thresholds without and with this dashboard's unsaved edits. Those of others are in neither.
    unsaved: Arc<Mutex<Option<(Thresholds, Thresholds)>>>,
    /// Lines for the job, which must arrive in order. Its thread starts with the first.
    input: Option<mpsc::Sender<Typed>>,
    /// They end with the dashboard.
    inspections: Arc<Mutex<Vec<Inspection>>>,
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
            at_start: settings
                .config_file
                .as_deref()
                .and_then(thresholds_in)
                .map(|written| (written, settings.thresholds.clone())),
            unsaved: Arc::default(),
            input: None,
            inspections: Arc::default(),
            answers,
        }
    }

    pub fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::SetThresholds { thresholds, save } => self.set_thresholds(&thresholds, save),
            Effect::ClearEvents => {
                self.session.clear_events();
                self.answer(ActionResult::Done("events cleared; the charts keep their history".to_owned()));
            }
            Effect::Signal { target, signal, name } => {
                let sent = crate::collect::signal::send(target, signal);
                self.answer(ActionResult::of(sent.map(|()| format!("sent {name} to pid {}", target.pid))));
            }
            Effect::Inspect(process) => {
                let (inspections, config) = (Arc::clone(&self.inspections), self.config_file.clone());
                self.later(move |_| {
                    let started = Inspection::of(process, config.filter(|file| file.is_file()));
                    Message::Done(ActionResult::of(started.map(|inspection| {
                        let text = format!(
                            "inspecting pid {} until you quit, as run {}",
                            process.pid, inspection.run.id
                        );
                        inspections.lock().push(inspection);
                        text
                    })))
                });
            }
            Effect::Track(true) => self.later(|session| {
                Message::Done(ActionResult::of(session.begin().map(|()| "tracking started".to_owned())))
            }),
            Effect::Track(false) => self.later(|session| {
                session.stop();
                Message::Done(ActionResult::Done("tracking stopped; s starts it again".to_owned()))
            }),
            Effect::CleanUp(level) => self.later(move |session| {
                let outcome = session.clean_up_in_detail(level);
                Message::Done(ActionResult::of(
                    outcome.map(|outcome| format!("{} cleanup: {}", level.name(), outcome.summary())),
                ))
            }),
            Effect::Export(path) => {
                self.later(move |session| Message::Done(ActionResult::of(export(session, &path))));
            }
            Effect::Diagnose(focus) => self.later(move |session| Message::Done(diagnose(session, focus))),
            Effect::Snapshot => self.later(|session| {
                session.snapshot().map_or_else(
                    |why| Message::Done(ActionResult::Failed(why.to_string())),
                    Message::Snapshot,
                )
            }),
            Effect::LoadJob(name) => self.session.load_job(&name),
            Effect::SendInput(typed) => self.send_input(typed),
            // These act on the screen, and the loop has seen to them.
            Effect::Quit | Effect::Suspend | Effect::Announce(_) => {}
        }
    }

    fn set_thresholds(&mut self, thresholds: &Thresholds, save: bool) {
        let current = self.session.thresholds();
        let switched = thresholds.auto_cleanup != current.auto_cleanup;
        if let Err(error) = self.session.set_thresholds(thresholds.clone()) {
            return self.answer(ActionResult::Failed(error.to_string()));
        }
        if *thresholds != current {
            let mut unsaved = self.unsaved.lock();
            let (_, edited) = unsaved.get_or_insert_with(|| (current.clone(), current.clone()));
            *edited = edited.with_changes(&current, thresholds);
        }
        let applied = match self.session.recorders() {
            0 => "thresholds applied".to_owned(),
            jobs => format!("thresholds applied, also in {}", count(jobs as u64, "running job")),
        };
        match (self.config_file.clone(), self.session.cleanup_unreachable()) {
            (Some(file), _) if save => self.save(file, applied),
            (None, _) if save => self.answer(ActionResult::Failed(format!(
                "{applied}, but there is no home folder to save in; pass --config FILE"
            ))),
            _ if !switched => {
                self.answer(ActionResult::Done(format!("{applied}; Ctrl-S in the editor also saves them")));
            }
            _ if !thresholds.auto_cleanup => {
                self.answer(ActionResult::Done("automatic cleanup is off".to_owned()));
            }
            (_, Some(why)) => {
                self.answer(ActionResult::Failed(format!("automatic cleanup is on, but: {why}")));
            }
            (_, None) => self.answer(ActionResult::Done("automatic cleanup is on".to_owned())),
        }
    }

    /// Saves the edits or, with none, the levels that flags gave, unless the file's have changed since.
    fn save(&self, file: PathBuf, applied: String) {
        let (unsaved, at_start) = (Arc::clone(&self.unsaved), self.at_start.clone());
        let edits = unsaved.lock().clone();
        self.later(move |_| {
            let flags = || {
                at_start.filter(|(written, given)| {
                    written != given && thresholds_in(&file).as_ref() == Some(written)
                })
            };
            let Some((before, after)) = edits.clone().or_else(flags) else {
                return Message::Done(ActionResult::Done(format!(
                    "no level was changed, so {} stays as it is",
                    file.display()
                )));
            };
            let saved = config::save_thresholds(&file, &before, &after);
            unsaved.lock().take_if(|now| saved.is_ok() && Some(&*now) == edits.as_ref());
            Message::Done(match saved {
                Ok(()) => ActionResult::Done(format!("{applied}, and saved to {}", file.display())),
                Err(why) => ActionResult::Failed(format!("{applied}, but {why}")),
            })
        });
    }

    fn send_input(&mut self, typed: Typed) {
        let input = self.input.get_or_insert_with(|| {
            let ((sender, lines), session, answers) =
                (mpsc::channel(), Arc::clone(&self.session), self.answers.clone());
            std::thread::spawn(move || {
                for refusal in lines.iter().filter_map(|typed| session.send_input(&typed).err()) {
                    answers
                        .send(Incoming::Message(Message::Done(ActionResult::Failed(refusal.to_string()))))
                        .ok();
                }
            });
            sender
        });
        input.send(typed).ok();
    }

    fn answer(&self, result: ActionResult) {
        self.answers.send(Incoming::Message(Message::Done(result))).ok();
    }

    fn later(&self, work: impl FnOnce(&TrackerSession) -> Message + Send + 'static) {
        let (session, answers) = (Arc::clone(&self.session), self.answers.clone());
        std::thread::spawn(move || answers.send(Incoming::Message(work(&session))).ok());
    }
}

/// A pipe, as in `--config <(...)`, cannot be read a second time.
fn thresholds_in(file: &Path) -> Option<Thresholds> {
    if !file.exists() {
        return Some(Thresholds::default());
    }
    file.is_file().then(|| config::load(Some(file), &[]).ok())?.map(|settings| settings.thresholds)
}

fn export(session: &TrackerSession, path: &Path) -> Result<String, ExportError> {
    let events = session.poll_at_most(Cursor::default(), usize::MAX).events;
    let path = export::write_new(path, &events)?;
    let partial = session.statistics().dropped_events > 0;
    let more = if partial { " (the latest; `stormlog-tui export` converts a whole recording)" } else { "" };
    Ok(format!("exported {} to {}{more}", count(events.len() as u64, "event"), path.display()))
}

fn diagnose(session: &TrackerSession, focus: Option<SeriesId>) -> ActionResult {
    let diagnosis = session.read(|tracked| tracked.diagnosis(focus));
    ActionResult::of(
        diagnosis.write(None).map(|folder| format!("diagnostic bundle written to {}", folder.display())),
    )
}
