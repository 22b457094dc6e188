//! Turning one table after another into events, each sample once.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::table::{Exporter, Key, Table, Values};
use crate::model::{Event, EventKind, Origin, Timestamp};
use crate::source::remote::{Skew, lost, regained};

const STALE: &str = "Prometheus has no current figures for it: its exporter is down, or has dropped it";

/// Times are the server's.
#[derive(Debug)]
struct Known {
    origin: Arc<Origin>,
    /// The time of its last event.
    sent: Option<Timestamp>,
    /// The time of the sample that was current when it was met, where its history ends.
    met: Option<Timestamp>,
    lost: bool,
}

#[derive(Debug, Default)]
pub struct Fleet {
    devices: BTreeMap<Key, Known>,
    /// The UUIDs of the cards that our own exporter reports, for which DCGM's figures are passed over.
    covered: HashSet<String>,
}

impl Fleet {
    pub fn len(&self) -> usize {
        self.devices.len()
    }

    pub fn is_empty(&self) -> bool {
        self.devices.is_empty()
    }

    /// Takes note of the devices that are new.
    pub fn meet(&mut self, table: &Table) {
        for (key, row) in &table.0 {
            if self.devices.contains_key(key) {
                continue;
            }
            let origin = Arc::new(key.origin(row));
            match (key.exporter(), &origin.device.uuid) {
                (Exporter::Dcgm, Some(uuid)) if self.covered.contains(uuid) => continue,
                (Exporter::Ours, Some(uuid)) if row.scraped.is_some() => {
                    self.covered.insert(uuid.clone());
                }
                _ => {}
            }
            self.devices.insert(key.clone(), Known { origin, sent: None, met: row.scraped, lost: false });
        }
    }

    /// The events of a stretch of history, in the order of time.
    pub fn past(&mut self, table: &Table, step: Duration, skew: Skew) -> Vec<Event> {
        self.meet(table);
        let mut events = Vec::new();
        for (key, row) in &table.0 {
            let Some(known) = self.devices.get_mut(key) else { continue };
            let met = known.met;
            let earlier = row.values.iter().filter(|(time, _)| met.is_none_or(|met| **time < met));
            events.extend(earlier.filter_map(|(time, values)| known.sample(*time, *values, step, skew)));
        }
        events.sort_by_key(|event| event.time);
        events
    }

    /// The samples that are new, and the devices that have gone stale or come back.
    pub fn present(&mut self, table: &Table, interval: Duration, skew: Skew) -> Vec<Event> {
        let mut events = Vec::new();
        for (key, known) in &mut self.devices {
            let current = table.0.get(key).and_then(|row| {
                let (asked, values) = row.values.last_key_value()?;
                values.figures().map(|_| (row.scraped.unwrap_or(*asked), *values))
            });
            if let Some((time, values)) = current {
                let Some(sample) = known.sample(time, values, interval, skew) else { continue };
                events.extend(std::mem::take(&mut known.lost).then(|| regained(&known.origin, sample.time)));
                events.push(sample);
            } else if !std::mem::replace(&mut known.lost, true) {
                // Dated by its last sample, so that a session that took its place replaces it.
                let time = known.sent.map_or_else(Timestamp::now, |sent| skew.apply(sent));
                events.push(lost(&known.origin, time, STALE));
            }
        }
        events
    }
}

impl Known {
    fn sample(&mut self, time: Timestamp, values: Values, interval: Duration, skew: Skew) -> Option<Event> {
        let (reading, extras) = values.figures().filter(|_| self.sent < Some(time))?;
        self.sent = Some(time);
        if self.origin.interval != interval {
            self.origin = Arc::new(Origin { interval, ..(*self.origin).clone() });
        }
        let beside = self.origin.device.pool != crate::model::Pool::Device;
        let kind = if beside { EventKind::LimitSample } else { EventKind::Sample };
        let event = Event::new(skew.apply(time), kind, Arc::clone(&self.origin)).with_reading(reading);
        Some(Event { extras: extras.map(Arc::new), ..event })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::api::Series;
    use super::super::table::METRICS;
    use super::*;
    use crate::model::Bytes;
    use crate::testing::{at, seeded};

    /// A table from rows of a metric's name, `label=value` pairs and a value, all scraped at `seconds`.
    fn table(seconds: f64, rows: &[(&str, &str, f64)]) -> Table {
        let mut table = Table::default();
        for (name, labels, value) in rows {
            let pairs = labels.split(' ').filter_map(|pair| pair.split_once('='));
            let labels = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
            let metric = METRICS.iter().find(|metric| metric.name.contains(name)).unwrap();
            table.add(metric, vec![Series { labels, points: vec![(at(seconds), *value)] }]);
        }
        table.0.values_mut().for_each(|row| row.scraped = Some(at(seconds)));
        table
    }

    fn poll(fleet: &mut Fleet, table: &Table) -> Vec<Event> {
        fleet.meet(table);
        fleet.present(table, Duration::from_secs(15), Skew::default())
    }

    #[test]
    fn dcgm_counts_in_mib_and_its_reserved_is_the_drivers() {
        let card = "Hostname=a gpu=3 UUID=GPU-1";
        let rows = [("FB_USED", card, 600.0), ("FB_FREE", card, 300.0), ("FB_RESERVED", card, 100.0)];
        let [event] = &poll(&mut Fleet::default(), &table(0.0, &rows))[..] else { panic!() };
        let (reading, mib) = (event.reading, |count| Some(Bytes::mib(count)));
        assert_eq!(
            [reading.used, event.limit(), reading.total, reading.reserved],
            [mib(600), mib(900), mib(1000), None]
        );
        assert_eq!((event.origin.host.as_str(), event.device_label().as_str()), ("a", "cuda:3"));
    }

    #[test]
    fn a_card_is_one_device_however_often_it_is_reported() {
        let rows = [
            ("FB_USED", "instance=a:9400 gpu=0 UUID=GPU-1 pod=x", 1.0),
            ("FB_USED", "instance=a:9400 gpu=0 UUID=GPU-1 pod=y", 1.0),
            ("FB_USED", "Hostname=b gpu=0 UUID=GPU-2 GPU_I_ID=1", 1.0),
            ("FB_USED", "Hostname=b gpu=0 UUID=GPU-2 GPU_I_ID=2", 1.0),
            ("FB_USED", "Hostname=c gpu=0 UUID=GPU-3", 1.0),
            ("used_bytes", "exported_host=c host=target device=cuda:0", 1.0),
            ("info", "exported_host=c host=target device=cuda:0 uuid=GPU-3", 1.0),
        ];
        let events = poll(&mut Fleet::default(), &table(0.0, &rows));
        let names: Vec<_> =
            events.iter().map(|event| format!("{} {}", event.origin.host, event.device_label())).collect();
        assert_eq!(names, ["c cuda:0", "a cuda:0", "b mig:0.1", "b mig:0.2"]);
    }

    #[test]
    fn a_stale_or_blank_series_is_a_gap_and_no_sample_comes_twice() {
        let mut fleet = Fleet::default();
        let mut kinds = |seconds, value: Option<f64>| {
            let rows = Vec::from_iter(value.map(|value| ("FB_USED", "gpu=0", value)));
            poll(&mut fleet, &table(seconds, &rows))
                .iter()
                .map(Event::event_type)
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_eq!(kinds(0.0, Some(5.0)), "sample");
        assert_eq!(kinds(0.0, Some(5.0)), "");
        assert_eq!(kinds(15.0, None), "collector_degraded");
        for blank in [f64::NAN, -1.0, 9.223_372_036_854_776e18] {
            assert_eq!(kinds(30.0, Some(blank)), "");
        }
        assert_eq!(kinds(45.0, Some(5.0)), "collector_recovered sample");
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn any_labels_and_values_give_one_event(
            name in prop::sample::select(vec!["FB_USED", "used_bytes", "allocated", "limit", "info"]),
            labels in "((device|rank|gpu|index|pool|world_size|instance|host)=(4294967295|-1|cuda:|:|shm|\\PC{0,3}) ){0,5}",
            value in any::<f64>(),
        ) {
            let events = poll(&mut Fleet::default(), &table(0.0, &[(name, &labels, value)]));
            prop_assert_eq!(events.len(), 1);
            prop_assert!(serde_json::from_str::<serde_json::Value>(&events[0].to_json()).is_ok());
        }
    }
}
