//! What a parser of another tool's file implements, and where it puts its events.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;

use crate::format::decode::Batch;
use crate::model::{
    Bytes, Device, Event, EventKind, Extras, Identity, Origin, Reading, SessionId, Timestamp,
};

/// How many skipped lines a batch describes.
const EXAMPLES: usize = 10;
pub const CUT_OFF: &str = "it is cut off in the middle of a record; what came before was read";

pub trait Parser: Send {
    /// Reads the whole records at the start of `bytes`, and gives their length.
    fn feed(&mut self, bytes: &[u8], out: &mut Output) -> io::Result<usize>;

    /// Nothing more has been written for now, so what was held back is given.
    fn pause(&mut self, _: &mut Output) {}

    /// The file ends with `rest`, which is no whole record. Gives what the user should know.
    fn finish(&mut self, rest: &[u8], _: &mut Output) -> Option<String> {
        (!rest.is_empty()).then(|| CUT_OFF.to_owned())
    }

    /// For a file that gave no event: what the user must supply, if that is why.
    fn missing_option(&self) -> Option<String> {
        None
    }

    /// For such a file: what it holds instead.
    fn contents(&self) -> String;
}

/// What the user supplies for files that lack it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ImportOptions {
    pub limit: Option<Bytes>,
    /// As given to `nvidia-smi --query-gpu`.
    pub columns: Option<String>,
}

#[derive(Clone, Debug)]
pub struct FileFacts {
    pub path: Arc<str>,
    /// When it was last written.
    pub written: Timestamp,
    pub options: ImportOptions,
}

pub struct Output {
    pub file: FileFacts,
    /// Logs give local times.
    pub zone: TimeZone,
    pub host: String,
    batch: Batch,
    has_given: bool,
    has_assumed_times: bool,
}

impl Output {
    pub fn new(file: FileFacts) -> Self {
        let (zone, host) = (TimeZone::system(), "unknown".to_owned());
        Self { file, zone, host, batch: Batch::default(), has_given: false, has_assumed_times: false }
    }

    pub fn take(&mut self) -> Batch {
        std::mem::take(&mut self.batch)
    }

    pub fn is_empty(&self) -> bool {
        !self.has_given
    }

    /// `rank` is `None` where the file names none.
    pub fn origin(&self, tool: &str, rank: Option<u32>, device: Device) -> Arc<Origin> {
        let ranked = |rank: u32| Identity {
            rank,
            local_rank: rank,
            world_size: rank.saturating_add(1).max(2),
            job_id: None,
        };
        Arc::new(Origin {
            session: SessionId::Unnamed(Arc::clone(&self.file.path)),
            host: self.host.clone(),
            pid: -1,
            identity: rank.map(ranked).unwrap_or_default(),
            run: None,
            device,
            collector: format!("import.{tool}"),
            interval: Duration::ZERO,
        })
    }

    pub fn event(&mut self, event: Event) {
        self.has_given = true;
        self.batch.events.push(event);
    }

    pub fn sample(&mut self, time: Timestamp, origin: &Arc<Origin>, reading: Reading, extras: &Extras) {
        let kind = if origin.device.memory.is_limit() { EventKind::LimitSample } else { EventKind::Sample };
        let extras = (*extras != Extras::default()).then(|| Arc::new(*extras));
        self.event(Event { reading, extras, ..Event::new(time, kind, Arc::clone(origin)) });
    }

    /// A warning that leaves the verdict as it is, unless its topic is that of something unseen.
    pub fn notice(&mut self, time: Timestamp, origin: &Arc<Origin>, topic: &str, text: &str) {
        let text = format!("{}: {text}", self.file.path);
        self.event(Event::notice(time, Arc::clone(origin), topic, Some(text)));
    }

    /// The time of a series' reading number `count`, in a file that has no times.
    pub fn assumed_time(&mut self, origin: &Arc<Origin>, count: u64, apart: Duration) -> Timestamp {
        let time = self.file.written.plus(apart.saturating_mul(count.try_into().unwrap_or(u32::MAX)));
        if count > 0 && !std::mem::replace(&mut self.has_assumed_times, true) {
            let apart = crate::model::text::span(apart);
            let text = format!(
                "it has no times; its readings are shown {apart} apart, so rates and forecasts are a guess"
            );
            self.notice(time, origin, "no times", &text);
        }
        time
    }

    pub fn skip(&mut self, line: u64, reason: &str) {
        self.batch.skipped += 1;
        if self.batch.examples.len() < EXAMPLES {
            let (path, reason) = (self.file.path.to_string(), reason.to_owned());
            self.batch.examples.push(crate::model::SkippedLine { path, line, reason });
        }
    }
}

pub fn card(index: i32) -> Device {
    Device { id: index, backend: "cuda".to_owned(), ..Device::default() }
}

/// `None` for a number that is no size.
pub fn size(number: f64, unit: Bytes) -> Option<Bytes> {
    let bytes = number * unit.as_f64();
    (0.0..4e18).contains(&bytes).then(|| Bytes(bytes.round() as u64))
}

/// The whole, from a part and its percentage. A small percentage has too few digits.
pub fn whole_of(part: Option<Bytes>, percent: Option<f64>) -> Option<Bytes> {
    size(100.0 / percent.filter(|percent| (0.5..=100.0).contains(percent))?, part?)
}
