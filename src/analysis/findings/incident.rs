//! An OOM or a death that an event reports.

use super::{Case, Rule, leak};
use crate::analysis::oom;
use crate::analysis::watch::Incident;
use crate::model::Finding;
use crate::model::text::grouped;

pub(super) const OOM: Rule = Rule {
    weigh: |case| case.watch.oom.as_deref().map(|incident| weigh(case, incident)),
    write: |case| write(case, case.watch.oom.as_deref()?),
};

pub(super) const DEATH: Rule = Rule {
    weigh: |case| case.watch.death.as_deref().map(|incident| weigh(case, incident)),
    write: |case| write(case, case.watch.death.as_deref()?),
};

/// The first to go in the latest start of the job comes first: it took the others with it.
fn weigh(case: &Case, incident: &Incident) -> f64 {
    let minor = case.store.is_replaced(case.series) || !incident.is_fatal();
    let time = incident.event.time.seconds();
    if minor { time - 1e11 } else { -time }
}

fn write(case: &Case, incident: &Incident) -> Option<Finding> {
    let explain =
        || oom::explain(&incident.event, incident.last, case.series, case.store, leak::write(case).as_ref());
    let mut finding = incident.account.get_or_init(explain).clone()?;
    if incident.count > 1 {
        finding.evidence.push(format!("this is the last of {} such events", grouped(incident.count)));
    }
    Some(finding)
}
