//! `--prometheus`: a fleet's figures through a Prometheus server's query API.

mod api;
mod fleet;
mod selector;
mod table;

use std::time::Duration;

use self::api::{Api, When};
use self::fleet::Fleet;
use self::table::{METRICS, Metric, Table};
use super::{Feed, Source, Update};
use super::{backoff, remote::Skew};
use crate::config::Settings;
use crate::model::{SourceState, SourceStatus, Timestamp};

/// Prometheus's usual scrape interval, assumed until a series has two samples.
const USUAL_SCRAPE: Duration = Duration::from_secs(15);
/// History has at most this many points for a device, well within the API's limit of 11,000…
const MOST_POINTS: usize = 3600;
/// …and about this many for the whole fleet…
const FLEET_POINTS: usize = 1_000_000;
/// …fetched this many at a time.
const POINTS_AT_ONCE: usize = 100_000;

pub struct Prometheus(Option<Poller>);

impl Prometheus {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        Ok(Self(Some(Poller {
            api: Api::new(settings)?,
            selector: selector::parse(settings.selector.as_deref().unwrap_or_default())?,
            backfill: settings.backfill,
            fastest: settings.interval.max(Duration::from_secs(1)),
            scrape: None,
            skew: Skew::default(),
            fleet: Fleet::default(),
            told: None,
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
    /// Label matchers in braces, or nothing.
    selector: String,
    backfill: Duration,
    fastest: Duration,
    /// The time between a series' samples, once measured.
    scrape: Option<Duration>,
    skew: Skew,
    fleet: Fleet,
    /// The server's remark and the skew, as last sent with `Live`.
    told: Option<(Option<String>, Skew)>,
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
                    (failures, self.told) = (failures + 1, None);
                    feed.send([self.status(SourceState::Failed(why))]);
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

    fn poll(&mut self, feed: &Feed) -> Result<(), String> {
        let asked = Timestamp::now();
        let now = self.api.now()?;
        self.skew.measure_between(now, asked, Timestamp::now());
        let mut current = self.fetch(When::At(now))?;
        self.date(&mut current, now)?;
        if self.scrape.is_none() {
            self.scrape = self.measure_scrape(&current, now)?;
        }
        let first = !self.fleet.has_begun();
        self.fleet.meet(&current);
        if first && let Err(why) = self.fill_in(feed, now) {
            let text = Some(format!(
                "history is missing: {why}. A shorter --backfill or a --selector asks for less"
            ));
            feed.send([Update::Warning { topic: "backfill".to_owned(), text }]);
        }
        if first && self.fleet.is_empty() {
            let (name, selector) = (&self.api.name, &self.selector);
            return Err(format!(
                "{name} has no series {}{selector} or {}{selector}; check --selector, and that it scrapes `stormlog-tui record --metrics` or a DCGM exporter",
                crate::output::metrics::USED,
                table::DCGM_USED
            ));
        }
        let interval = self.scrape.unwrap_or(USUAL_SCRAPE).max(self.pause());
        let events = self.fleet.present(&current, now, interval, self.skew);
        let mut updates =
            Vec::from_iter((!events.is_empty()).then_some(Update::Events { events, live: !first }));
        let news = (self.api.remark.take(), self.skew);
        if self.told.replace(news.clone()).as_ref() != Some(&news) {
            updates.push(Update::Warning { topic: "prometheus".to_owned(), text: news.0 });
            updates.extend([self.skew.warning(&self.api.name), self.status(SourceState::Live)]);
        }
        if !updates.is_empty() {
            feed.send(updates);
        }
        Ok(())
    }

    /// Asks for each metric in turn, leaving out those of an exporter that is not there.
    fn fetch(&mut self, when: When) -> Result<Table, String> {
        let mut table = Table::default();
        for metric in METRICS {
            if metric.leads || table.has(metric.exporter) {
                let series = self.series(metric);
                // A plain range query would miss the peaks between its steps, and paint over gaps.
                let query = match when {
                    When::At(_) => series,
                    When::Range { step, .. } => format!("{}({series}[{}s])", metric.summary, step.as_secs()),
                };
                table.add(metric, self.api.query(&query, when)?);
            }
        }
        Ok(table)
    }

    fn series(&self, metric: &Metric) -> String {
        format!("{}{}", metric.name, self.selector)
    }

    /// An answer bears the time of the question, even if its sample is five minutes old.
    fn date(&mut self, current: &mut Table, now: Timestamp) -> Result<(), String> {
        for metric in current.leading() {
            let query = format!("timestamp({})", self.series(metric));
            current.date(metric, self.api.query(&query, When::At(now))?);
        }
        Ok(())
    }

    /// The median time between samples.
    fn measure_scrape(&mut self, current: &Table, now: Timestamp) -> Result<Option<Duration>, String> {
        for window in ["40s", "10m"] {
            let mut steps = Vec::new();
            for metric in current.leading() {
                let found = self.api.query(&format!("{}[{window}]", self.series(metric)), When::At(now))?;
                let pairs = found.iter().flat_map(|series| series.points.windows(2));
                steps.extend(pairs.map(|pair| pair[1].0.since(pair[0].0)));
            }
            steps.sort_unstable();
            if let Some(median) = steps.get(steps.len() / 2) {
                return Ok(Some(*median));
            }
        }
        Ok(None)
    }

    /// Sends the history, oldest first.
    fn fill_in(&mut self, feed: &Feed, now: Timestamp) -> Result<(), String> {
        let devices = self.fleet.len().max(1);
        let points = (FLEET_POINTS / devices).clamp(60, MOST_POINTS);
        let finest = self.scrape.unwrap_or(USUAL_SCRAPE).max(self.backfill / points as u32);
        let step = Duration::from_secs_f64(finest.as_secs_f64().round().max(1.0));
        let mut left = self.backfill.as_secs().div_ceil(step.as_secs()) as u32;
        while left > 0 && !feed.is_closed() {
            let start = now.minus(step * (left - 1));
            left = left.saturating_sub((POINTS_AT_ONCE / devices).max(1) as u32);
            let past = self.fetch(When::Range { start, end: now.minus(step * left), step })?;
            let events = self.fleet.past(&past, step, self.skew);
            if !events.is_empty() {
                let loading = self.status(SourceState::Loading { done: self.api.received, total: None });
                feed.send([loading, Update::Events { events, live: false }]);
            }
        }
        Ok(())
    }
}
