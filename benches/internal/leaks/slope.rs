//! The baseline: a least-squares line through all of a series' samples.

#[derive(Default)]
pub struct Slope {
    count: f64,
    mean: (f64, f64),
    /// Sums of products of the deviations: time with time, and time with value.
    moments: (f64, f64),
    peak: f64,
    limit: Option<f64>,
    now: f64,
}

impl Slope {
    pub fn add(&mut self, at: f64, value: f64, limit: Option<f64>) {
        self.count += 1.0;
        let late = at - self.mean.0;
        self.mean = (self.mean.0 + late / self.count, self.mean.1 + (value - self.mean.1) / self.count);
        self.moments =
            (self.moments.0 + late * (at - self.mean.0), self.moments.1 + late * (value - self.mean.1));
        (self.peak, self.limit, self.now) = (self.peak.max(value), limit, at);
    }

    /// The line's rise so far, as a share of the room that there was, or of the peak with no limit.
    /// It waits 20 s, as the product does.
    pub fn weight(&self) -> f64 {
        let rise = if self.now < 20.0 { 0.0 } else { self.rate().max(0.0) * self.now };
        rise / self.limit.map_or(self.peak, |limit| rise + limit - self.peak).max(1.0)
    }

    pub fn seconds_to_limit(&self) -> Option<f64> {
        Some((self.limit? - self.peak) / self.rate()).filter(|seconds| *seconds >= 0.0)
    }

    fn rate(&self) -> f64 {
        self.moments.1 / self.moments.0
    }
}
