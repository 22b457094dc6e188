//! Which tool wrote a file, by its first bytes.

use memchr::memmem;

use super::{tensorboard, text, wandb};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Snapshot,
    Wandb,
    TensorBoard,
    /// A job's log or a sampler's. One file can be both.
    Text,
}

impl Kind {
    pub fn of_binary(head: &[u8]) -> Option<Self> {
        match head {
            [0x80, 2..=5, ..] => Some(Self::Snapshot),
            _ if head.starts_with(wandb::MAGIC) => Some(Self::Wandb),
            _ => tensorboard::record_length(head).map(|_| Self::TensorBoard),
        }
    }

    /// Whether text has already shown a failure or a figure.
    pub fn is_plainly_text(head: &[u8]) -> bool {
        text::has_marks(head)
    }
}

/// For a file that a search has found. Folders also hold data sets, as pickles and as text.
pub fn is_worth_reading(kind: Kind, head: &[u8], is_named_as_a_log: bool) -> bool {
    match kind {
        Kind::Snapshot => memmem::find(head, b"total_size").is_some(),
        Kind::Wandb | Kind::TensorBoard => true,
        Kind::Text => is_named_as_a_log || text::has_marks(head),
    }
}
