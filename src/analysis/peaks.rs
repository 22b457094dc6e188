//! How high a series usually goes, and the spikes that stand out from that.

use super::pressure::MemoryUse;

/// A spike is this many times the usual peak.
const STANDS_OUT: f64 = 1.2;
/// It lasts at most this many seconds, or this many samples.
const BRIEF: (f64, u64) = (10.0, 3);
/// Samples before what is usual is known, and after a spike until it is known not to be usual.
const LEARNING: u64 = 8;
const SETTLING: u64 = 60;
/// What comes back more often than this is part of the job.
const MOST_SPIKES: u32 = 4;
/// A value is clearly higher than another at this many times it.
const CLEARLY_HIGHER: f64 = 1.02;
/// The recent peak looks back between one and two of these, in seconds.
const RECENT: f64 = 300.0;

#[derive(Clone, Copy, Debug)]
pub struct Spike {
    /// The highest one.
    pub top: MemoryUse,
    /// The usual peak at the time.
    pub usual: f64,
    pub count: u32,
    sample: u64,
}

#[derive(Debug, Default)]
pub struct PeakHistory {
    samples: u64,
    /// The sample at which start-up ended.
    learning_from: u64,
    /// The highest value outside spikes.
    usual: f64,
    /// The same since start-up ended.
    usual_in_training: f64,
    /// The last value that was clearly higher than all before it, unless that is the first.
    pub rose_at: Option<f64>,
    record: f64,
    /// A rise over the usual that has not ended yet, and when it began.
    excursion: Option<(Spike, f64)>,
    spike: Option<Spike>,
    recent: [f64; 2],
    recent_since: f64,
}

impl PeakHistory {
    /// The highest value of the last few minutes.
    pub fn recent(&self) -> f64 {
        self.recent[0].max(self.recent[1])
    }

    pub fn spike(&self) -> Option<&Spike> {
        self.spike.as_ref().filter(|spike| self.samples >= spike.sample + LEARNING / 2)
    }

    /// The usual peak since start-up. A rise that a run ended in never fell back, so it counts.
    pub fn usual(&self, has_ended: bool) -> f64 {
        let unconfirmed = self.spike.filter(|_| self.spike().is_none());
        let last = self.excursion.map(|(rise, _)| rise).or(unconfirmed).filter(|_| has_ended);
        last.map_or(0.0, |rise| rise.top.value.as_f64()).max(self.usual_in_training)
    }

    pub fn forget_start_up(&mut self) {
        (self.usual_in_training, self.learning_from) = (0.0, self.samples);
        // The rise into the first steps is no spike, however short the run.
        if let Some((rise, _)) = self.excursion.take() {
            self.usual = rise.top.value.as_f64();
        }
    }

    pub fn update(&mut self, usage: MemoryUse) {
        let value = usage.value.as_f64();
        self.samples += 1;
        if usage.at - self.recent_since > RECENT {
            (self.recent, self.recent_since) = ([self.recent[1], 0.0], usage.at);
        }
        self.recent[1] = self.recent[1].max(value);
        if value > CLEARLY_HIGHER * self.record {
            (self.record, self.rose_at) = (value, (self.samples > 1).then_some(usage.at));
        }

        if self.samples > self.learning_from + LEARNING && self.usual > 0.0 && value > STANDS_OUT * self.usual
        {
            let begun = Spike { top: usage, usual: self.usual, count: 1, sample: self.samples };
            let (rise, since) = self.excursion.get_or_insert((begun, usage.at));
            if usage.value > rise.top.value {
                rise.top = usage;
            }
            if usage.at - *since > BRIEF.0 && self.samples - rise.sample >= BRIEF.1 {
                (self.usual, self.excursion) = (rise.top.value.as_f64(), None);
            }
            return;
        }
        self.usual = self.usual.max(value);
        self.usual_in_training = self.usual_in_training.max(value);
        if let Some((rise, _)) = self.excursion.take() {
            let count = self.spike.map_or(1, |earlier| earlier.count + 1);
            let highest = self.spike.filter(|earlier| earlier.top.value >= rise.top.value).unwrap_or(rise);
            self.spike = Some(Spike { count, ..highest });
        }
        let is_usual = |spike: &mut Spike| {
            spike.count > MOST_SPIKES
                || self.samples < spike.sample + SETTLING
                    && spike.top.value.as_f64() <= STANDS_OUT * self.usual
        };
        if let Some(spike) = self.spike.take_if(is_usual) {
            self.usual = self.usual.max(spike.top.value.as_f64());
            self.usual_in_training = self.usual_in_training.max(spike.top.value.as_f64());
        }
    }
}
