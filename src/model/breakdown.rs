//! What a training job's memory is made of, and the batch that would fit.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Bytes;
use super::text::grouped;

/// One memory of one process. `None` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Breakdown {
    /// How many steps had ended.
    pub step: u64,
    pub parameters: Option<Bytes>,
    pub gradients: Option<Bytes>,
    pub optimizer: Option<Bytes>,
    /// The most that the forward and backward passes held at once, beside the gradients.
    pub activations: Option<Bytes>,
    /// The allocator's highest reserved figure, less its highest allocated one.
    pub unused: Option<Bytes>,
    /// Contexts, libraries and other processes on the card.
    pub outside: Option<Bytes>,
    /// What the allocator can reach.
    pub limit: Option<Bytes>,
    pub optimizer_name: Option<String>,
    /// The state that the optimiser would have made, in a job that failed before that.
    pub expected_optimizer: Option<Bytes>,
    pub is_sharded: bool,
    /// Activations of sizes that repeat from layer to layer, which checkpointing can drop.
    pub repeated_activations: Option<Bytes>,
    pub batch_size: Option<u64>,
    pub shapes_vary: bool,
    /// It errs low. 0 means that no batch fits.
    pub largest_batch: Option<u64>,
    /// The forecast is from less than two whole steps.
    pub is_rough: bool,
    /// What is needed whatever the batch, and what each sample adds.
    pub fixed: Option<Bytes>,
    pub bytes_per_sample: Option<Bytes>,
    /// Why there is no forecast.
    pub no_forecast: Option<String>,
    /// It was measured as an allocation of a step failed.
    pub is_at_oom: bool,
    /// By the name of a step's part, from the allocator's trace.
    pub part_peaks: BTreeMap<String, Bytes>,
}

impl Breakdown {
    /// Each part with its name, in the order of the stacked bar.
    pub fn parts(&self) -> [(&'static str, Option<Bytes>); 6] {
        [
            ("parameters", self.parameters),
            ("gradients", self.gradients),
            ("optimiser", self.optimizer),
            ("activations", self.activations),
            ("unused", self.unused),
            ("outside", self.outside),
        ]
    }

    /// `batch 8; up to 29 fits`.
    pub fn batch_summary(&self) -> String {
        let Some(size) = self.batch_size.map(grouped) else { return "batch size not seen".to_owned() };
        match self.largest_batch {
            None => format!("batch {size}"),
            Some(0) => format!("batch {size}; no batch fits"),
            Some(largest) => {
                let bound = if self.is_rough { "about" } else { "up to" };
                let shapes = if self.shapes_vary { " at the longest shapes seen" } else { "" };
                format!("batch {size}; {bound} {} fits{shapes}", grouped(largest))
            }
        }
    }
}
