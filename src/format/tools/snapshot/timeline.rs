//! One device's trace as events: samples that keep every high and low, phases, and OOMs.

use std::sync::Arc;
use std::time::Duration;

use super::state::{DeviceState, Trace};
use crate::format::tools::parser::Output;
use crate::format::tools::pickle::objects::{Action, Objects, TraceEntry, Value};
use crate::model::{
    Bytes, Event, EventKind, Extras, Failure, OomCause, Origin, PhaseScope, Reading, Timestamp,
};

/// A trace is cut into about so many stretches, and each gives its lowest, highest and last level.
const STRETCHES: usize = 2000;
const MOST_MARKS: usize = 20_000;
const MOST_OOMS: usize = 16;
const ASSUMED_INTERVAL: Duration = Duration::from_millis(10);

pub struct Timeline<'a> {
    pub objects: &'a Objects,
    pub state: &'a DeviceState,
    pub trace: &'a Trace<'a>,
    /// What was allocated after each number of entries.
    pub levels: &'a [u64],
    pub origin: &'a Arc<Origin>,
}

/// An entry's place, its time, and what was reserved after it.
type Moment = (usize, Timestamp, u64);

fn time_of(microseconds: i64) -> Timestamp {
    Timestamp(microseconds.saturating_mul(1000))
}

fn reserving(entry: &TraceEntry) -> i64 {
    match entry.action {
        Action::Reserve => entry.size as i64,
        Action::Release => -(entry.size as i64),
        _ => 0,
    }
}

impl Timeline<'_> {
    /// Gives the time of the last entry.
    pub fn write(&self, annotations: &[Value], out: &mut Output) -> Timestamp {
        let (trace, count) = (self.trace, self.trace.places.len());
        let gained = trace.all().map(reserving).fold(0, i64::saturating_add);
        let first_reserved =
            self.state.summary.reserved_bytes.0.saturating_add_signed(gained.saturating_neg());
        let total = self.limit(first_reserved);
        let mut marks = self.marks(annotations).into_iter().peekable();
        let (mut reserved, mut time, mut ooms) = (first_reserved, Timestamp(i64::MIN), 0);
        let (mut stretch, mut open): (Option<[Moment; 3]>, Vec<PhaseScope>) = (None, Vec::new());
        for (at, entry) in trace.all().enumerate() {
            time = time.max(if entry.time > 0 {
                time_of(entry.time)
            } else {
                out.assumed_time(self.origin, at as u64, ASSUMED_INTERVAL)
            });
            while let Some((number, (marked, name))) = marks.next_if(|(_, (marked, _))| *marked <= time) {
                self.flush(stretch.take(), total, out);
                self.mark(number, marked, name, &mut open, out);
            }
            reserved = reserved.saturating_add_signed(reserving(entry));
            let now = (at, time, reserved);
            let [low, high, last] = stretch.get_or_insert([now; 3]);
            let level = |moment: &Moment| self.levels[moment.0 + 1];
            (*low, *high, *last) =
                (std::cmp::min_by_key(*low, now, level), std::cmp::max_by_key(now, *high, level), now);
            let is_oom = entry.action == Action::Oom && ooms < MOST_OOMS;
            if is_oom || (at + 1) % count.div_ceil(STRETCHES) == 0 {
                self.flush(stretch.take(), total, out);
            }
            if is_oom {
                ooms += 1;
                out.event(self.oom(at, time, &open));
            }
        }
        self.flush(stretch, total, out);
        for (number, (marked, name)) in marks {
            time = time.max(marked);
            self.mark(number, marked, name, &mut open, out);
        }
        time
    }

    /// A snapshot has no capacity, but at an OOM it tells how far the allocator could go.
    fn limit(&self, first_reserved: u64) -> Option<Bytes> {
        let oom = self.trace.all().position(|entry| entry.action == Action::Oom)?;
        let reserved =
            self.trace.all().take(oom).map(reserving).fold(first_reserved, u64::saturating_add_signed);
        Some(Bytes(reserved.saturating_add(self.trace.entry(oom).address)))
    }

    fn flush(&self, stretch: Option<[Moment; 3]>, total: Option<Bytes>, out: &mut Output) {
        let mut moments: Vec<_> = stretch.into_iter().flatten().collect();
        moments.sort_unstable();
        moments.dedup();
        for (at, time, reserved) in moments {
            let (allocated, reserved) = (Some(Bytes(self.levels[at + 1])), Some(Bytes(reserved)));
            out.sample(
                time,
                self.origin,
                Reading { allocated, reserved, total, ..Reading::default() },
                &Extras::default(),
            );
        }
    }

    /// The numbered times at which an annotation of this device begins, with its name, or ends.
    fn marks(&self, annotations: &[Value]) -> Vec<(usize, (Timestamp, Option<String>))> {
        let objects = self.objects;
        let began = self.trace.all().next().map_or(i64::MAX, |first| first.time);
        let is_its = |it: &&Value| objects.get(**it, "device").number() == i64::from(self.origin.device.id);
        let mark = |&annotation: &Value| {
            let name = objects.text(objects.get(annotation, "name"))?;
            let name = match name.split_once('#').map_or(name, |(kind, _)| kind) {
                "Optimizer.step" => "optimizer",
                "Optimizer.zero_grad" => "zero_grad",
                "enumerate(DataLoader)" => "data",
                "ProfilerStep" => "step",
                other => other,
            };
            let is_start = objects.text(objects.get(annotation, "stage")) == Some("START");
            // The annotations can go back further than the entries.
            let time = Some(objects.get(annotation, "time_us").number())
                .filter(|time| began > 0 && *time >= began)?;
            Some((time_of(time), is_start.then(|| name.to_owned())))
        };
        let mut marks: Vec<_> = annotations.iter().filter(is_its).filter_map(mark).take(MOST_MARKS).collect();
        marks.sort_by_key(|(time, _)| *time);
        marks.into_iter().enumerate().collect()
    }

    fn mark(
        &self,
        number: usize,
        time: Timestamp,
        name: Option<String>,
        open: &mut Vec<PhaseScope>,
        out: &mut Output,
    ) {
        let id = number as u64 + 1;
        if let Some(name) = name {
            let outer = open.last().map_or(&[][..], |outer| &outer.path[..outer.path.len().min(15)]);
            let (path, parent) = ([outer, &[name]].concat(), open.last().map(|outer| outer.id));
            let scope =
                PhaseScope { path, id, parent, thread_id: 0, thread_name: String::new(), attributes: None };
            out.event(scope.enter(time, self.origin));
            open.push(scope);
        } else if let Some(scope) = open.pop() {
            out.event(scope.exit(id, time, self.origin));
        }
    }

    fn oom(&self, at: usize, time: Timestamp, open: &[PhaseScope]) -> Event {
        let entry = self.trace.entry(at);
        let failure = Failure {
            cause: Some(OomCause::Device),
            requested: Some(Bytes(entry.size)),
            free: Some(Bytes(entry.address)),
            site: self.objects.sites[entry.site as usize].clone(),
            phase: open.last().map(|scope| scope.path.join(" / ")),
            call_sites: self.state.sites_after(at, self.trace, self.objects).into_iter().take(20).collect(),
            ..Failure::default()
        };
        Event::failed(time, EventKind::Error, Arc::clone(self.origin), failure).with_context("Out of memory")
    }
}
