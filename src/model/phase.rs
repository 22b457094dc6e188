//! A phase of a job. `format` makes the two events that open and close it.

use std::borrow::Cow;

/// The probe's name for steps that are too fast to record one by one. It is stored, so it stays.
const STEP_GROUP: &str = "step group";

const STEP: &str = "step";
/// The phase of an error that came before any step, while a model was made or moved to its device.
pub const BUILDING_PHASE: &str = "building the model";

/// What follows the probe's name for a step in a path: nothing, or such as ` / forward`.
fn after_step(path: &str) -> Option<&str> {
    let rest = path.strip_prefix(STEP_GROUP).or_else(|| path.strip_prefix(STEP))?;
    (rest.is_empty() || rest.starts_with(" / ")).then_some(rest)
}

/// Whether it is a whole step, or a group of them.
pub fn is_step(path: &str) -> bool {
    after_step(path) == Some("")
}

/// `step / forward` for `step group / forward`.
pub fn ungrouped(path: &str) -> String {
    after_step(path).map_or_else(|| path.to_owned(), |inner| format!("{STEP}{inner}"))
}

/// `forward` for `step / forward`.
pub fn step_part(path: &str) -> Option<&str> {
    after_step(path)?.strip_prefix(" / ")
}

/// What people are shown for a phase's path. `steps` are the first and the last that it may be of.
pub fn phase_label(path: &str, steps: Option<(u64, u64)>) -> Cow<'_, str> {
    match (after_step(path), steps) {
        (Some(inner), None) if path.starts_with(STEP_GROUP) => format!("steps{inner}").into(),
        (Some(inner), Some((first, last))) if first >= last => format!("step {last}{inner}").into(),
        (Some(inner), Some((first, last))) => format!("steps {first}–{last}{inner}").into(),
        _ => path.into(),
    }
}

/// ` in step 12 / forward` or ` in train at step 12`, to go into a sentence. Empty if neither is known.
pub fn in_phase(path: Option<&str>, steps: Option<(u64, u64)>) -> String {
    let at_step = steps.map(|(_, last)| format!(" at step {last}")).unwrap_or_default();
    match path {
        Some(BUILDING_PHASE) => format!(" while {BUILDING_PHASE}"),
        Some(path) if after_step(path) == Some("") && steps.is_none() => " during training".to_owned(),
        Some(path) if after_step(path).is_some() => format!(" in {}", phase_label(path, steps)),
        Some(path) => format!(" in {path}{at_step}"),
        None => at_step,
    }
}

/// One pass through a phase.
#[derive(Clone, Debug)]
pub struct PhaseScope {
    /// Names from the outermost inwards.
    pub path: Vec<String>,
    /// The session's sequence number at entry, for this phase and for its parent.
    pub id: u64,
    pub parent: Option<u64>,
    pub thread_id: u64,
    pub thread_name: String,
    /// The job's own values, which are stored and never read.
    pub attributes: Option<serde_json::Value>,
}

#[test]
fn only_the_probe_s_group_of_steps_is_shown_by_another_name() {
    assert_eq!(phase_label("step group / optimizer", None), "steps / optimizer");
    assert_eq!(phase_label("step group", Some((120, 128))), "steps 120–128");
    assert_eq!(phase_label("step grouping", Some((120, 128))), "step grouping");
    assert_eq!(in_phase(Some("step group"), None), " during training");
}
