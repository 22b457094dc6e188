//! The fix that follows from what a census found.

use crate::model::{CapReason, CensusRow, HolderGrowth, HolderKind};

/// For a holder that keeps growing.
pub fn for_growth(growth: &HolderGrowth) -> String {
    let cap = growth.cap.as_ref().map(|cap| cap.why);
    let advice = match growth.kind {
        HolderKind::Graph => "Store `loss.item()` or `.detach()`, and evaluate under `torch.no_grad()`.",
        _ if matches!(cap, Some(CapReason::Maxlen | CapReason::Maxsize)) => {
            "Lower its cap, or keep smaller items."
        }
        HolderKind::Cache => {
            "Give the cache a size that fits, as in `@lru_cache(maxsize=1024)`, or remove it."
        }
        HolderKind::Queue => {
            "Work comes in faster than it is done: give the queue a `maxsize`, or wait for earlier work."
        }
        HolderKind::Hooks => {
            "Register the hook once, or call `remove()` on the handle that registering returns."
        }
        HolderKind::Figures => "Call `plt.close(figure)` once each figure is saved or logged.",
        HolderKind::Metric => {
            "Call the metric's `reset()` after each `compute()`, such as at the end of an epoch."
        }
        HolderKind::Traceback => {
            "Keep `str(error)`, not the exception: its traceback holds the variables of every frame."
        }
        HolderKind::Compilations => {
            "Pad the inputs to a few shapes, and call `jax.jit` once, outside the loop. JAX_LOG_COMPILES=1 shows \
             each compilation."
        }
        HolderKind::Garbage => {
            "Break the cycle, for example with `weakref`, or call `gc.collect()` every few steps."
        }
        HolderKind::Uncollected => {
            "The garbage collector is off: call `gc.collect()` every few steps, or break the cycle."
        }
        HolderKind::Native => {
            "Look for a C library's buffer that is never freed. If a cleanup (`c`) frees it, it is garbage."
        }
        HolderKind::Holes => {
            "Set MALLOC_MMAP_THRESHOLD_=262144, or use jemalloc. A cleanup (`c`) gives the holes back."
        }
        HolderKind::Preallocated => "Allocate a smaller buffer.",
        HolderKind::Array => {
            "It is replaced by a larger one each time: keep only the last part, or write it to disk."
        }
        HolderKind::Container if cap == Some(CapReason::Emptied) => {
            "Empty it more often, or keep smaller items."
        }
        HolderKind::Container if cap.is_some() => {
            "Keep fewer or smaller items, or read them from disk when needed."
        }
        HolderKind::Container => {
            "Keep only the numbers that you need, or the last items, as `deque(maxlen=N)` does."
        }
    };
    advice.to_owned()
}

/// For the largest holder at an OOM, if it is one that is known to be needless.
pub fn for_largest(row: &CensusRow) -> Option<String> {
    let (size, is_stored) = (row.size(), row.name.starts_with("sys.last_"));
    if row.is_traceback && is_stored {
        return Some(format!(
            "The stored traceback keeps {size} alive. Run `sys.last_traceback = sys.last_value = sys.last_exc = None`, \
             or restart the kernel."
        ));
    }
    row.name.contains("all_preds").then(|| {
        format!(
            "The Trainer keeps every batch's logits ({size}) for `compute_metrics`: reduce them with \
             `preprocess_logits_for_metrics`, or set `batch_eval_metrics`."
        )
    })
}
