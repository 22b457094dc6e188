//! One thing in full: an event, a process, a snapshot, the warnings.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::format;
use crate::model::text::{self, UNKNOWN, count, grouped};
use crate::model::{Bytes, Event, Process};
use crate::ui::canvas::{Canvas, hanging};

/// Metadata is free-form, and a page is wrapped anew for every frame.
const MOST_FIELDS: usize = 300;
const LONGEST_VALUE: usize = 4000;

fn fields(
    canvas: &Canvas,
    fields: impl IntoIterator<Item = (String, String)>,
    room: u16,
) -> Vec<Line<'static>> {
    let fields: Vec<_> = fields.into_iter().take(MOST_FIELDS).collect();
    let indent =
        fields.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0).min(usize::from(room) / 2) + 2;
    let field = |(name, value): &(String, String)| {
        let value: String = value.chars().take(LONGEST_VALUE).collect();
        hanging(
            Span::styled(format!("{:<indent$}", format!("{name} ")), canvas.theme.muted),
            &value,
            Style::new(),
            room,
        )
    };
    fields.iter().flat_map(field).collect()
}

fn exact(bytes: Option<Bytes>) -> String {
    bytes.map_or_else(|| UNKNOWN.to_owned(), |bytes| format!("{bytes}  ({} bytes)", grouped(bytes.0)))
}

pub fn event(canvas: &Canvas, event: &Event, room: u16) -> Vec<Line<'static>> {
    let (origin, reading) = (&event.origin, event.reading);
    let or_unknown = |text: Option<&str>| text.unwrap_or(UNKNOWN).to_owned();
    let own = [
        ("type", event.kind.name().to_owned()),
        ("time", event.time.format(&canvas.theme.zone, "%Y-%m-%d %H:%M:%S%.3f %Z")),
        ("message", or_unknown(event.context())),
        ("source", format!("{}, rank {}, {}", origin.host, origin.identity.rank, origin.device.label())),
        ("allocated", exact(reading.allocated)),
        ("reserved", exact(reading.pool())),
        ("used", exact(reading.used)),
        ("limit", exact(event.limit())),
        ("change", or_unknown(event.change.map(text::signed).as_deref())),
        ("job", or_unknown(origin.identity.job_id.as_deref())),
        ("pid", or_unknown((origin.pid >= 0).then(|| origin.pid.to_string()).as_deref())),
        ("session", or_unknown(origin.session.name())),
        ("collector", origin.collector.clone()),
    ];
    fields(canvas, own.map(|(name, value)| (name.to_owned(), value)), room)
}

pub fn metadata(canvas: &Canvas, event: &Event, room: u16) -> Vec<Line<'static>> {
    fields(canvas, format::metadata::describe(event), room)
}

pub fn process(canvas: &Canvas, process: &Process, room: u16) -> Vec<Line<'static>> {
    let known = [
        ("pid", Some(process.pid.to_string())),
        ("parent", process.parent.map(|parent| parent.to_string())),
        ("name", process.name.clone()),
        ("command", process.command.clone()),
        ("user", process.user.clone()),
        ("rank", process.rank.map(|rank| rank.to_string())),
        ("PSS", Some(exact(process.pss))),
        ("RSS", Some(exact(process.rss))),
        (
            "signals",
            Some(
                process
                    .identity
                    .as_ref()
                    .map_or_else(|why| format!("none: {why}"), |_| "F9 sends one".to_owned()),
            ),
        ),
    ];
    let known = known.map(|(name, value)| (name.to_owned(), value.unwrap_or_else(|| UNKNOWN.to_owned())));
    let devices = process.devices.iter().map(|device| (device.label.clone(), exact(device.used)));
    fields(canvas, known.into_iter().chain(devices), room)
}

pub fn warnings(canvas: &Canvas, room: u16) -> Vec<Line<'static>> {
    let (theme, tracked) = (canvas.theme, canvas.tracked);
    let warnings = tracked.warnings();
    let bullet =
        |warning: &String| hanging(Span::styled("! ", theme.warning.bold()), warning, Style::new(), room);
    let mut lines: Vec<_> = warnings.iter().take(MOST_FIELDS).flat_map(bullet).collect();
    if !tracked.skipped.is_empty() {
        let title = format!(
            "The first {} of {}",
            tracked.skipped.len(),
            count(tracked.skipped_lines, "skipped line")
        );
        lines.extend([Line::default(), Line::styled(title, theme.strong)]);
        lines.extend(
            tracked
                .skipped
                .iter()
                .flat_map(|line| hanging(Span::raw("  "), &line.to_string(), Style::new(), room)),
        );
    }
    if lines.is_empty() {
        lines.push(
            format!("None. {} read, and no line skipped.", text::count(tracked.store.events(), "event"))
                .into(),
        );
    }
    lines
}
