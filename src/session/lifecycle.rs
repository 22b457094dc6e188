//! What a session holds from a start to its stop.

use crate::output::Recording;
use crate::source::{Feed, Source};

pub struct Lifecycle {
    /// Each source, with its feed while it is started.
    pub sources: Vec<(Box<dyn Source>, Option<Feed>)>,
    /// Open while the session runs; the timer's thread sleeps on it.
    pub timer: Option<Feed>,
    pub waiting_recordings: Vec<Box<dyn Recording>>,
}

impl Lifecycle {
    pub fn new(sources: Vec<Box<dyn Source>>) -> Self {
        Self {
            sources: sources.into_iter().map(|source| (source, None)).collect(),
            timer: None,
            waiting_recordings: Vec::new(),
        }
    }

    /// Ends the sources that `ends` picks, and pauses the others.
    pub fn halt(&mut self, ends: impl Fn(&dyn Source) -> bool) {
        for (source, slot) in &mut self.sources {
            match slot.take_if(|_| ends(source.as_ref())) {
                Some(feed) => {
                    feed.close();
                    source.stop();
                }
                None => slot.iter().for_each(|feed| feed.set_paused(true)),
            }
        }
    }
}
