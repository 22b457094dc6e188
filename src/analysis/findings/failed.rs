//! An error that ended a job, and is not about memory.

use super::rule::{Rule, RuleInput};
use crate::analysis::oom;
use crate::model::Finding;

pub(super) const RULE: Rule =
    Rule { weigh: |input| input.state.error.as_ref().map(|event| -event.time.seconds()), write };

fn write(input: &RuleInput) -> Option<Finding> {
    oom::explain(input.state.error.as_deref()?, None, input.series, input.store, None)
}
