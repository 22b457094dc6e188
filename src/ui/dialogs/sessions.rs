//! The choice among a recording's sessions.

use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::model::text::{self, UNKNOWN};
use crate::store::SessionLog;
use crate::ui::canvas::{Canvas, last_row};
use crate::ui::widgets::table::{Column, Table};

type Row<'a> = Option<&'a SessionLog>;

pub fn draw(canvas: &mut Canvas, area: Rect, choice: usize) {
    let rows: Vec<Row> =
        [None].into_iter().chain(canvas.tracked.store.sessions().iter().rev().map(Some)).collect();
    let (frame, inner) = super::window(canvas, area, "Sessions", (74, rows.len() + 1));
    let of = |row: &Row, text: &dyn Fn(&SessionLog) -> Option<String>| -> Line<'static> {
        row.map(|session| text(session).unwrap_or_else(|| UNKNOWN.to_owned())).unwrap_or_default().into()
    };
    let (store, now) = (&canvas.tracked.store, canvas.world.now);
    let by_session: std::collections::HashMap<_, _> =
        store.all().iter().map(|series| (&series.origin.session, series)).collect();
    let series = |session: &SessionLog| by_session.get(&session.id).copied();
    // Without a manifest, one that has not stopped counts as incomplete even while it is sending.
    let is_sending = |session: &SessionLog| {
        !session.stopped
            && series(session).is_some_and(|series| series.latest.is_some() && !series.is_stale(now))
    };
    let columns = vec![
        Column::text("started", 18, 0, move |canvas, row: &Row, _| {
            let shown = canvas.state.roster.session.as_ref() == row.map(|session| &session.id);
            let line = row.map_or("the latest of each".into(), |_| {
                of(row, &|session| Some(session.span?.0.format(&canvas.theme.zone, "%b %-d %H:%M:%S")))
            });
            if shown { line.style(canvas.theme.accent) } else { line }
        }),
        Column::figure("lasted", 10, 2, move |_, row: &Row| {
            of(row, &|session| session.span.map(|(first, last)| text::span(last.since(first))))
        }),
        Column::text("status", 11, 0, move |_, row: &Row, _| {
            of(row, &|session| {
                Some(if is_sending(session) { "running" } else { session.status().name() }.to_owned())
            })
        }),
        Column::figure("rank", 4, 1, move |_, row: &Row| {
            of(row, &|session| Some(series(session)?.origin.identity.rank.to_string()))
        }),
        Column::figure("events", 10, 3, move |_, row: &Row| {
            of(row, &|session| Some(text::grouped(session.events)))
        }),
        Column::text("id", 8, 4, move |_, row: &Row, _| {
            of(row, &|session| Some(session.id.name()?.chars().take(8).collect()))
        }),
    ];
    let shown = Table { columns, rows: &rows, selected: Some(choice), active: true }.draw(canvas, inner);
    canvas.label(last_row(frame), Line::default(), shown);
}
