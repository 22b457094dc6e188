//! The floor of a saw-tooth: for each past moment, the least that memory has been since.
//!
//! That curve shows only memory that was never given back. Teeth, spikes and garbage that is
//! collected leave no trace in it, and no step length has to be known.

/// Lows closer together than their age over this are merged, so that a week needs a few hundred.
const DETAIL: f64 = 20.0;
const FIRST_THINNING: usize = 64;
const FALL_WINDOW: f64 = 15.0;

/// A value that no later one has come down to.
#[derive(Clone, Copy, Debug)]
pub struct Low {
    pub at: f64,
    pub level: f64,
    /// How far above this level memory went since the previous low.
    pub tooth: f32,
    /// How many steps the phase marks had counted by then.
    pub steps: u32,
}

#[derive(Debug, Default)]
pub struct Floor {
    /// Rising in both time and level.
    lows: Vec<Low>,
    thin_at: usize,
    falls: Falls,
}

/// How far memory has come down, within stretches of `FALL_WINDOW`.
#[derive(Debug, Default)]
struct Falls {
    since: f64,
    high: f64,
    current: f64,
    /// The deepest and the second deepest of the stretches before.
    deepest: [f64; 2],
}

impl Falls {
    fn push(&mut self, Low { at, level, .. }: Low) {
        self.current = self.current.max(self.high - level);
        self.high = self.high.max(level);
        if at - self.since > FALL_WINDOW {
            let deepest =
                [self.deepest[0].max(self.current), self.deepest[0].min(self.current).max(self.deepest[1])];
            *self = Self { since: at, high: level, current: 0.0, deepest };
        }
    }
}

impl Floor {
    pub fn lows_since(&self, at: f64) -> &[Low] {
        &self.lows[self.lows.partition_point(|low| low.at < at)..]
    }

    /// The least value from `at` on.
    pub fn level_at(&self, at: f64) -> Option<f64> {
        self.low_at(at).map(|low| low.level)
    }

    /// How much of what was taken between two moments has never been given back.
    pub fn kept(&self, from: f64, to: f64) -> Option<f64> {
        Some(self.level_at(to)? - self.level_at(from)?)
    }

    /// How far memory has come down more than once: the height of the job's teeth.
    pub fn usual_fall(&self) -> f64 {
        self.falls.deepest[1]
    }

    /// The height of the tooth before `at`, or of the deepest fall if that is more.
    pub fn tallest_tooth(&self, at: f64) -> f64 {
        let tooth = self.low_at(at).map_or(0.0, |low| low.tooth.into());
        self.falls.deepest[0].max(self.falls.current).max(tooth)
    }

    pub fn push(&mut self, mut new: Low) {
        while let Some(higher) = self.lows.pop_if(|low| low.level >= new.level) {
            new.tooth = new.tooth.max(higher.tooth + (higher.level - new.level) as f32);
        }
        self.falls.push(new);
        self.lows.push(new);
        if self.lows.len() >= self.thin_at.max(FIRST_THINNING) {
            self.thin(new.at);
        }
    }

    fn low_at(&self, at: f64) -> Option<&Low> {
        self.lows_since(at).first()
    }

    fn thin(&mut self, now: f64) {
        let mut kept = 0;
        for index in 1..self.lows.len() {
            let (low, next) = (self.lows[index], self.lows.get(index + 1));
            if next.is_some_and(|next| next.at - self.lows[kept].at <= (now - next.at) / DETAIL) {
                self.lows[index + 1].tooth = self.lows[index + 1].tooth.max(low.tooth);
            } else {
                kept += 1;
                self.lows[kept] = low;
            }
        }
        self.lows.truncate(kept + 1);
        self.thin_at = self.lows.len() + self.lows.len() / 4;
        self.lows.reserve_exact(self.thin_at - self.lows.len());
    }
}
