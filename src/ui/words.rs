//! How the screen words ages, times, states and names.

use std::time::Duration;

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::canvas::Canvas;
use crate::model::text::{self, UNKNOWN};
use crate::model::{Bytes, Health, Origin, Outlook, Process, Severity, Timestamp};
use crate::store::{Point, Series};

/// An age, rounded down so that it seldom changes.
pub fn coarse(age: Duration) -> Duration {
    let seconds = age.as_secs();
    let step = match seconds {
        ..10 => 1,
        10..60 => 10,
        60..3600 => 60,
        3600..172_800 => 3600,
        _ => 86_400,
    };
    Duration::from_secs(seconds - seconds % step)
}

pub fn age(age: Duration) -> String {
    match coarse(age).as_secs() {
        0 => "<1 s".to_owned(),
        seconds @ 10..60 => format!(">{seconds} s"),
        60 => "1 min".to_owned(),
        _ => text::span(coarse(age)),
    }
}

pub fn growth(bytes_per_s: f64) -> String {
    format!("{}{}", if bytes_per_s < 0.0 { "-" } else { "+" }, text::rate(bytes_per_s))
}

pub fn mark(severity: Severity) -> &'static str {
    match severity {
        Severity::Info => "•",
        Severity::Warning => "▲",
        Severity::Critical => "◆",
    }
}

/// A product's name without its maker's.
pub fn product(origin: &Origin) -> &str {
    let name = origin.device.name.as_deref().unwrap_or_default();
    name.strip_prefix("NVIDIA ").unwrap_or(name)
}

/// A series' figures as they are to be shown.
#[derive(Clone, Copy)]
pub struct Shown {
    pub point: Option<Point>,
    approximate: bool,
    /// They are older than they should be.
    pub stale: bool,
}

impl Shown {
    pub fn size(&self, figure: impl FnOnce(&Point) -> Option<Bytes>) -> String {
        self.marked(self.point.as_ref().and_then(figure).map(|bytes| bytes.to_string()))
    }

    pub fn share(&self) -> Option<f64> {
        self.point?.share()
    }

    pub fn percent(&self) -> String {
        self.marked(self.share().map(|share| text::percent(Some(share))))
    }

    fn marked(&self, figure: Option<String>) -> String {
        figure.map_or_else(
            || UNKNOWN.to_owned(),
            |figure| if self.approximate { format!("≈{figure}") } else { figure },
        )
    }
}

impl Canvas<'_, '_> {
    /// The latest figures, or those under the cursor. In a gap there are none.
    pub fn shown(&self, series: &Series) -> Shown {
        let approximate = series.extras.approximate;
        let Some(moment) = self.state.moment(series.id) else {
            let point = series.latest.filter(|_| series.reading.pressing().is_some());
            return Shown {
                point,
                approximate,
                stale: series.is_stale(self.world.now) || series.health == Health::Unhealthy,
            };
        };
        let found = series
            .history
            .at(moment)
            .filter(|(point, _)| moment.since(point.time) <= 3 * series.interval() + Duration::from_secs(1));
        Shown {
            point: found.map(|(point, _)| point),
            approximate: approximate || found.is_some_and(|(_, exact)| !exact),
            stale: false,
        }
    }

    /// The colour of a bar or a cell. It fades where a series lags behind the others.
    pub fn heat(&self, shown: Shown) -> Option<Style> {
        (!shown.stale || self.state.roster.is_history).then(|| self.theme.pressure(shown.share()))
    }

    /// A glyph and a word or two for how a series is doing.
    pub fn condition(&self, series: &Series) -> Span<'static> {
        let (theme, standing) = (self.theme, self.state.roster.standing(series.id));
        let stopped = self.tracked.store.has_stopped(series);
        let old = series
            .age(self.world.now)
            .filter(|_| series.is_stale(self.world.now) && !stopped)
            .map(|old| format!("{} old", age(old)));
        let kind = standing.finding.map(|(kind, _)| kind.name());
        let (glyph, words) = match standing.severity {
            _ if standing.is_dead => ("✕", kind.filter(|kind| *kind == "oom").unwrap_or("died").to_owned()),
            _ if series.health == Health::Unhealthy => ("✕", old.unwrap_or_else(|| "unhealthy".to_owned())),
            Some(severity) => match kind {
                None | Some("pressure") => (mark(severity), severity.name().to_owned()),
                Some("silent") => (mark(severity), old.unwrap_or_else(|| "silent".to_owned())),
                Some("fragmentation") => (mark(severity), "fragmented".to_owned()),
                Some(kind) => (mark(severity), kind.to_owned()),
            },
            None if stopped => return Span::styled("○ ended", theme.muted),
            None if series.health == Health::Degraded => return Span::styled("○ degraded", theme.warning),
            None => {
                return old.map_or(Span::styled("● ok", theme.good), |old| {
                    Span::styled(format!("○ {old}"), theme.muted)
                });
            }
        };
        Span::styled(
            format!("{glyph} {words}"),
            theme.severity(standing.severity.unwrap_or(Severity::Warning)),
        )
    }

    /// Where a series is heading. One that has ended is heading nowhere.
    pub fn outlook(&self, series: &Series) -> Outlook {
        match self.tracked.analyst.outlook(series.id) {
            Outlook::Growing { bytes_per_s, peak, .. } if self.has_ended(series) => {
                Outlook::Growing { bytes_per_s, peak, forecast: None }
            }
            outlook => outlook,
        }
    }

    pub fn has_ended(&self, series: &Series) -> bool {
        self.tracked.store.has_stopped(series) || self.state.roster.standing(series.id).is_dead
    }

    /// A process's command without the program's folder, which would crowd out its arguments.
    pub fn command(&self, process: &Process) -> Span<'static> {
        match process.command.as_deref().filter(|command| !command.is_empty()).or(process.name.as_deref()) {
            Some(command) => {
                let program = command.split(' ').next().filter(|program| program.starts_with('/'));
                Span::raw(
                    command[program.and_then(|program| program.rfind('/')).map_or(0, |slash| slash + 1)..]
                        .to_owned(),
                )
            }
            None => Span::styled("not visible from here", self.theme.muted),
        }
    }

    /// A time of day.
    pub fn clock(&self, time: Timestamp) -> String {
        time.format(&self.theme.zone, "%H:%M:%S")
    }

    /// `rank 3 · node-a cuda:3 · H100 80GB`, as far as those are known and tell anything.
    pub fn title(&self, series: &Series) -> Line<'static> {
        let origin = &series.origin;
        let (subject, label) = (origin.subject(), origin.device.label());
        let host = Some(origin.host.as_str())
            .filter(|_| self.state.roster.has_many_hosts && !subject.contains(&origin.host));
        let place = [host, Some(label.as_str()).filter(|label| !subject.starts_with(label))]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" ");
        let rest = [place.as_str(), product(origin), if origin.device.unified { "unified" } else { "" }];
        let quiet = self.theme.muted.not_bold();
        let rest = rest
            .into_iter()
            .filter(|part| !part.is_empty())
            .map(|part| Span::styled(format!(" · {part}"), quiet));
        [Span::raw(subject.clone())].into_iter().chain(rest).collect()
    }
}
