//! A PyTorch memory snapshot, as `torch.cuda.memory._dump_snapshot` saves it.

mod state;
mod timeline;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use self::state::{DeviceState, Trace};
use self::timeline::Timeline;
use super::parser::{Output, Parser, card};
use super::pickle::Unpickler;
use super::pickle::objects::{Action, Object, Objects, Value};
use crate::model::{Body, Bytes, Census, CensusTrigger, Event, EventKind, Extras, MemorySnapshot, Reading};

const MOST_DEVICES: usize = 256;
/// So many lines go into the Holders view.
const HOLDERS: usize = 200;

#[derive(Default)]
pub struct SnapshotFile {
    pickle: Unpickler,
    /// Once it has been read: the keys that it has.
    keys: Option<Vec<String>>,
}

impl Parser for SnapshotFile {
    fn feed(&mut self, bytes: &[u8], out: &mut Output) -> io::Result<usize> {
        if self.keys.is_some() {
            return Ok(bytes.len());
        }
        let used = self.pickle.feed(bytes)?;
        if let Some(root) = self.pickle.root {
            let objects = std::mem::take(&mut self.pickle).objects;
            // `memory_snapshot()` gives the segments alone.
            let segments = Some(objects.list(root))
                .filter(|list| !list.is_empty())
                .unwrap_or(objects.list(objects.get(root, "segments")));
            write(&objects, segments, root, out);
            let keys = objects.pairs(root).iter().filter_map(|(key, _)| objects.text(*key)).take(8);
            self.keys = Some(keys.map(str::to_owned).collect());
        }
        Ok(used)
    }

    /// The segments come first. A part of a trace cannot be undone from them.
    fn finish(&mut self, _: &[u8], out: &mut Output) -> Option<String> {
        if self.keys.is_some() {
            return None;
        }
        let objects = &self.pickle.objects;
        let all = (0..objects.all.len() as u32).map(Value::Object);
        let segments: Vec<_> = all.filter(|it| objects.get(*it, "total_size") != Value::Other).collect();
        write(objects, &segments, Value::Other, out);
        Some("it is cut off, so only the segments before the cut were read, and no timeline".to_owned())
    }

    fn contents(&self) -> String {
        match self.keys.as_deref() {
            None => "it is a pickle that is cut off before its first segment".to_owned(),
            Some(keys) if keys.iter().any(|key| key == "segments") => {
                "it is a memory snapshot with no segment and no event".to_owned()
            }
            Some([]) => "it is a pickle of plain data, and no memory snapshot".to_owned(),
            Some(keys) => {
                format!("it is a pickle of a dict with {}, and no memory snapshot", keys.join(", "))
            }
        }
    }
}

fn write(objects: &Objects, segments: &[Value], root: Value, out: &mut Output) {
    let mut devices: BTreeMap<usize, DeviceState> = BTreeMap::new();
    // A pickle can list one segment any number of times.
    let mut seen = foldhash::HashSet::default();
    for &segment in segments {
        let blocks = objects.get(segment, "blocks");
        let device =
            usize::try_from(objects.get(segment, "device").number()).ok().filter(|it| *it < MOST_DEVICES);
        if let (Value::Object(id), Some(device)) = (blocks, device)
            && seen.insert(id)
        {
            devices.entry(device).or_default().add_segment(segment, objects);
        }
    }
    let traces = objects.list(objects.get(root, "device_traces"));
    let places = |device: usize| match traces.get(device).and_then(|trace| objects.object(*trace)) {
        Some(Object::Trace(places)) => &places[..],
        _ => &[],
    };
    for device in (0..traces.len().min(MOST_DEVICES)).filter(|device| places(*device).len() > 1) {
        devices.entry(device).or_default();
    }
    let annotations = objects.list(objects.get(root, "external_annotations"));
    for (device, state) in &devices {
        write_device(
            *device as i32,
            state,
            &Trace::new(places(*device), &objects.entries),
            annotations,
            objects,
            out,
        );
    }
}

fn write_device(
    device: i32,
    state: &DeviceState,
    trace: &Trace,
    annotations: &[Value],
    objects: &Objects,
    out: &mut Output,
) {
    let (origin, levels, count) =
        (out.origin("snapshot", None, card(device)), state.levels(trace), trace.places.len());
    let has_allocations = trace.all().any(|entry| entry.action == Action::Allocate);
    let peak = (0..=count).rev().max_by_key(|at| levels[*at]).filter(|_| has_allocations);
    let summary = MemorySnapshot {
        peak_allocated: peak.map(|at| Bytes(levels[at])),
        sites: state.sites_after(count, trace, objects),
        sites_at_peak: peak.map(|at| state.sites_after(at, trace, objects)).unwrap_or_default(),
        ..state.summary.clone()
    };
    let time = if has_allocations || trace.all().any(|entry| entry.action == Action::Oom) {
        Timeline { objects, state, trace, levels: &levels, origin: &origin }.write(annotations, out)
    } else {
        let (allocated, reserved) = (Some(summary.allocated_bytes), Some(summary.reserved_bytes));
        out.sample(
            out.file.written,
            &origin,
            Reading { allocated, reserved, ..Reading::default() },
            &Extras::default(),
        );
        out.file.written
    };
    let lists = [
        (CensusTrigger::Profile, &summary.sites, Some(summary.allocated_bytes)),
        (CensusTrigger::Peak, &summary.sites_at_peak, summary.peak_allocated),
    ];
    for (trigger, sites, in_use) in lists.into_iter().filter(|(_, sites, _)| !sites.is_empty()) {
        let census =
            Census { trigger, in_use, ..Census::of_sites(0, time, &sites[..sites.len().min(HOLDERS)]) };
        out.event(
            Event::of_census(time, Arc::clone(&origin), Arc::new(census))
                .with_context("The lines that hold the memory"),
        );
    }
    let context =
        format!("Snapshot: {} allocated of {} reserved", summary.allocated_bytes, summary.reserved_bytes);
    let event = Event::new(time, EventKind::Snapshot, origin).with_context(context);
    out.event(event.with_body(Body::Snapshot(Arc::new(summary))));
}
