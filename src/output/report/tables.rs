//! The report's tables, as cells of text.

use std::collections::HashMap;

use super::summary::{Report, title};
use crate::model::text::{UNKNOWN, count, grouped, percent, signed, size, span};
use crate::model::{Finding, SeriesKey, Severity, phase_label};
use crate::output::grid::{Column, ESSENTIAL};
use crate::store::Series;

const TREND_WIDTH: usize = 16;
const TREND_MARKS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];
/// Longer text is cut where the terminal has no room for it.
const LONG_CELL: usize = 48;

pub struct ReportRow {
    pub cells: Vec<String>,
    pub severity: Option<Severity>,
}

pub struct ReportTable {
    pub title: String,
    pub columns: Vec<Column>,
    pub rows: Vec<ReportRow>,
    /// Says what was left out.
    pub more: Option<String>,
}

const fn words(heading: &'static str, priority: u8) -> Column {
    Column::text(heading, priority).cut_to(LONG_CELL)
}

impl ReportTable {
    /// A column with nothing in it is left out.
    pub(super) fn new(
        title: String,
        columns: impl IntoIterator<Item = Column>,
        mut rows: Vec<ReportRow>,
        more: usize,
    ) -> Self {
        let mut columns = Vec::from_iter(columns);
        for index in (0..columns.len()).rev() {
            if rows.iter().all(|row| row.cells[index].is_empty()) {
                columns.remove(index);
                for row in &mut rows {
                    row.cells.remove(index);
                }
            }
        }
        let more =
            (more > 0).then(|| format!("and {}; --json lists them all", count(more as u64, "more row")));
        Self { title, columns, rows, more }
    }
}

impl Report<'_> {
    /// The `most` series most at risk, in the order of their ranks.
    pub(super) fn device_table(&self, most: usize, with_trend: bool) -> ReportTable {
        let mut all = self.by_risk();
        let more = all.split_off(most.min(all.len())).len();
        all.sort_by_key(|series| {
            let origin = &series.origin;
            (
                origin.device.memory.pool(),
                self.store.run_name(origin),
                origin.identity.rank,
                &origin.host,
                origin.device.id,
                series.first_event,
            )
        });
        let mut findings: HashMap<_, Vec<&Finding>> = HashMap::new();
        self.findings.iter().for_each(|finding| findings.entry(finding.series).or_default().push(finding));
        let any = |has: fn(&Series, &Series) -> bool| all.iter().any(|series| has(series, all[0]));
        let ranked = any(|series, _| series.origin.identity.world_size > 1);
        let several_hosts = any(|series, first| series.origin.host != first.origin.host);
        let several_runs = all.iter().any(|series| {
            let name = |series: &'_ Series| self.store.run_name(&series.origin).map(str::to_owned);
            series.origin.device.memory.is_tracked() && name(series) != name(all[0])
        });
        let restarted =
            all.array_windows().any(|[a, b]| SeriesKey::of(&a.origin) == SeriesKey::of(&b.origin));
        let rows = all.iter().map(|series| {
            let (origin, own) = (&series.origin, findings.get(&series.id).map_or(&[][..], Vec::as_slice));
            let shown = |wanted: bool, text: String| if wanted { text } else { String::new() };
            let mut kinds: Vec<_> = own.iter().map(|finding| finding.kind.name()).collect();
            kinds.dedup();
            let cells = vec![
                shown(several_runs, self.store.run_name(origin).unwrap_or_default().to_owned()),
                shown(ranked && origin.device.memory.is_tracked(), origin.identity.rank.to_string()),
                shown(several_hosts, origin.host.clone()),
                origin.device.label(),
                shown(restarted, short_id(origin.session.name())),
                size(series.peaks.allocated),
                size(series.peaks.reserved),
                size(series.peaks.used),
                size(series.limit_at_peak()),
                percent(series.peak_share()),
                shown(with_trend, self.trend(series)),
                kinds.join(", "),
            ];
            ReportRow { cells, severity: own.first().map(|finding| finding.severity) }
        });
        let columns = [
            words("run", 3),
            Column::number("rank", ESSENTIAL),
            words("host", 4),
            words("device", ESSENTIAL),
            words("session", 6),
            Column::number("allocated", ESSENTIAL),
            Column::number("reserved", ESSENTIAL),
            Column::number("used", 2),
            Column::number("limit then", 1),
            Column::number("full", ESSENTIAL),
            words("over the run", 5),
            words("findings", 3),
        ];
        ReportTable::new("Peak memory".to_owned(), columns, rows.collect(), more)
    }

    /// The phases of the series that has one to blame, or else of the one most at risk.
    pub(super) fn telling_phases(&self, most: usize) -> Option<ReportTable> {
        let blamed =
            self.findings.iter().filter(|finding| finding.bytes_per_s.is_some() && finding.phase.is_some());
        let mut candidates = blamed.map(|finding| self.store.series(finding.series)).chain(self.by_risk());
        candidates.find_map(|series| self.phase_table(series, most))
    }

    pub(super) fn phase_table(&self, series: &Series, most: usize) -> Option<ReportTable> {
        let blamed = |path: &str| {
            self.findings.iter().find(|finding| {
                finding.series == series.id
                    && finding.bytes_per_s.is_some()
                    && finding.phase.as_deref() == Some(path)
            })
        };
        let mut phases: Vec<_> = self.analysis.phases(series.id).into_iter().enumerate().collect();
        phases.sort_by_key(|(_, phase)| (blamed(&phase.path).is_none(), std::cmp::Reverse(phase.time)));
        let more = phases.split_off(most.min(phases.len())).len();
        phases.sort_by_key(|(place, _)| *place);
        let rows = phases.iter().map(|(_, phase)| ReportRow {
            cells: vec![
                phase_label(&phase.path, None).into_owned(),
                grouped(phase.count),
                span(phase.time),
                size(phase.peak),
                phase.kept_bytes.map_or_else(|| UNKNOWN.to_owned(), signed),
            ],
            severity: blamed(&phase.path).map(|finding| finding.severity),
        });
        let columns = [
            words("phase", ESSENTIAL),
            Column::number("count", 1),
            Column::number("time", ESSENTIAL),
            Column::number("peak", ESSENTIAL),
            Column::number("growth", ESSENTIAL),
        ];
        (!phases.is_empty())
            .then(|| ReportTable::new(format!("Phases of {}", title(series)), columns, rows.collect(), more))
    }

    /// The latest `most` sessions.
    pub(super) fn session_table(&self, most: usize) -> ReportTable {
        let sessions = self.sessions();
        let more = sessions.len().saturating_sub(most);
        let ranks: HashMap<_, _> =
            self.store.all().iter().map(|series| (&series.origin.session, &series.origin.identity)).collect();
        let rows = sessions[more..].iter().map(|session| {
            let identity = ranks.get(&session.id).filter(|identity| identity.world_size > 1);
            let cells = vec![
                short_id(session.id.name()),
                identity.map(|identity| identity.rank.to_string()).unwrap_or_default(),
                session.status().name().to_owned(),
                session.span.map_or_else(|| UNKNOWN.to_owned(), |(first, _)| self.clock(first)),
                session.span.map_or_else(|| UNKNOWN.to_owned(), |(first, last)| span(last.since(first))),
                grouped(session.events),
            ];
            ReportRow { cells, severity: None }
        });
        let columns = [
            words("session", ESSENTIAL),
            Column::number("rank", ESSENTIAL),
            words("status", ESSENTIAL),
            words("began", 1),
            Column::number("lasted", ESSENTIAL),
            Column::number("events", ESSENTIAL),
        ];
        ReportTable::new("Sessions".to_owned(), columns, rows.collect(), more)
    }

    /// Each event type with its count, the commonest first.
    pub(super) fn event_counts(&self) -> Vec<(&str, String)> {
        let mut types: Vec<_> = self.store.event_types().iter().collect();
        types.sort_by_key(|(kind, count)| (std::cmp::Reverse(*count), kind.name()));
        types.into_iter().map(|(kind, count)| (kind.name(), grouped(*count))).collect()
    }

    /// The series' peaks over the whole recording, within its own range.
    fn trend(&self, series: &Series) -> String {
        let Some(((from, to), totals)) = self.store.span().zip(series.totals) else { return String::new() };
        let columns = series.history.columns(from, to, TREND_WIDTH.min(totals.points as usize));
        let peaks: Vec<_> =
            columns.iter().map(|column| Some(column.as_ref()?.pressing()?.high.as_f64())).collect();
        let low = peaks.iter().flatten().copied().fold(f64::INFINITY, f64::min);
        // Jitter must look flat, so the range is never less than a quarter of the peak.
        let range = (totals.peak.as_f64() - low).max(totals.peak.as_f64() / 4.0).max(1.0);
        let top = TREND_MARKS.len() - 1;
        let mark = |peak: f64| TREND_MARKS[(((peak - low) / range * top as f64).round() as usize).min(top)];
        peaks.into_iter().map(|peak| peak.map_or(' ', mark)).collect()
    }
}

/// As much of a UUID as `export --session` needs. Any other id may differ only at its end.
fn short_id(id: Option<&str>) -> String {
    match id {
        Some(id) if id.len() == 36 && id.is_ascii() && id.matches('-').count() == 4 => id[..8].to_owned(),
        id => id.unwrap_or("(no id)").to_owned(),
    }
}
