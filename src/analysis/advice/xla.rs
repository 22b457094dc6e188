//! Rules about the programs and the pool of XLA, under JAX.

use super::evidence::Evidence;

/// A TPU stores arrays in tiles of 8 by 128, so a short last dimension multiplies the size.
pub fn padding(evidence: &Evidence) -> Option<String> {
    let figures = &evidence.text.figures;
    let buffer = figures.largest_buffer.as_ref()?;
    let padding = buffer.padding.filter(|padding| padding.0 >= buffer.size.0 / 4)?;
    let excess = figures.needed?.checked_sub(figures.capacity?)?;
    (padding.0 >= excess.0 / 2).then(|| {
        format!(
            "{padding} of {} is padding in {buffer}, and the program is {excess} too large: reshape or \
             transpose it so that its last dimension is a multiple of 128.",
            buffer.size
        )
    })
}

pub fn program(evidence: &Evidence) -> Option<String> {
    let figures = &evidence.text.figures;
    let needed = figures.needed?;
    let room = evidence.capacity().map(|capacity| format!(" of {capacity}")).unwrap_or_default();
    let (part, cure) = match figures.temporaries {
        Some(temporaries) if temporaries.0 >= needed.0 / 2 => (
            format!(", {temporaries} of it for temporaries"),
            "use a smaller batch, or recompute more of them with jax.checkpoint",
        ),
        Some(temporaries) => (
            format!(", {} of it for arguments and results", needed.saturating_sub(temporaries)),
            "spread those over more devices",
        ),
        None => (String::new(), "use a smaller batch, or spread it over more devices"),
    };
    Some(format!("The compiled program needs {needed}{room}{part}: {cure}."))
}

pub fn pool(evidence: &Evidence) -> Option<String> {
    let series = evidence.series;
    if !evidence.is_jax() || series.origin.device.backend == "tpu" {
        return None;
    }
    let problem = if evidence.is_capped() {
        format!("JAX's pool is {} of the device's {}:", evidence.cap()?, evidence.capacity()?)
    } else if !series.origin.is_ours() && !evidence.is_oom() {
        // The package's tracker gives the pool's size as the device's.
        format!("JAX's pool is limited to {}: if the device has more,", evidence.limit()?)
    } else {
        return None;
    };
    Some(format!("{problem} raise XLA_PYTHON_CLIENT_MEM_FRACTION."))
}

pub fn fragmentation(evidence: &Evidence) -> Option<String> {
    let sampled = || evidence.limit()?.checked_sub(evidence.sample?.pressing()?);
    let (free, piece) = if let Some(free) = evidence.text.figures.free.filter(|_| evidence.text.is_xla) {
        (free, "not in one piece".to_owned())
    } else {
        let largest = evidence.series.extras.largest_free;
        let largest = largest.filter(|largest| evidence.requested().is_none_or(|asked| asked > *largest));
        (sampled()?, format!("its largest piece is {}", largest?))
    };
    (!evidence.is_oom() || evidence.requested()? <= free).then(|| {
        format!(
            "{free} of the pool is free, but {piece}: use fewer distinct shapes, and make long-lived arrays \
             before short-lived ones."
        )
    })
}
