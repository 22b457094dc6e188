//! Asking a job to give memory back, and what came of it.

use serde::{Deserialize, Serialize};

use super::Bytes;

/// How hard a cleanup tries. Neither level deletes live data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CleanupLevel {
    /// Collect garbage and return cached blocks.
    Standard,
    /// Also drop caches that are costly to rebuild.
    Aggressive,
}

impl CleanupLevel {
    /// The word used on screen and in events.
    #[must_use]
    pub fn name(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::Aggressive => "aggressive",
        }
    }
}

/// What one cleanup really did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CleanupOutcome {
    /// How many callbacks, commands or processes carried it out. With 0, no cleanup happened.
    pub reached: usize,
    /// Bytes before less bytes after, by the label of each memory. Empty if not measured.
    pub freed: Vec<(String, i64)>,
    /// The steps that failed.
    pub errors: Vec<String>,
}

impl CleanupOutcome {
    /// The bytes freed in all, if they were measured.
    pub fn total_freed(&self) -> Option<i64> {
        self.freed.iter().map(|(_, bytes)| *bytes).reduce(i64::saturating_add)
    }

    /// What it freed, in words: `freed 1.2 GiB (cuda:0 1.0 GiB, host 205 MiB)`.
    pub fn summary(&self) -> String {
        let parts = self.freed.iter().filter(|(_, bytes)| *bytes > 0).take(8);
        let parts: Vec<_> = parts.map(|(label, bytes)| format!("{label} {}", Bytes(*bytes as u64))).collect();
        match self.total_freed() {
            None => "what it freed could not be measured".to_owned(),
            Some(..=0) => "freed nothing: the memory is still in use".to_owned(),
            Some(total) => format!("freed {} ({})", Bytes(total as u64), parts.join(", ")),
        }
    }
}
