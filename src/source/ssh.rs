//! Not built yet.

use super::{Feed, Source};

pub struct Ssh;

impl Ssh {
    pub fn new(_: &crate::config::Settings) -> Result<Self, String> {
        Ok(Self)
    }
}

impl Source for Ssh {
    fn start(&mut self, _feed: Feed) {}
}
