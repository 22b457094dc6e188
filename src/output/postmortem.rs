//! The account of a job's death, as text.

use std::fmt::Write;
use std::time::Duration;

use super::holder;
use crate::model::text::{self, clean, count, span};
use crate::model::{Bytes, Finding};
use crate::store::{Column, Series, Store};

/// When every rank fails at once, the first accounts say it all.
const TOLD_IN_FULL: usize = 2;
const WIDTH: usize = 78;
const CHART_SPAN: Duration = Duration::from_mins(10);
const CHART_COLUMNS: usize = 60;
const CHART_ROWS: usize = 6;

/// The post-mortem, if the findings hold an OOM or a death.
pub fn text(store: &Store, findings: &[Finding], ascii: bool) -> Option<String> {
    let endings = endings(findings);
    let mut parts: Vec<_> =
        told_in_full(findings).iter().map(|finding| account(finding, store, ascii)).collect();
    if endings.len() > parts.len() {
        parts.push(format!(
            "And {} like these.\n",
            count((endings.len() - parts.len()) as u64, "more finding")
        ));
    }
    let text = parts.join("\n");
    (!text.is_empty()).then(|| if ascii { text::ascii(&text).into() } else { text })
}

/// The findings whose evidence and advice are in the post-mortem.
pub fn told_in_full(findings: &[Finding]) -> Vec<&Finding> {
    let mut endings = endings(findings);
    endings.dedup_by(|next, first| is_repeat(next, first));
    endings.truncate(TOLD_IN_FULL);
    endings
}

/// Whether a log's OOM is the same as an earlier one, on another rank.
pub fn is_repeat(finding: &Finding, earlier: &Finding) -> bool {
    let gist = |it: &Finding| (it.kind, it.reason, it.site.clone(), it.origin.session.clone());
    finding.origin.is_import() && finding.kind.is_incident() && gist(finding) == gist(earlier)
}

fn endings(findings: &[Finding]) -> Vec<&Finding> {
    let mut endings: Vec<_> = findings.iter().filter(|finding| finding.kind.is_incident()).collect();
    endings.sort_by_key(|finding| (std::cmp::Reverse(finding.severity), finding.kind, finding.time));
    endings
}

fn account(finding: &Finding, store: &Store, ascii: bool) -> String {
    // The headline stays on one line, for whoever searches a log for it.
    let mut out = format!("Post-mortem ({}): {}\n", finding.kind.name(), clean(&finding.message));
    let when = finding.time.format(&jiff::tz::TimeZone::system(), "%Y-%m-%d %H:%M:%S %Z");
    let host =
        Some(&finding.origin.host).filter(|host| *host != "unknown").map(|host| format!(", on {host}"));
    wrap(&mut out, "  ", &format!("{when}{}", host.unwrap_or_default()));
    for row in finding.holder.iter().flat_map(|held| holder::lay_out(held, WIDTH - 2)) {
        writeln!(out, "  {}", row.concat().trim_end()).ok();
    }
    for line in &finding.evidence {
        wrap(&mut out, "  - ", line);
    }
    out.extend(chart(store.series(finding.series), finding, ascii));
    if !finding.advice.is_empty() {
        out.push_str("\nWhat to try\n");
    }
    for (index, advice) in finding.advice.iter().enumerate() {
        wrap(&mut out, &format!("  {}. ", index + 1), advice);
    }
    out
}

/// Appends `sentence` in lines that hang under `lead`. A long path stays whole, to be copied.
fn wrap(out: &mut String, lead: &str, sentence: &str) {
    let longest_word = sentence.split(' ').map(text::width).max().unwrap_or(0);
    let room = if longest_word > WIDTH / 2 { usize::MAX } else { WIDTH - lead.len() };
    for (index, line) in text::wrap(sentence, room).iter().enumerate() {
        let lead = if index == 0 { lead } else { &" ".repeat(lead.len()) };
        writeln!(out, "{lead}{}", line.trim_end()).ok();
    }
}

/// The peaks of the last minutes, up to the limit where that leaves them tall enough to read.
fn chart(series: &Series, finding: &Finding, ascii: bool) -> Option<String> {
    let end = series.history.at(finding.time)?.0;
    let from = series.history.start()?.max(end.time.minus(CHART_SPAN));
    let columns = series.history.columns(from, end.time, CHART_COLUMNS);
    if columns.iter().flatten().count() < 2 {
        return None;
    }
    let heights = Column::held(&columns, Column::pressing);
    let peak = heights.iter().flatten().copied().max().filter(|peak| peak.0 > 0)?;
    let limit = end.limit.filter(|limit| (peak.0..peak.0.saturating_mul(3)).contains(&limit.0));
    let top = limit.unwrap_or(peak);

    let (fills, axis) = if ascii { (" ..::+###", '|') } else { (" ▁▂▃▄▅▆▇█", '│') };
    let fills: Vec<_> = fills.chars().collect();
    let label = series.origin.device.label();
    let mut out = format!("\n  {}, the last {}\n", clean(&label), span(end.time.since(from)));
    for row in (0..CHART_ROWS).rev() {
        let cell = |height: &Option<Bytes>| {
            let eighths = height
                .map_or(0.0, |height| (height.as_f64() / top.as_f64() * 8.0 * CHART_ROWS as f64).max(1.0));
            fills[(eighths.round() as usize).saturating_sub(8 * row).min(8)]
        };
        let (scale, note) = match row {
            0 => ("0".to_owned(), ""),
            _ if row + 1 == CHART_ROWS => (top.to_string(), if limit.is_some() { "limit" } else { "peak" }),
            _ => (String::new(), ""),
        };
        let line = format!("{scale:>11} {axis}{} {note}", heights.iter().map(cell).collect::<String>());
        writeln!(out, "{}", line.trim_end()).ok();
    }
    Some(out)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{now_at, oom, origin, raised, sample};

    #[test]
    fn the_chart_shows_growth_and_gaps_and_outside_text_stays_text() {
        let (mut store, rank) = (Store::new(Bytes::mib(1)), origin(3));
        for tick in (0..20).chain(30..=60) {
            store.record(&sample(&rank, f64::from(tick) / 2.0, 1300 * tick as u64), now_at(0.0), true);
        }
        let event = oom(&rank, 31.0, raised("", "out of memory \x1b[2J 語"));
        let series = store.record(&event, now_at(0.0), true).unwrap().series;
        let finding =
            crate::analysis::oom::explain(&event, None, store.series(series), &store, None).unwrap();

        let account = text(&store, &[finding], true).unwrap();
        assert!(account.contains("out of memory ?[2J ?\n"), "{account}");
        let rows: Vec<_> = account.lines().filter_map(|line| line.split_once('|')).collect();
        assert_eq!((rows[0].0.trim(), rows[0].1.ends_with("# limit")), ("80.0 GiB", true), "{account}");
        assert!(rows[5].1.contains("#          #"), "{account}");
        assert_eq!(text(&store, &[], true), None);
    }
}
