//! Rules that go by the breakdown of a job that failed in a step.

use super::evidence::Evidence;
use super::reason::reason;
use crate::model::text::grouped;
use crate::model::{BUILDING_PHASE, Breakdown, Bytes, OomReason};

/// A remedy that saves less than one part in this many of the limit is not worth its trouble.
const LEAST_SAVING: u64 = 25;

pub fn model_too_large(evidence: &Evidence) -> Option<String> {
    evidence.failure?.phase.as_deref().filter(|phase| *phase == BUILDING_PHASE)?;
    let (live, limit) = (evidence.live()?, evidence.limit().or(evidence.capacity())?);
    (reason(evidence) == OomReason::Full).then(|| {
        format!(
            "No batch will fit: the model alone had taken {live} of {limit}. Load it in 16 bits or \
             quantised, or shard it over more devices."
        )
    })
}

/// The breakdown that was made as this OOM happened.
pub fn at_the_oom<'a>(evidence: &Evidence<'a>) -> Option<&'a Breakdown> {
    let breakdown = evidence.series.breakdown.as_deref().filter(|breakdown| breakdown.is_at_oom)?;
    let is_its = evidence.failure?.steps.is_some_and(|(_, step)| step == breakdown.step + 1);
    (is_its && evidence.leak.is_none() && !evidence.was_survived()).then_some(breakdown)
}

pub fn batch_that_fits(evidence: &Evidence) -> Option<String> {
    let breakdown = at_the_oom(evidence)?;
    let (batch, largest, limit) = (breakdown.batch_size?, breakdown.largest_batch?, breakdown.limit?);
    let (fixed, each) = (breakdown.fixed?, breakdown.bytes_per_sample?);
    if largest == 0 {
        return Some(if fixed > limit {
            format!(
                "No batch will fit: parameters, gradients and the optimiser need {fixed} whatever the batch, \
                 and the limit is {limit}."
            )
        } else {
            format!(
                "No batch will fit: a single sample takes {each} or more, beside {fixed} that is fixed, of {limit}."
            )
        });
    }
    let passes = batch.div_ceil(largest);
    let saving = Bytes(each.0.saturating_mul(batch.saturating_sub(largest)));
    let (fits, least) = if breakdown.is_rough { ("should fit", " or more") } else { ("fits", "") };
    let shapes = if breakdown.shapes_vary { " at the longest shapes seen" } else { "" };
    let sure = if breakdown.is_rough { " A run at that size tells how much more fits." } else { "" };
    Some(format!(
        "A batch of {} {fits}{shapes}, and saves {saving}{least}. To keep {} samples in a step, accumulate \
         {passes} batches of {}.{sure}",
        grouped(largest),
        grouped(batch),
        grouped(batch.div_ceil(passes)),
    ))
}

pub fn other_remedies(evidence: &Evidence) -> Option<String> {
    let breakdown = at_the_oom(evidence)?;
    let least = breakdown.limit?.0 / LEAST_SAVING;
    let state = breakdown.optimizer.or(breakdown.expected_optimizer).unwrap_or(Bytes(0));
    let name = breakdown.optimizer_name.as_deref().unwrap_or("the optimiser");
    let is_light = ["8bit", "4bit", "factor"].iter().any(|word| name.to_lowercase().contains(word));
    let ranks = u64::from(evidence.series.origin.identity.world_size.max(2));
    let replicated = [breakdown.parameters, breakdown.gradients, Some(state)].into_iter().flatten();
    let replicated = replicated.fold(Bytes(0), Bytes::saturating_add);
    let remedies = [
        (breakdown.repeated_activations, "activation checkpointing would save up to".to_owned()),
        (
            (!is_light).then_some(Bytes(state.0 / 4 * 3)),
            format!("8-bit state in place of {name}'s would save"),
        ),
        (
            (!breakdown.is_sharded).then_some(Bytes(replicated.0 / ranks * (ranks - 1))),
            format!("sharding over {ranks} devices (FSDP, ZeRO-3) would save about"),
        ),
    ];
    let worthwhile = remedies
        .iter()
        .filter_map(|(saving, text)| Some(format!("{text} {}", saving.filter(|it| it.0 >= least)?)));
    let listed = worthwhile.collect::<Vec<_>>().join("; ");
    (!listed.is_empty()).then(|| format!("In this job, {listed}."))
}
