//! Seeded numbers that are the same on every machine.

/// `SplitMix64`.
pub struct Random(pub u64);

impl Random {
    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)]
            .into_iter()
            .fold(self.0, |bits, (shift, factor)| (bits ^ bits >> shift).wrapping_mul(factor));
        low + (high - low) * (mixed >> 11) as f64 / (1_u64 << 53) as f64
    }

    /// Every order of magnitude between the two is equally likely.
    pub fn scale(&mut self, low: f64, high: f64) -> f64 {
        self.between(low.ln(), high.ln()).exp()
    }

    pub fn whole(&mut self, low: u32, high: u32) -> u32 {
        self.between(low.into(), f64::from(high) + 1.0) as u32
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.between(0.0, 1.0) < probability
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.between(0.0, choices.len() as f64) as usize]
    }
}
