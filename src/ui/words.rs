//! How the screen words ages, times, states and names.

use std::time::Duration;

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::canvas::Canvas;
use crate::model::text::{self, UNKNOWN};
use crate::model::{Bytes, Health, Memory, Origin, Outlook, Process, Severity, Timestamp};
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

pub fn without_maker(product: &str) -> &str {
    product.strip_prefix("NVIDIA ").unwrap_or(product)
}

/// A product's name without its maker's, and the job's own number for the card.
pub fn product(origin: &Origin) -> String {
    let name = origin.device.name.as_deref().map(|name| without_maker(name).to_owned());
    name.into_iter().chain(origin.device.own_name()).collect::<Vec<_>>().join(", ")
}

/// What the two figures of a chart are called. The host has no allocator, and its reserve is page cache.
pub fn figure_names(series: &Series) -> [&'static str; 2] {
    match series.origin.device.memory {
        Memory::AddressSpace => ["mapped", ""],
        _ if series.peaks.allocated.is_none() => ["used", ""],
        Memory::Host => ["used", "with cache"],
        Memory::Cpu => ["allocated", "with cache"],
        _ if series.extras.set_aside.is_some() => ["unavailable", "reserved"],
        _ => ["allocated", "reserved"],
    }
}

/// A series' figures as they are to be shown.
#[derive(Clone, Copy)]
pub struct ShownPoint {
    pub point: Option<Point>,
    approximate: bool,
    /// They are older than they should be.
    pub stale: bool,
}

impl ShownPoint {
    pub fn size(&self, figure: impl FnOnce(&Point) -> Option<Bytes>) -> String {
        self.marked(self.point.as_ref().and_then(figure).map(|bytes| bytes.to_string()))
    }

    pub fn share(&self) -> Option<f64> {
        self.point?.share()
    }

    pub fn percent(&self) -> String {
        self.marked(self.share().map(|share| text::percent(Some(share))))
    }

    pub fn utilisation(&self) -> String {
        self.point
            .and_then(|point| point.busy_percent)
            .map_or_else(|| UNKNOWN.to_owned(), |busy| format!("{busy} %"))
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
    pub fn shown(&self, series: &Series) -> ShownPoint {
        let approximate = series.extras.approximate;
        let Some(moment) = self.state.moment(series.id) else {
            let point = series.latest.filter(|_| series.reading.pressing().is_some());
            return ShownPoint {
                point,
                approximate,
                stale: series.is_stale(self.world.now) || series.health == Health::Unhealthy,
            };
        };
        let found =
            series.history.at(moment).filter(|(point, _)| moment.since(point.time) <= series.cadence().gap());
        ShownPoint {
            point: found.map(|(point, _)| point),
            approximate: approximate || found.is_some_and(|(_, exact)| !exact),
            stale: false,
        }
    }

    /// The colour of a bar or a cell. It fades where a series lags behind the others.
    pub fn heat(&self, shown: ShownPoint) -> Option<Style> {
        (!shown.stale || self.state.series_list.is_history).then(|| self.theme.fullness(shown.share()).area)
    }

    /// A glyph and a word or two for how a series is doing.
    pub fn condition(&self, series: &Series) -> Span<'static> {
        let (theme, status) = (self.theme, self.state.series_list.status(series.id));
        let stopped = self.tracked.store.has_stopped(series);
        let old = series
            .age(self.world.now)
            .filter(|_| series.is_stale(self.world.now) && !stopped)
            .map(|old| format!("{} old", age(old)));
        let kind = status.finding.map(|(kind, _)| kind.name());
        let (glyph, words) = match status.severity {
            _ if status.is_dead => ("✕", kind.filter(|kind| *kind == "oom").unwrap_or("died").to_owned()),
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
                return old.map_or_else(
                    || self.heading(series),
                    |old| Span::styled(format!("○ {old}"), theme.muted),
                );
            }
        };
        Span::styled(format!("{glyph} {words}"), theme.severity(status.severity.unwrap_or(Severity::Warning)))
    }

    /// A word for where a series that needs no attention is heading.
    fn heading(&self, series: &Series) -> Span<'static> {
        match self.outlook(series) {
            _ if series.is_idle() => Span::styled("idle", self.theme.muted),
            _ if self.rise(series).is_some() => Span::raw("↑ rising"),
            Outlook::Steady => Span::styled("steady", self.theme.muted),
            _ => Span::styled("ok", self.theme.muted),
        }
    }

    /// The bytes a second by which a series grows, whether or not that is a leak.
    pub fn rise(&self, series: &Series) -> Option<f64> {
        match self.outlook(series) {
            Outlook::Growing { bytes_per_s, .. } => Some(bytes_per_s),
            // Other programs' start-ups come and go on a whole machine.
            _ if matches!(series.origin.device.memory, Memory::Host | Memory::Cpu) => {
                self.state.series_list.status(series.id).rise
            }
            _ => self
                .tracked
                .analysis
                .unjudged_rise(series.id)
                .or_else(|| self.state.series_list.status(series.id).rise),
        }
    }

    /// Where a series is heading. One that has ended is heading nowhere.
    pub fn outlook(&self, series: &Series) -> Outlook {
        match self.tracked.analysis.outlook(series.id) {
            Outlook::Growing { bytes_per_s, peak, .. } if self.has_ended(series) => {
                Outlook::Growing { bytes_per_s, peak, forecast: None }
            }
            outlook => outlook,
        }
    }

    pub fn has_ended(&self, series: &Series) -> bool {
        self.tracked.store.has_stopped(series) || self.state.series_list.status(series.id).is_dead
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
            None => Span::styled(process.why_unnamed(), self.theme.muted),
        }
    }

    /// The same within `room` cells. Where it is too long, the script says more than `python` does.
    pub fn brief_command(&self, process: &Process, room: usize) -> Span<'static> {
        let Span { content, style } = self.command(process);
        let mut command = text::clean(&content).into_owned();
        if text::width(&command) > room && command.starts_with("python") {
            let mut words =
                command.split(' ').skip(1).skip_while(|word| matches!(*word, "-u" | "-m" | "-O" | "-B"));
            if let Some(script) = words.next().filter(|script| !script.starts_with('-')) {
                let name = script.rsplit('/').next().unwrap_or(script);
                command = [name].into_iter().chain(words).collect::<Vec<_>>().join(" ");
            }
        }
        if text::width(&command) > room {
            command = format!("{}…", text::start_within(&command, room.saturating_sub(1)));
        }
        Span::styled(command, style)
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
            .filter(|_| self.state.series_list.has_many_hosts && !subject.contains(&origin.host));
        let place = [host, Some(label.as_str()).filter(|label| !subject.starts_with(label))]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" ");
        let rest = [place.as_str(), &product(origin), if origin.device.unified { "unified" } else { "" }];
        let quiet = self.theme.muted.not_bold();
        let rest = rest
            .into_iter()
            .filter(|part| !part.is_empty())
            .map(|part| Span::styled(format!(" · {part}"), quiet));
        [Span::raw(subject.clone())].into_iter().chain(rest).collect()
    }
}
