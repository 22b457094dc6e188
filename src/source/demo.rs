//! Not built yet.

use super::{Feed, Source};

pub struct Demo;

impl Demo {
    pub fn new(_: &crate::config::Settings) -> Self {
        Self
    }
}

impl Source for Demo {
    fn start(&mut self, _feed: Feed) {}
}
