//! Printing alerts and warnings on standard error, each once.

use std::collections::HashSet;

use jiff::tz::TimeZone;

use crate::cli::print;
use crate::config::Settings;
use crate::model::text::count;
use crate::model::{Alert, Severity, SourceState};
use crate::session::{Tracked, TrackerSession};

pub struct AlertPrinter {
    ascii: bool,
    alerts_printed: u64,
    /// The warnings that stand, without the count that some begin with.
    standing: HashSet<String>,
}

impl AlertPrinter {
    pub fn new(settings: &Settings) -> Self {
        Self { ascii: settings.ascii, alerts_printed: 0, standing: HashSet::new() }
    }

    pub fn print_new(&mut self, session: &TrackerSession) {
        let (warnings, alerts, untold) = session.read(|tracked| {
            let untold = tracked.live_alert_count - self.alerts_printed;
            let told = tracked.live_alerts.len().saturating_sub(untold as usize);
            (notices(tracked), tracked.live_alerts.range(told..).cloned().collect::<Vec<_>>(), untold)
        });
        let gist = |text: &str| text.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',').to_owned();
        warnings.iter().filter(|text| !self.standing.contains(&gist(text))).for_each(|text| self.say(text));
        self.standing = warnings.iter().map(|text| gist(text)).collect();

        if untold > alerts.len() as u64 {
            self.say(&format!("{} came too fast to list", count(untold - alerts.len() as u64, "alert")));
        }
        for alert in &alerts {
            self.say(&line(alert));
        }
        self.alerts_printed += untold;
    }

    fn say(&self, text: &str) {
        print::note(&text.replace(|c: char| self.ascii && !c.is_ascii(), "?"));
    }
}

fn notices(tracked: &Tracked) -> Vec<String> {
    let awaited = tracked.sources.values().filter_map(|source| match &source.state {
        SourceState::Waiting(what) => Some(what.clone()),
        _ => None,
    });
    tracked.warnings().into_iter().chain(awaited).collect()
}

fn line(alert: &Alert) -> String {
    let state = if alert.severity == Severity::Info { "cleared" } else { alert.severity.name() };
    let time = alert.time.format(&TimeZone::system(), "%Y-%m-%d %H:%M:%S");
    crate::model::text::clean(&format!("{time} {state} on {}: {}", alert.host, alert.message)).into_owned()
}
