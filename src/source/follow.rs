//! Not built yet.

use super::{Feed, Source};

pub struct Follow;

impl Follow {
    pub fn new(_: Vec<std::path::PathBuf>) -> Self {
        Self
    }
}

impl Source for Follow {
    fn start(&mut self, _feed: Feed) {}
}
