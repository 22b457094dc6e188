//! What a breakdown is worked out from: the probe's sums, and the allocations of the first steps.

use serde::Deserialize;

use super::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(untagged)]
pub enum TraceEvent {
    /// The size that was asked for, and the number of the stream.
    Allocate(u64, u32),
    /// Allocations are numbered from 0.
    Free(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepPart {
    Forward,
    Backward,
    Optimizer,
    Evaluation,
    /// What follows belongs to the next step.
    StepEnd,
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct AllocationTrace {
    /// They come in messages of their own, and `length` tells whether all did.
    #[serde(skip)]
    pub events: Vec<TraceEvent>,
    pub length: usize,
    /// The number of the first allocation of each part.
    pub marks: Vec<(usize, StepPart)>,
    /// At the start: what was allocated, and what was free inside split blocks.
    pub allocated: Bytes,
    pub trapped: Bytes,
    /// How much of what was allocated then has been freed.
    pub freed_earlier: Bytes,
    pub is_expandable: bool,
    /// The allocator has settings that a replay does not follow.
    pub is_tuned: bool,
    /// The sizes that a parameter's copy or gradient can have. Each comes with the number of copies
    /// that autocast makes, and of those that are of frozen weights.
    pub weight_sizes: Vec<(u64, usize, usize)>,
    pub input_bytes: Bytes,
    /// Tokens in the batch times the model's widest output.
    pub logits: u64,
    /// The share of the layers that a forward pass had reached when it failed.
    pub progress: Option<f64>,
}

impl Default for AllocationTrace {
    fn default() -> Self {
        Self {
            events: Vec::new(),
            length: 0,
            marks: Vec::new(),
            allocated: Bytes(0),
            trapped: Bytes(0),
            freed_earlier: Bytes(0),
            is_expandable: false,
            is_tuned: false,
            weight_sizes: Vec::new(),
            input_bytes: Bytes(0),
            logits: 0,
            progress: None,
        }
    }
}

/// What the probe has measured of one memory of a job that trains.
#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct TrainingFacts {
    pub step: u64,
    pub parameters: Option<Bytes>,
    /// The parameters that get gradients.
    pub trained: Bytes,
    pub gradients: Option<Bytes>,
    pub optimizer: Option<Bytes>,
    pub optimizer_name: Option<String>,
    /// What such an optimiser keeps, and what it takes only while it steps.
    pub expected_optimizer: Option<Bytes>,
    pub optimizer_scratch: Bytes,
    pub is_sharded: bool,
    /// What a forward pass left allocated.
    pub saved: Option<Bytes>,
    /// The highest peak outside start-up and evaluation.
    pub training_peak: Option<Bytes>,
    pub batch_size: Option<u64>,
    pub shapes_vary: bool,
    /// The largest input, over the largest in the trace.
    pub longest: f64,
    pub no_trace: Option<String>,
    pub failure: Option<FailedAllocation>,
}

impl Default for TrainingFacts {
    fn default() -> Self {
        Self {
            step: 0,
            parameters: None,
            trained: Bytes(0),
            gradients: None,
            optimizer: None,
            optimizer_name: None,
            expected_optimizer: None,
            optimizer_scratch: Bytes(0),
            is_sharded: false,
            saved: None,
            training_peak: None,
            batch_size: None,
            shapes_vary: false,
            longest: 0.0,
            no_trace: None,
            failure: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct FailedAllocation {
    pub phase: StepPart,
    pub requested: Bytes,
}
