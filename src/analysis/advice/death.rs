//! Rules about a process that ended with no sign of an OOM.

use super::evidence::{Evidence, NEARLY_FULL};
use crate::model::text::percent;

pub fn signal(evidence: &Evidence) -> Option<String> {
    let ending = evidence.failure?.ending.as_deref()?;
    let signal = ending.split(' ').find(|word| word.starts_with("SIG"))?;
    Some(match signal {
        "SIGKILL" | "SIGTERM" => format!(
            "Find out who sent {signal}: a scheduler's time limit or pre-emption, a user, or a daemon such \
             as systemd-oomd or earlyoom."
        ),
        "SIGBUS" => {
            "SIGBUS comes from a mapped file: look for one that was cut short, or a full disk.".to_owned()
        }
        _ => format!("Run it with PYTHONFAULTHANDLER=1 to see where {signal} strikes."),
    })
}

pub fn nearly_full(evidence: &Evidence) -> Option<String> {
    let share = evidence.sample?.share().filter(|share| *share > NEARLY_FULL)?;
    Some(format!("Memory was {} full, so it may have played a part.", percent(Some(share))))
}
