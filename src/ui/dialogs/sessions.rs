//! The choice among a recording's sessions.

use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::model::text::{self, UNKNOWN};
use crate::store::SessionLog;
use crate::ui::canvas::{Canvas, last_row};
use crate::ui::widgets::table::{ListTable, TableColumn};

type SessionChoice<'a> = Option<&'a SessionLog>;

pub fn draw(canvas: &mut Canvas, area: Rect, choice: usize) {
    let rows: Vec<SessionChoice> =
        [None].into_iter().chain(canvas.tracked.store.sessions().iter().rev().map(Some)).collect();
    let (frame, inner) = super::frame::window(canvas, area, "Sessions", (74, rows.len() + 1));
    let of = |row: &SessionChoice, text: &dyn Fn(&SessionLog) -> Option<String>| -> Line<'static> {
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
        TableColumn::text("started", 18, 0, move |canvas, row: &SessionChoice, _| {
            let shown = canvas.state.series_list.session.as_ref() == row.map(|session| &session.id);
            let line = row.map_or("the latest of each".into(), |_| {
                of(row, &|session| Some(session.span?.0.format(&canvas.theme.zone, "%b %-d %H:%M:%S")))
            });
            if shown { line.style(canvas.theme.accent) } else { line }
        }),
        TableColumn::figure("lasted", 10, 2, move |_, row: &SessionChoice| {
            of(row, &|session| session.span.map(|(first, last)| text::span(last.since(first))))
        }),
        TableColumn::text("status", 11, 0, move |_, row: &SessionChoice, _| {
            of(row, &|session| {
                Some(if is_sending(session) { "running" } else { session.status().name() }.to_owned())
            })
        }),
        TableColumn::figure("rank", 4, 1, move |_, row: &SessionChoice| {
            of(row, &|session| Some(series(session)?.origin.identity.rank.to_string()))
        }),
        TableColumn::figure("events", 10, 3, move |_, row: &SessionChoice| {
            of(row, &|session| Some(text::grouped(session.events)))
        }),
        TableColumn::text("id", 8, 4, move |_, row: &SessionChoice, _| {
            of(row, &|session| Some(session.id.name()?.chars().take(8).collect()))
        }),
    ];
    let shown = ListTable { columns, rows: &rows, selected: Some(choice), active: true }.draw(canvas, inner);
    canvas.label(last_row(frame), Line::default(), shown);
}
