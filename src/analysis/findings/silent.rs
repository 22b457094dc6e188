//! A series that should be sending, and is not.

use super::{Case, Rule, died, lines};
use crate::analysis::life::{Life, silence};
use crate::analysis::watch::Watch;
use crate::model::text::span;
use crate::model::{Finding, FindingKind, Health, Pool, Severity};
use crate::store::{Series, Store};

pub(super) const RULE: Rule = Rule { weigh, write };

/// Whether its records broke off when they should not have.
pub fn applies(series: &Series, watch: &Watch, store: &Store) -> bool {
    watch.life == Life::BrokeOff
        && !watch.levels.silence.is_zero()
        && series.origin.device.pool == Pool::Device
        && !store.is_replaced(series)
}

/// An old file that simply ends is not silent, unless its manifest says that it is running.
fn weigh(case: &Case) -> Option<f64> {
    let expected = case.watch.pulse.seen_alive || case.watch.pulse.manifest_says_running;
    // A failed collector has a finding of its own.
    (expected && case.series.health != Health::Unhealthy && applies(case.series, case.watch, case.store))
        .then(|| -case.watch.clock.wall().seconds())
}

#[expect(clippy::unnecessary_wraps, reason = "every rule has this signature")]
fn write(case: &Case) -> Option<Finding> {
    let said = if case.watch.pulse.manifest_says_running { ", and its manifest says running" } else { "" };
    Some(Finding {
        evidence: [format!("it wrote no stop record{said}")]
            .into_iter()
            .chain(died::last_known(case))
            .collect(),
        advice: lines([
            "Check that its process is alive: a killed one leaves no mark.",
            "If it is, look for a hang, a full disk or a lost connection to its host.",
        ]),
        ..case.finding(FindingKind::Silent, Severity::Warning, case.now(), message(case.series, case.watch))
    })
}

pub fn message(series: &Series, watch: &Watch) -> String {
    let level = span(silence(series, &watch.levels));
    let why =
        series.error.as_deref().filter(|_| series.health == Health::Unhealthy).unwrap_or("no stop record");
    format!("{} has been silent for over {level}: {why}", watch.subject(series))
}
