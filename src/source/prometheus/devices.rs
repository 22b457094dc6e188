//! Turning one table after another into events, each sample once.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::api::MetricSeries;
use super::table::{DeviceKey, ExporterKind, MetricTable, Values};
use crate::model::{Event, EventKind, Origin, Timestamp};
use crate::source::remote::{Skew, given_up, lost, regained};

const STALE: &str = "Prometheus has no current figures for it: its exporter is down, or has dropped it";
/// Nothing tells a job's end from an exporter's failure, so this much absence is taken for an end.
const GONE_AFTER: Duration = Duration::from_mins(10);
const GONE: &str = "Prometheus no longer has it";
const RELEASED: &str = "no selected pod uses it any more";

/// Times are the server's.
#[derive(Debug)]
struct ScrapedDevice {
    origin: Arc<Origin>,
    /// The time of its last event.
    sent: Option<Timestamp>,
    /// The time of the sample that was current when it was met, where its history ends.
    met: Option<Timestamp>,
    /// When it was last among the current series, be it without figures.
    listed: Option<Timestamp>,
    lost: bool,
    /// It needs a `start`, since its session may be one that has stopped.
    is_late: bool,
}

#[derive(Debug, Default)]
pub struct ScrapedDevices {
    devices: BTreeMap<DeviceKey, ScrapedDevice>,
    /// The UUIDs of the cards that our own exporter reports, for which DCGM's figures are passed over.
    covered: HashSet<String>,
    has_begun: bool,
}

impl ScrapedDevices {
    pub fn len(&self) -> usize {
        self.devices.len()
    }

    pub fn is_empty(&self) -> bool {
        self.devices.is_empty()
    }

    /// Whether the present of any device has been told.
    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    /// Takes note of the devices that are new.
    pub fn add_devices(&mut self, table: &MetricTable) {
        for (key, row) in &table.0 {
            if self.devices.contains_key(key) {
                continue;
            }
            let origin = Arc::new(key.origin(row));
            match (key.exporter(), &origin.device.uuid) {
                (ExporterKind::Dcgm, Some(uuid)) if self.covered.contains(uuid) => continue,
                (ExporterKind::Ours, Some(uuid)) if row.scraped.is_some() => {
                    self.covered.insert(uuid.clone());
                }
                _ => {}
            }
            let (met, is_late) = (row.scraped, self.has_begun);
            let known = ScrapedDevice { origin, sent: None, met, listed: None, lost: false, is_late };
            self.devices.insert(key.clone(), known);
        }
    }

    /// The events of a stretch of history, in the order of time.
    pub fn past(&mut self, table: &MetricTable, step: Duration, skew: Skew) -> Vec<Event> {
        self.add_devices(table);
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

    /// The samples that are new, and the devices that have gone stale, come back or ended.
    pub fn present(
        &mut self,
        table: &MetricTable,
        now: Timestamp,
        interval: Duration,
        skew: Skew,
    ) -> Vec<Event> {
        self.has_begun |= !self.is_empty();
        let mut events = self.drop_absent(table, now, skew);
        for (key, known) in &mut self.devices {
            let current = table.0.get(key).and_then(|row| {
                let (asked, values) = row.values.last_key_value()?;
                values.figures().map(|_| (row.scraped.unwrap_or(*asked), *values))
            });
            if let Some((time, values)) = current {
                let Some(sample) = known.sample(time, values, interval, skew) else { continue };
                let start = || Event::start(sample.time, Arc::clone(&known.origin));
                events.extend(std::mem::take(&mut known.is_late).then(start));
                events.extend(std::mem::take(&mut known.lost).then(|| regained(&known.origin, sample.time)));
                events.push(sample);
            } else if !std::mem::replace(&mut known.lost, true) {
                events.push(lost(&known.origin, known.last_time(skew), STALE));
            }
        }
        events
    }

    /// The UUIDs of the DCGM cards that `table` lacks. One that could not be put in a query is left out.
    pub fn missing_cards(&self, table: &MetricTable) -> Vec<String> {
        let missing = self
            .devices
            .iter()
            .filter(|(key, _)| key.exporter() == ExporterKind::Dcgm && !table.0.contains_key(key));
        let is_plain = |uuid: &String| uuid.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        missing.filter_map(|(_, known)| known.origin.device.uuid.clone().filter(is_plain)).collect()
    }

    /// Stops and forgets the DCGM cards that are `reported`, and yet not in `table`.
    pub fn release(&mut self, reported: &[MetricSeries], table: &MetricTable, skew: Skew) -> Vec<Event> {
        self.has_begun |= !self.is_empty();
        let keys = reported.iter().map(|series| DeviceKey::of(ExporterKind::Dcgm, &series.labels));
        let released =
            keys.filter(|key| !table.0.contains_key(key)).filter_map(|key| self.devices.remove(&key));
        released
            .flat_map(|known| given_up(&known.origin, known.last_time(skew), known.lost, RELEASED))
            .collect()
    }

    /// Stops and forgets the devices that have long been absent.
    fn drop_absent(&mut self, table: &MetricTable, now: Timestamp, skew: Skew) -> Vec<Event> {
        let mut dcgm_hosts = HashSet::new();
        for (key, known) in self.devices.iter_mut().filter(|(key, _)| table.0.contains_key(key)) {
            known.listed = Some(now);
            if key.exporter() == ExporterKind::Dcgm && !dcgm_hosts.contains(&known.origin.host) {
                dcgm_hosts.insert(known.origin.host.clone());
            }
        }
        let is_gone = |key: &DeviceKey, known: &mut ScrapedDevice| {
            // A card that is missing from among its host's others has failed, and not ended.
            let has_failed = key.exporter() == ExporterKind::Dcgm && dcgm_hosts.contains(&known.origin.host);
            !has_failed && known.listed.or(known.sent).is_none_or(|seen| now.since(seen) >= GONE_AFTER)
        };
        let gone: Vec<_> = self.devices.extract_if(.., is_gone).map(|(_, known)| known).collect();
        if !gone.is_empty() {
            let ours = self.devices.iter().filter(|(key, _)| key.exporter() == ExporterKind::Ours);
            let uuids: HashSet<_> = ours.filter_map(|(_, known)| known.origin.device.uuid.as_ref()).collect();
            self.covered.retain(|uuid| uuids.contains(uuid));
        }
        let last_sent = gone.iter().filter(|known| known.lost || known.sent.is_some());
        last_sent.flat_map(|known| given_up(&known.origin, known.last_time(skew), known.lost, GONE)).collect()
    }
}

impl ScrapedDevice {
    /// Its loss is dated by its last sample, so that a session that took its place replaces it.
    fn last_time(&self, skew: Skew) -> Timestamp {
        self.sent.map_or_else(Timestamp::now, |sent| skew.apply(sent))
    }

    fn sample(&mut self, time: Timestamp, values: Values, interval: Duration, skew: Skew) -> Option<Event> {
        let (reading, extras) = values.figures().filter(|_| self.sent < Some(time))?;
        self.sent = Some(time);
        if self.origin.interval != interval {
            self.origin = Arc::new(Origin { interval, ..(*self.origin).clone() });
        }
        let beside = self.origin.device.memory.is_limit();
        let kind = if beside { EventKind::LimitSample } else { EventKind::Sample };
        let event = Event::new(skew.apply(time), kind, Arc::clone(&self.origin)).with_reading(reading);
        Some(Event { extras: extras.map(Arc::new), ..event })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::table::METRICS;
    use super::*;
    use crate::model::Bytes;
    use crate::testing::{at, seeded};

    /// A table from rows of a metric's name, `label=value` pairs and a value, all scraped at `seconds`.
    fn table(seconds: f64, rows: &[(&str, &str, f64)]) -> MetricTable {
        let mut table = MetricTable::default();
        for (name, labels, value) in rows {
            let pairs = labels.split(' ').filter_map(|pair| pair.split_once('='));
            let labels = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
            let metric = METRICS.iter().find(|metric| metric.name.contains(name)).unwrap();
            table.add(metric, vec![MetricSeries { labels, points: vec![(at(seconds), *value)] }]);
        }
        table.0.values_mut().for_each(|row| row.scraped = Some(at(seconds)));
        table
    }

    fn poll(devices: &mut ScrapedDevices, table: &MetricTable) -> Vec<Event> {
        devices.add_devices(table);
        devices.present(table, at(0.0), Duration::from_secs(15), Skew::default())
    }

    /// The types of the events that these rows give at `seconds`.
    fn kinds(devices: &mut ScrapedDevices, seconds: f64, rows: &[(&str, &str, f64)]) -> String {
        let table = table(seconds, rows);
        devices.add_devices(&table);
        let events = devices.present(&table, at(seconds), Duration::from_secs(15), Skew::default());
        events.iter().map(Event::event_type).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn dcgm_counts_in_mib_and_its_reserved_is_the_drivers() {
        let card = "Hostname=a gpu=3 UUID=GPU-1";
        let rows = [("FB_USED", card, 600.0), ("FB_FREE", card, 300.0), ("FB_RESERVED", card, 100.0)];
        let [event] = &poll(&mut ScrapedDevices::default(), &table(0.0, &rows))[..] else { panic!() };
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
        let events = poll(&mut ScrapedDevices::default(), &table(0.0, &rows));
        let names: Vec<_> =
            events.iter().map(|event| format!("{} {}", event.origin.host, event.device_label())).collect();
        assert_eq!(names, ["c cuda:0", "a cuda:0", "b mig:0.1", "b mig:0.2"]);
    }

    #[test]
    fn a_stale_or_blank_series_is_a_gap_and_no_sample_comes_twice() {
        let mut devices = ScrapedDevices::default();
        let mut kinds = |seconds, value: Option<f64>| {
            let rows = Vec::from_iter(value.map(|value| ("FB_USED", "gpu=0", value)));
            kinds(&mut devices, seconds, &rows)
        };
        assert_eq!(kinds(0.0, Some(5.0)), "sample");
        assert_eq!(kinds(0.0, Some(5.0)), "");
        assert_eq!(kinds(15.0, None), "collector_degraded");
        for blank in [f64::NAN, -1.0, 9.223_372_036_854_776e18] {
            assert_eq!(kinds(30.0, Some(blank)), "");
        }
        assert_eq!(kinds(45.0, Some(5.0)), "collector_recovered sample");
    }

    #[test]
    fn a_job_that_stays_away_has_ended_and_starts_anew_if_it_comes_back() {
        let (mut devices, job) = (ScrapedDevices::default(), [("used_bytes", "host=a device=cuda:0", 1.0)]);
        assert_eq!(kinds(&mut devices, 0.0, &job), "sample");
        assert_eq!(kinds(&mut devices, 15.0, &[]), "collector_degraded");
        assert_eq!(kinds(&mut devices, 599.0, &[]), "");
        assert_eq!(kinds(&mut devices, 600.0, &[]), "stop collector_recovered");
        assert!(devices.is_empty() && devices.has_begun());
        assert_eq!(kinds(&mut devices, 900.0, &job), "start sample");
    }

    #[test]
    fn a_job_that_ended_long_before_the_start_was_never_lost() {
        let (mut devices, mut past) =
            (ScrapedDevices::default(), table(0.0, &[("used_bytes", "host=a", 1.0)]));
        past.0.values_mut().for_each(|row| row.scraped = None);
        devices.past(&past, Duration::from_secs(15), Skew::default());
        assert_eq!(kinds(&mut devices, 1800.0, &[]), "stop");
    }

    #[test]
    fn a_card_stays_lost_for_as_long_as_its_host_reports_others() {
        let mut devices = ScrapedDevices::default();
        let cards = [("FB_USED", "Hostname=a gpu=0", 1.0), ("FB_USED", "Hostname=a gpu=1", 1.0)];
        kinds(&mut devices, 0.0, &cards);
        assert_eq!(kinds(&mut devices, 15.0, &cards[..1]), "sample collector_degraded");
        assert_eq!(kinds(&mut devices, 9000.0, &cards[..1]), "sample");
        kinds(&mut devices, 9600.0, &[]);
        assert!(devices.is_empty());
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn any_labels_and_values_give_one_event(
            name in prop::sample::select(vec!["FB_USED", "used_bytes", "allocated", "limit", "info"]),
            labels in "((device|rank|gpu|index|pool|world_size|instance|host)=(4294967295|-1|cuda:|:|shm|\\PC{0,3}) ){0,5}",
            value in any::<f64>(),
        ) {
            let events = poll(&mut ScrapedDevices::default(), &table(0.0, &[(name, &labels, value)]));
            prop_assert_eq!(events.len(), 1);
            prop_assert!(serde_json::from_str::<serde_json::Value>(&events[0].to_json()).is_ok());
        }
    }
}
