//! Not built yet.

use super::{Feed, Source};

pub struct Prometheus;

impl Prometheus {
    pub fn new(_: &crate::config::Settings) -> Result<Self, String> {
        Ok(Self)
    }
}

impl Source for Prometheus {
    fn start(&mut self, _feed: Feed) {}
}
