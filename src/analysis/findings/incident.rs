//! An OOM or a death that an event reports.

use std::sync::Arc;

use super::leak;
use super::rule::{Rule, RuleInput};
use crate::analysis::oom;
use crate::analysis::state::Incident;
use crate::model::text::grouped;
use crate::model::{Event, Finding, Origin};

pub(super) const OOM: Rule = Rule {
    weigh: |input| input.state.oom.as_deref().map(|incident| weigh(input, incident)),
    write: |input| write(input, input.state.oom.as_deref()?),
};

pub(super) const DEATH: Rule = Rule {
    weigh: |input| input.state.death.as_deref().map(|incident| weigh(input, incident)),
    write: |input| write(input, input.state.death.as_deref()?),
};

/// The first to go in the latest start of the job comes first: it took the others with it.
fn weigh(input: &RuleInput, incident: &Incident) -> f64 {
    let minor = input.store.is_replaced(input.series) || !incident.is_fatal();
    let time = incident.event.time.seconds();
    if minor { time - 1e11 } else { -time }
}

fn write(input: &RuleInput, incident: &Incident) -> Option<Finding> {
    let explain = || {
        oom::explain(&incident.event, incident.last, input.series, input.store, leak::write(input).as_ref())
    };
    let mut finding = placed(input, incident).or_else(|| incident.account.get_or_init(explain).clone())?;
    if incident.count > 1 && !incident.event.origin.is_log() {
        finding.evidence.push(format!("this is the last of {} such events", grouped(incident.count)));
    }
    Some(finding)
}

/// An OOM from a log, on the curve of another series. It is not kept, since that file may yet be read.
fn placed(input: &RuleInput, incident: &Incident) -> Option<Finding> {
    let event = Some(&incident.event).filter(|event| event.origin.is_log())?;
    let (series, time) = oom::placement::find(event, input.store)?;
    let own = &series.origin.device;
    // A framework's own figures do not say which card they are of.
    let device =
        if own.label.is_some() && !event.origin.device.is_host() { &event.origin.device } else { own };
    let origin =
        Origin { device: device.clone(), host: series.origin.host.clone(), ..(*event.origin).clone() };
    let moved = Event { time, origin: Arc::new(origin), ..event.clone() };
    let leak = leak::write(&RuleInput { series, state: &input.states[series.id.0], group: None, ..*input });
    let mut finding = oom::explain(&moved, None, series, input.store, leak.as_ref())?;
    if event.failure()?.is_untimed {
        finding
            .evidence
            .push("The log gives no time for it, so it is placed at the last high of the curve".to_owned());
    }
    Some(finding)
}
