//! From what is new in an open file to batches of events.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Tail;
use super::parsed::Parsed;
use crate::format::decode::Batch;
use crate::format::input::{self, Counted, Growth, Input};
use crate::format::lines::Lines;
use crate::model::{Event, SessionId, Timestamp, Writer};
use crate::source::Update;
use crate::source::follow::names::{FileRole, has_extension};
use crate::source::follow::outlet::Outlet;
use crate::source::follow::pump::UNFINISHED_LINE;
use crate::source::follow::reader::{Age, Reader};
use crate::source::follow::repeats::Count;

/// An OOM bundle's events are held back, up to this many, so that the last OOM can be told.
const BUNDLE_EVENTS: usize = 1 << 14;
/// How far a file server's clock may be behind ours.
const CLOCK_SKEW: Duration = Duration::from_mins(1);

impl Tail {
    /// Gives what the user should know about the file.
    pub(super) fn read(
        &mut self,
        file: &File,
        length: u64,
        reader: &mut Reader,
    ) -> io::Result<Option<String>> {
        // A file's first lines may not yet have shown what it is.
        let is_known = self.tally.events > 0 || length > 2 * input::HEAD as u64;
        self.parsed.take_if(|parsed| !is_known || !parsed.holds_in(file));
        if !self.position.holds_in(file, length) {
            let found = self.position.find_in(file, length);
            self.previous = Some(Box::new(std::mem::replace(&mut self.position, found.unwrap_or_default())));
        }
        if self.parsed.is_none() && (self.position.offset == 0 || self.tally.events == 0) {
            let mut head = vec![0; length.min(input::HEAD as u64) as usize];
            file.read_exact_at(&mut head, 0)?;
            let growth = input::growth_of(&head, &self.defaults.path);
            self.whole = growth == Growth::Whole || self.role.is_copy() && growth == Growth::ByLines;
            if !self.is_wanted(file, reader)? {
                self.foreign = head.len() == input::HEAD;
                reader.outlet.done.fetch_add(length, Ordering::Relaxed);
                return Ok(None);
            }
            if let Growth::Parsed(kind) = growth {
                self.parsed = Some(Box::new(Parsed::new(reader.pump.tool_file(kind, &self.defaults, file))));
                self.position.count = Count::default();
            }
        }
        let (is_late, live_from) = (reader.age == Age::Live, self.live_from(file, reader));
        if let Some(parsed) = &mut self.parsed {
            let done = Arc::clone(&reader.outlet.done);
            return parsed.read(file, (length, reader.age == Age::Final), &done, &mut |mut batch| {
                self.tally.count(&batch);
                reader.repeats.drop_from(
                    &mut batch,
                    &mut self.position.count,
                    &self.path,
                    self.role,
                    is_late,
                );
                reader.outlet.batch_from(batch, live_from)
            });
        }
        if self.whole {
            self.read_whole(file, reader)
        } else {
            self.read_lines(file, length, reader.age != Age::Live, reader)
        }
    }

    /// A search finds many files that are about something else.
    fn is_wanted(&self, mut file: &File, reader: &mut Reader) -> io::Result<bool> {
        if !matches!(self.role, FileRole::Found | FileRole::FoundExport | FileRole::FoundTool) {
            return Ok(true);
        }
        file.rewind()?;
        if self.role != FileRole::FoundTool && input::looks_like_telemetry(Box::new(file)) {
            reader.has_found_telemetry = true;
            return Ok(true);
        }
        file.rewind()?;
        let is_log = has_extension(&self.path, &["log", "out", "err"]);
        let may_be_a_tool_s = self.role == FileRole::FoundTool || has_extension(&self.path, &["csv", "tsv"]);
        Ok(may_be_a_tool_s
            && !reader.has_found_telemetry
            && input::is_a_tool_s(Box::new(file), &self.defaults.path, is_log))
    }

    /// With `to_the_end`, a last record that is whole is taken without its line end.
    pub(super) fn read_lines(
        &mut self,
        file: &File,
        length: u64,
        to_the_end: bool,
        reader: &mut Reader,
    ) -> io::Result<Option<String>> {
        let (mut number, mut count) = (self.position.lines, self.position.count);
        let (is_late, live_from) = (reader.age == Age::Live, self.live_from(file, reader));
        let mut lines = self.position.lines_of(file, length, Arc::clone(&reader.outlet.done))?;
        let mut pass_on = |mut batch: Batch, outlet: &mut Outlet| {
            batch.place_after(&mut number);
            self.tally.count(&batch);
            reader.repeats.drop_from(&mut batch, &mut count, &self.path, self.role, is_late);
            reader.overlaps.check(&batch.events, &self.defaults.path, self.role == FileRole::Segment, outlet);
            reader.failures.explain(&mut batch.events);
            outlet.batch_from(batch, live_from)
        };
        let outcome =
            reader.pump.run(&mut lines, &self.defaults, &mut |batch| pass_on(batch, &mut reader.outlet));
        let (mut caveat, mut taken) = (None, 0);
        if to_the_end && outcome.is_ok() {
            match reader.pump.last_line(&lines, &self.defaults) {
                Some(batch) if reader.age == Age::Final || batch.skipped == 0 && !batch.events.is_empty() => {
                    pass_on(batch, &mut reader.outlet);
                    taken = lines.unfinished().len() as u64;
                }
                None if reader.age == Age::Final => caveat = Some(UNFINISHED_LINE.to_owned()),
                _ => {}
            }
        }
        (self.position.offset, self.position.lines) = (self.position.offset + taken, number);
        self.position.count = count;
        outcome.map(|()| caveat)
    }

    fn read_whole(&mut self, mut file: &File, reader: &mut Reader) -> io::Result<Option<String>> {
        file.rewind()?;
        self.position.count = Count::default();
        let counted = Counted { inner: file, count: Arc::clone(&reader.outlet.done) };
        let name = Arc::clone(&self.defaults.path);
        let input = input::open(Box::new(counted), &name)?;
        let earlier = (self.role.is_copy() && !matches!(input, Input::Tool(..)))
            .then(|| reader.copies.so_far(&reader.pump));
        if let Some(session) = self.defaults.session.as_deref()
            && !earlier.as_ref().is_some_and(|read| read.has_session(&session.session_id))
        {
            reader.outlet.update(Update::Session(session.clone()));
            let id = SessionId::Named(session.session_id.as_str().into());
            reader.outlet.update(Update::Writer(id, Writer::Copied));
        }
        let (mut number, mut held_back, mut last, mut has_oom) = (0, Batch::default(), None, false);
        let (is_late, live_from) = (reader.age == Age::Live, self.live_from(file, reader));
        let outcome =
            reader.pump.run_to_the_end(input, (file, &mut || false), &self.defaults, &mut |mut batch| {
                batch.place_after(&mut number);
                self.tally.count(&batch);
                if self.failure.is_some() {
                    has_oom |= batch.events.iter().any(Event::is_oom);
                    last = batch.events.last().cloned().or(last.take());
                }
                reader.repeats.drop_from(
                    &mut batch,
                    &mut self.position.count,
                    &self.path,
                    self.role,
                    is_late,
                );
                if let Some(earlier) = &earlier {
                    reader.copies.keep_new(&mut batch.events, earlier);
                } else {
                    reader.overlaps.check(
                        &batch.events,
                        &self.defaults.path,
                        self.role == FileRole::Segment,
                        &mut reader.outlet,
                    );
                }
                if self.failure.is_some() {
                    held_back.events.append(&mut batch.events);
                    batch.events.extend(
                        held_back.events.drain(..held_back.events.len().saturating_sub(BUNDLE_EVENTS)),
                    );
                }
                reader.failures.explain(&mut batch.events);
                reader.outlet.batch_from(batch, live_from)
            });
        if let Some((failure, oom)) =
            self.failure.as_ref().zip(held_back.events.iter_mut().rfind(|event| event.is_oom()))
        {
            failure.explain(oom);
        }
        if let Some((failure, last)) = self.failure.as_ref().zip(last).filter(|_| !has_oom && outcome.is_ok())
        {
            held_back.events.extend(reader.failures.untold(failure, &last));
        }
        reader.outlet.batch_from(held_back, live_from);
        outcome
    }

    /// The time from which its records are live, if any are. A file that was last written before the
    /// start, and then moved here, holds only history.
    fn live_from(&self, file: &File, reader: &Reader) -> Option<Timestamp> {
        let is_old = || {
            let written = file.metadata().and_then(|metadata| metadata.modified());
            written.is_ok_and(|time| reader.started.duration_since(time).is_ok_and(|age| age > CLOCK_SKEW))
        };
        let is_history = reader.age != Age::Live || self.tally.events == 0 && is_old();
        (!is_history).then_some(self.history_until)
    }
}
