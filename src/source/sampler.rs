//! Not built yet.

use super::{Feed, Source};

pub struct Sampler;

impl Sampler {
    pub fn new(_: &crate::config::Settings) -> Result<Self, String> {
        Ok(Self)
    }
}

impl Source for Sampler {
    fn start(&mut self, _feed: Feed) {}
}
