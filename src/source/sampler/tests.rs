//! A collector's health, with made-up ticks.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cards::CardSampler;
use super::channel::SampleContext;
use crate::collect::{Collector, CollectorError, Measured};
use crate::model::{Bytes, Device, Event, Identity, Reading, SessionSummary, Timestamp};

#[derive(Clone, Debug, thiserror::Error)]
#[error("lost")]
struct Lost;

/// The ids that it gives, or why it fails.
type Script = Arc<Mutex<Result<Vec<i32>, Lost>>>;

/// Tells of each tick on which it is read.
struct Scripted(Script, mpsc::Sender<Instant>);

impl Collector for Scripted {
    fn devices(&self) -> Vec<Device> {
        vec![Device::default()]
    }

    fn read(&mut self, tick: Instant) -> Result<Vec<Measured>, CollectorError> {
        self.1.send(tick).unwrap();
        let reading = Reading { used: Some(Bytes::gib(1)), ..Reading::default() };
        let measured =
            |id| Measured { device: Device { id, ..Device::default() }, reading, ..Measured::default() };
        Ok(self.0.lock().clone()?.into_iter().map(measured).collect())
    }
}

struct Bench {
    card: CardSampler,
    script: Script,
    reads: mpsc::Receiver<Instant>,
    began: Instant,
}

impl Bench {
    fn new() -> Self {
        let (script, (sender, reads)) = (Arc::new(Mutex::new(Ok(vec![0]))), mpsc::channel());
        let card = CardSampler::spawn(Box::new(Scripted(Arc::clone(&script), sender)), 0, &[]);
        Self { card, script, reads, began: Instant::now() }
    }

    /// Ticks once a second, and gives each event's device and type.
    fn run(&mut self, answer: Result<&[i32], Lost>, seconds: std::ops::Range<u64>) -> Vec<String> {
        *self.script.lock() = answer.map(<[_]>::to_vec);
        let session = SessionSummary::begin("node", 1, Identity::default(), Timestamp(0));
        let (context, mut events) =
            (SampleContext { session, interval: Duration::from_secs(1) }, Vec::<Event>::new());
        for tick in seconds.map(|second| self.began + Duration::from_secs(second)) {
            self.card.ask(tick);
            self.card.wake();
            self.card.collect(tick, Instant::now() + Duration::from_secs(20), &context, &mut events);
        }
        events.iter().map(|event| format!("{} {}", event.origin.device.id, event.event_type())).collect()
    }

    fn reads(&self) -> Vec<u64> {
        self.reads.try_iter().map(|tick| tick.duration_since(self.began).as_secs()).collect()
    }
}

#[test]
fn a_failing_collector_is_reported_once_and_retried_ever_more_slowly() {
    let mut bench = Bench::new();
    assert_eq!(bench.run(Err(Lost), 0..100), ["0 collector_degraded"]);
    assert_eq!(bench.reads(), [0, 1, 3, 7, 15, 31, 61, 91]);
    assert_eq!(bench.run(Ok(&[0]), 100..123), ["0 collector_recovered", "0 sample", "0 sample"]);
    assert_eq!(bench.run(Err(Lost), 123..127), ["0 collector_degraded"]);
    assert_eq!(bench.reads(), [121, 122, 123, 124, 126], "the wait starts anew");
}

#[test]
fn slices_come_and_go_with_the_layout() {
    let mut bench = Bench::new();
    bench.run(Err(Lost), 0..1);
    assert_eq!(bench.run(Ok(&[1000, 1001]), 1..2), ["1000 sample", "1001 sample", "0 collector_recovered"]);
    assert_eq!(bench.run(Ok(&[1000]), 2..4), ["1000 sample", "1001 collector_degraded", "1000 sample"]);
}
