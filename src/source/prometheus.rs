//! `--prometheus`: a fleet's figures through a Prometheus server's query API.

mod api;
mod devices;
mod error;
mod selector;
mod table;

use std::time::Duration;

use self::api::{Api, When};
use self::devices::ScrapedDevices;
pub use self::error::PrometheusError;
use self::selector::Selector;
use self::table::{DCGM_USED, METRICS, MetricTable};
use super::{Feed, Source, Update};
use super::{backoff, remote::Skew};
use crate::config::Settings;
use crate::model::{Event, SourceState, SourceStatus, Timestamp};

/// Prometheus's usual scrape interval, assumed until a series has two samples.
const USUAL_SCRAPE: Duration = Duration::from_secs(15);
/// History has at most this many points for a device, well within the API's limit of 11,000…
const MOST_POINTS: usize = 3600;
/// …and about this many for the whole fleet…
const FLEET_POINTS: usize = 1_000_000;
/// …fetched this many at a time.
const POINTS_AT_ONCE: usize = 100_000;
/// As many UUIDs as fit in the address of a query.
const CARDS_AT_ONCE: usize = 100;

pub struct Prometheus(Option<Poller>);

impl Prometheus {
    pub fn new(settings: &Settings) -> Result<Self, PrometheusError> {
        Ok(Self(Some(Poller {
            api: Api::new(settings)?,
            selector: selector::parse(settings.selector.as_deref().unwrap_or_default())?,
            backfill: settings.backfill,
            fastest: settings.interval.max(Duration::from_secs(1)),
            scrape: None,
            skew: Skew::default(),
            devices: ScrapedDevices::default(),
            last_sent: None,
        })))
    }
}

impl Source for Prometheus {
    fn start(&mut self, feed: Feed) {
        if let Some(poller) = self.0.take() {
            feed.send([poller.status(SourceState::Connecting)]);
            std::thread::spawn(move || poller.run(&feed));
        }
    }
}

struct Poller {
    api: Api,
    selector: Selector,
    backfill: Duration,
    fastest: Duration,
    /// The time between a series' samples, once measured.
    scrape: Option<Duration>,
    skew: Skew,
    devices: ScrapedDevices,
    /// The server's remark and the skew, as last sent with `Live`.
    last_sent: Option<(Option<String>, Skew)>,
}

impl Poller {
    fn run(mut self, feed: &Feed) {
        let mut failures = 0;
        loop {
            let pause = match self.poll(feed) {
                Ok(()) => {
                    failures = 0;
                    self.pause()
                }
                Err(why) => {
                    (failures, self.last_sent) = (failures + 1, None);
                    feed.send([self.status(SourceState::Failed(why.to_string()))]);
                    backoff(failures)
                }
            };
            if !feed.sleep(pause) {
                return;
            }
        }
    }

    /// Twice for each scrape, so that none is missed.
    fn pause(&self) -> Duration {
        (self.scrape.unwrap_or_default() / 2).min(USUAL_SCRAPE).max(self.fastest)
    }

    fn status(&self, state: SourceState) -> Update {
        Update::Status(SourceStatus { name: self.api.name.clone(), host: None, state })
    }

    fn poll(&mut self, feed: &Feed) -> Result<(), PrometheusError> {
        let asked = Timestamp::now();
        let now = self.api.now()?;
        self.skew.measure_between(now, asked, Timestamp::now());
        let mut current = self.fetch(When::At(now))?;
        self.date(&mut current, now)?;
        if self.scrape.is_none() {
            self.scrape = self.measure_scrape(&current, now)?;
        }
        let first = !self.devices.has_begun();
        self.devices.add_devices(&current);
        if first && let Err(why) = self.fill_in(feed, now) {
            let text = Some(format!(
                "history is missing: {why}. A shorter --backfill or a --selector asks for less"
            ));
            feed.send([Update::Warning { topic: "backfill".to_owned(), text }]);
        }
        if first && self.devices.is_empty() {
            let wanted =
                [crate::output::metrics::USED, DCGM_USED].map(|name| format!("{name}{}", self.selector));
            return Err(PrometheusError::NoSeries { server: self.api.name.clone(), wanted });
        }
        let interval = self.scrape.unwrap_or(USUAL_SCRAPE).max(self.pause());
        let mut events = self.release_cards(&current, now)?;
        events.extend(self.devices.present(&current, now, interval, self.skew));
        let mut updates =
            Vec::from_iter((!events.is_empty()).then_some(Update::Events { events, live: !first }));
        let news = (self.api.warning.take(), self.skew);
        if self.last_sent.replace(news.clone()).as_ref() != Some(&news) {
            updates.push(Update::Warning { topic: "prometheus".to_owned(), text: news.0 });
            updates.extend([self.skew.warning(&self.api.name), self.status(SourceState::Live)]);
        }
        if !updates.is_empty() {
            feed.send(updates);
        }
        Ok(())
    }

    /// Asks for each metric in turn, leaving out those of an exporter that is not there.
    fn fetch(&mut self, when: When) -> Result<MetricTable, PrometheusError> {
        let mut table = MetricTable::default();
        for metric in METRICS {
            if metric.leads || table.has(metric.exporter) {
                // A plain range query would miss the peaks between its steps, and paint over gaps.
                let query = self.selector.query(metric, |series| match when {
                    When::At(_) => series,
                    When::Range { step, .. } => format!("{}({series}[{}s])", metric.summary, step.as_secs()),
                });
                let mut found = self.api.query(&query, when)?;
                // Within a step of history, a card may have had a series of its own for only a part.
                if matches!(when, When::At(_)) {
                    table::drop_pods_shares(metric, &mut found);
                }
                table.add(metric, found);
            }
        }
        Ok(table)
    }

    /// Ends the cards that are still reported, but no longer for a selected pod. They have not failed.
    fn release_cards(
        &mut self,
        current: &MetricTable,
        now: Timestamp,
    ) -> Result<Vec<Event>, PrometheusError> {
        let missing =
            if self.selector.picks_by_pod() { self.devices.missing_cards(current) } else { Vec::new() };
        let mut reported = Vec::new();
        for uuids in missing.chunks(CARDS_AT_ONCE) {
            let query = format!("{DCGM_USED}{{UUID=~\"{}\"}}", uuids.join("|"));
            reported.extend(self.api.query(&query, When::At(now))?);
        }
        Ok(self.devices.release(&reported, current, self.skew))
    }

    /// An answer bears the time of the question, even if its sample is five minutes old.
    fn date(&mut self, current: &mut MetricTable, now: Timestamp) -> Result<(), PrometheusError> {
        for metric in current.leading() {
            let query = self.selector.query(metric, |series| format!("timestamp({series})"));
            current.date(metric, self.api.query(&query, When::At(now))?);
        }
        Ok(())
    }

    /// The median time between samples.
    fn measure_scrape(
        &mut self,
        current: &MetricTable,
        now: Timestamp,
    ) -> Result<Option<Duration>, PrometheusError> {
        for window in ["40s", "10m"] {
            let mut steps = Vec::new();
            for metric in current.leading() {
                for selector in self.selector.alternatives() {
                    let found =
                        self.api.query(&format!("{}{selector}[{window}]", metric.name), When::At(now))?;
                    let pairs = found.iter().flat_map(|series| series.points.windows(2));
                    steps.extend(pairs.map(|pair| pair[1].0.since(pair[0].0)));
                }
            }
            steps.sort_unstable();
            if let Some(median) = steps.get(steps.len() / 2) {
                return Ok(Some(*median));
            }
        }
        Ok(None)
    }

    /// Sends the history, oldest first.
    fn fill_in(&mut self, feed: &Feed, now: Timestamp) -> Result<(), PrometheusError> {
        let devices = self.devices.len().max(1);
        let points = (FLEET_POINTS / devices).clamp(60, MOST_POINTS);
        let finest = self.scrape.unwrap_or(USUAL_SCRAPE).max(self.backfill / points as u32);
        let step = Duration::from_secs_f64(finest.as_secs_f64().round().max(1.0));
        let mut left = self.backfill.as_secs().div_ceil(step.as_secs()) as u32;
        while left > 0 && !feed.is_closed() {
            let start = now.minus(step * (left - 1));
            left = left.saturating_sub((POINTS_AT_ONCE / devices).max(1) as u32);
            let past = self.fetch(When::Range { start, end: now.minus(step * left), step })?;
            let events = self.devices.past(&past, step, self.skew);
            if !events.is_empty() {
                let loading = self.status(SourceState::Loading { done: self.api.received, total: None });
                feed.send([loading, Update::Events { events, live: false }]);
            }
        }
        Ok(())
    }
}
