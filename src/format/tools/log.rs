//! A job's output: the first real failure among the lines of many ranks and their launcher.

pub mod prefix;
mod signs;
mod traceback;
mod verdict;

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use foldhash::HashMap;

use self::prefix::Writer;
use self::signs::{Sign, Weight};
use self::traceback::Traceback;
use self::verdict::{Candidate, Verdict};
use super::parser::Output;
use crate::model::Timestamp;

/// So many processes' tracebacks are followed at once.
const MOST_OPEN: usize = 1024;
/// A traceback with no frame in so many of its process's lines was cut off.
const LONGEST_GAP: u32 = 40;
/// The lines of an error's message. XLA's figures and NCCL's cause come after the first.
const MESSAGE_LINES: u32 = 8;
const XLA_MESSAGE_LINES: u32 = 60;
const LONGEST_MESSAGE: usize = 8 << 10;
/// A failure with no time takes that of a line at most this far below it.
const NEAR: u64 = 5000;

pub(super) fn any_of(words: &[&str]) -> AhoCorasick {
    AhoCorasick::builder()
        .ascii_case_insensitive(true)
        .kind(Some(AhoCorasickKind::DFA))
        .build(words)
        .expect("the patterns are few and short")
}

static FAILURE: LazyLock<AhoCorasick> = LazyLock::new(|| any_of(&signs::MARKS));
static STEP: LazyLock<AhoCorasick> = LazyLock::new(|| {
    any_of(&["loss", "step ", "step:", "step=", "epoch", "iter ", "iteration", "it/s", "s/it"])
});

/// Where a line's time comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Timing {
    /// A logger wrote it, so the line is no part of an error's message.
    InTheLine,
    /// The file keeps it beside the line.
    Recorded,
    EarlierLine,
}

enum Open {
    /// With the candidate that it will be, and whether the program says that it goes on.
    Traceback(Traceback, Candidate, bool),
    /// With the number of lines that may still be added.
    Message(Candidate, u32),
}

#[derive(Default)]
pub struct JobLog {
    lines: u64,
    /// How many lines have told of a step, since the first failure.
    steps: u64,
    open: HashMap<Writer, Open>,
    /// The rank that torchrun's summary has come to.
    summarised: Option<u32>,
    /// The last line announced a traceback that the program survives.
    is_ignored: bool,
    /// Whether a failure waits for a later line's time.
    wants_time: bool,
    verdict: Verdict,
}

impl JobLog {
    pub fn has_failed(&self) -> bool {
        !self.verdict.is_empty() || !self.open.is_empty()
    }

    pub fn is_within_a_traceback(&self) -> bool {
        self.open
            .values()
            .any(|open| matches!(open, Open::Traceback(traceback, ..) if traceback.other_lines < 3))
    }

    /// `time` is the last that the file gave.
    pub fn line(&mut self, line: &str, timing: Timing, time: impl Fn() -> Option<Timestamp>) {
        self.lines += 1;
        let is_stamped = timing == Timing::InTheLine;
        if is_stamped && std::mem::take(&mut self.wants_time) {
            self.set_times(time());
        }
        let is_ignored = std::mem::replace(
            &mut self.is_ignored,
            line.contains("Exception ignored") || line.ends_with("Logging error ---"),
        );
        let has_mark = FAILURE.is_match(line);
        if !has_mark && self.open.is_empty() {
            self.steps += u64::from(!self.verdict.is_empty() && STEP.is_match(line));
            return;
        }
        let (writer, text) = prefix::split(line);
        self.verdict.has_assertion |=
            has_mark && (line.contains("Assertion `") || line.contains("device-side assert triggered"));
        let (rank, lines, steps) = (writer.rank.or(self.summarised), self.lines, self.steps);
        let candidate = || Candidate {
            rank,
            weight: Weight::Error,
            exception: None,
            ending: None,
            site: None,
            has_traceback: false,
            time: time(),
            is_timed: timing != Timing::EarlierLine,
            line: lines,
            steps,
        };
        if let Some(traceback) = has_mark.then(|| Traceback::starting_in(text)).flatten() {
            let is_ignored = is_ignored || text.contains("WARN") || text.contains("] W");
            self.close(writer);
            if self.open.len() < MOST_OPEN {
                self.open.insert(
                    writer,
                    Open::Traceback(traceback, Candidate { has_traceback: true, ..candidate() }, is_ignored),
                );
            }
        } else if !self.add_to_open(writer, text, is_stamped) {
            self.steps += u64::from(STEP.is_match(line));
            if has_mark {
                self.sign(writer, text, candidate);
            }
        }
        // A process that has died adds nothing more.
        if self.lines.is_multiple_of(1024) {
            self.close_where(|open| matches!(open, Open::Message(it, _) | Open::Traceback(_, it, _) if lines - it.line > 20_000));
        }
    }

    /// Whether the line is a frame or an exception of its process's traceback, and so nothing else.
    fn add_to_open(&mut self, writer: Writer, text: &str, is_stamped: bool) -> bool {
        match self.open.remove(&writer) {
            None => false,
            Some(Open::Traceback(mut traceback, candidate, is_ignored)) => {
                let Some(error) = traceback.add(text) else {
                    let is_within = traceback.other_lines == 0 || text.contains("    ");
                    if traceback.other_lines < LONGEST_GAP {
                        self.open.insert(writer, Open::Traceback(traceback, candidate, is_ignored));
                    }
                    return is_within;
                };
                if !is_ignored {
                    let found = Candidate {
                        site: traceback.site,
                        line: self.lines,
                        exception: Some(error),
                        ..candidate
                    };
                    self.begin_message(writer, found);
                }
                true
            }
            Some(Open::Message(mut candidate, left)) => {
                let is_other = is_stamped
                    || text.starts_with("===")
                    || text.starts_with("srun: ")
                    || text.starts_with("slurmstepd");
                if let Some(error) = candidate
                    .exception
                    .as_mut()
                    .filter(|error| !is_other && error.message.len() < LONGEST_MESSAGE)
                {
                    error.message.extend(["\n", &text[..text.floor_char_boundary(LONGEST_MESSAGE)]]);
                }
                self.open.insert(writer, Open::Message(candidate, left - 1));
                if left == 1 || is_other {
                    self.close(writer);
                }
                false
            }
        }
    }

    fn begin_message(&mut self, writer: Writer, mut candidate: Candidate) {
        let Some(error) = &mut candidate.exception else { return };
        error.message.truncate(error.message.floor_char_boundary(LONGEST_MESSAGE));
        let lines =
            if error.message.contains("RESOURCE_EXHAUSTED") { XLA_MESSAGE_LINES } else { MESSAGE_LINES };
        candidate.weight = signs::weight_of(error);
        self.wants_time |= !candidate.is_timed;
        self.close(writer);
        if self.open.len() < MOST_OPEN {
            self.open.insert(writer, Open::Message(candidate, lines));
        }
    }

    fn sign(&mut self, writer: Writer, text: &str, candidate: impl Fn() -> Candidate) {
        if let Some(after) = text.trim_start().strip_prefix("rank      : ") {
            self.summarised = after.split(' ').next().and_then(|rank| rank.parse().ok());
        } else if let Some(at) = text.find("memory: usage ").filter(|_| self.verdict.facts.is_empty()) {
            self.verdict.facts.push(format!("The kernel's count for its cgroup's {:.80}", &text[at..]));
        }
        match signs::read(text) {
            // The line may be part of the message of an error that is still being read.
            Some(Sign::Error(_)) if matches!(self.open.get(&writer), Some(Open::Message(it, _)) if it.has_traceback) =>
                {}
            Some(Sign::Error(error)) => {
                self.begin_message(writer, Candidate { exception: Some(error), ..candidate() });
            }
            Some(Sign::Ending(weight, ending)) => {
                self.close_messages();
                let found = candidate();
                self.wants_time |= !found.is_timed;
                self.verdict.add(Candidate {
                    weight,
                    ending: Some(ending),
                    rank: found.rank.or(prefix::rank_in(text)),
                    ..found
                });
            }
            None => {}
        }
    }

    /// A launcher reports a failure within moments, and with the time.
    fn set_times(&mut self, time: Option<Timestamp>) {
        let open = self
            .open
            .values_mut()
            .filter_map(|open| if let Open::Message(it, _) = open { Some(it) } else { None });
        for candidate in
            self.verdict.all_mut().chain(open).filter(|it| !it.is_timed && self.lines - it.line <= NEAR)
        {
            (candidate.time, candidate.is_timed) = (time, time.is_some());
        }
    }

    /// Messages are judged in the order of their lines, so those that began earlier end too.
    fn close(&mut self, writer: Writer) {
        if let Some(Open::Message(candidate, _)) = self.open.get(&writer) {
            let last = candidate.line;
            self.close_where(|open| matches!(open, Open::Message(it, _) if it.line <= last));
        }
    }

    fn close_messages(&mut self) {
        self.close_where(|open| matches!(open, Open::Message(..)));
    }

    fn close_where(&mut self, has_ended: impl Fn(&Open) -> bool) {
        let ended = self.open.extract_if(|_, open| has_ended(open));
        let mut ended: Vec<_> = ended
            .filter_map(|(_, open)| if let Open::Message(it, _) = open { Some(it) } else { None })
            .collect();
        ended.sort_by_key(|candidate| candidate.line);
        for mut candidate in ended {
            let told = candidate.exception.as_ref().filter(|_| candidate.weight == Weight::Launcher);
            if let Some(name) = told.and_then(|error| signs::signal(error.message.lines().next()?)) {
                (candidate.weight, candidate.ending) =
                    (Weight::Signal, Some(format!("was killed by {name}")));
            }
            self.verdict.add(Candidate { steps: self.steps, ..candidate });
        }
    }

    /// Gives the events for what has been found since the last call.
    pub fn report(&mut self, out: &mut Output) {
        self.close_messages();
        self.verdict.report(self.steps, out);
    }
}
