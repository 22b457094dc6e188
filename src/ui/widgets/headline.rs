//! The top of the Overview: the worst finding, what to do about it, and what is wrong with the data.

use std::collections::HashSet;
use std::time::Duration;

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::named_holder;
use crate::analysis::Assessment;
use crate::app::View;
use crate::model::text::{self, count};
use crate::model::{Finding, JobInput, JobState, Outlook, Verdict};
use crate::ui::canvas::{Canvas, hanging};
use crate::ui::words;

/// So many things that cannot be seen are named, and the rest counted.
const MOST_UNSEEN: usize = 2;

/// At most `most` lines, each within `room`.
pub fn lines(canvas: &Canvas, room: u16, most: usize) -> Vec<Line<'static>> {
    let (theme, tracked) = (canvas.theme, canvas.tracked);
    let series_list = &canvas.state.series_list;
    let shown: Option<HashSet<_>> =
        series_list.is_partial.then(|| series_list.in_order.iter().copied().collect());
    let is_shown = |id| shown.as_ref().is_none_or(|shown| shown.contains(&id));
    let mut assessment = tracked.assess(tracked.analysis.findings(), is_shown);
    let is_past = |finding: &Finding| !series_list.is_partial && tracked.is_of_an_ended_run(&finding.origin);
    let past = assessment.risks().filter(|finding| is_past(finding));
    let past = past.max_by_key(|finding| (finding.is_fatal(), finding.time));
    assessment.findings.retain(|finding| !is_past(finding));
    // What is wrong now comes before what a restart has left behind.
    let is_earlier = |finding: &&Finding| {
        !series_list.is_partial && tracked.store.is_replaced(tracked.store.series(finding.series))
    };
    let current = assessment.risks().filter(|finding| !is_earlier(finding));
    let mut risks = current.chain(assessment.risks().filter(is_earlier));
    let message = |finding: &Finding| {
        format!("{}{}", if is_earlier(&finding) { "earlier session: " } else { "" }, finding.message)
    };
    let worst = risks.next();
    let mut lines = match worst {
        Some(finding) => {
            let style = theme.severity(finding.severity).bold();
            let mark = Span::styled(format!("{} ", words::mark(finding.severity)), style);
            hanging(mark, &message(finding), theme.strong, room)
        }
        None => match state_of_job(canvas, assessment.verdict()) {
            Some(line) => vec![line],
            None if assessment.verdict() == Verdict::Clear => vec![clear(canvas, past.is_some())],
            None => unknown(canvas, &assessment, room),
        },
    };
    lines.truncate(2);
    lines.extend(worst.and_then(|finding| Some(named_holder::summary(theme, finding.holder.as_ref()?))));
    let warning = warning(canvas, room, most.saturating_sub(lines.len()).clamp(1, 2));
    if let Some(advice) =
        worst.and_then(|finding| finding.advice.first()).filter(|_| lines.len() + warning.len() < most)
    {
        let arrow = Span::styled("→ ", theme.muted);
        let whole = hanging(arrow.clone(), advice, Style::new(), room);
        if lines.len() + whole.len() + warning.len() <= most {
            lines.extend(whole);
        } else {
            lines.push(vec![arrow, Span::raw(advice.clone())].into());
        }
    }
    if let Some(next) = risks.next().filter(|_| most > 4 && lines.len() + warning.len() < most) {
        let mark = Span::styled(format!("{} ", words::mark(next.severity)), theme.severity(next.severity));
        let more =
            Some(risks.count()).filter(|more| *more > 0).map(|more| format!("  and {more} more in view 5"));
        lines.push(
            vec![mark, message(next).into(), Span::styled(more.unwrap_or_default(), theme.muted)].into(),
        );
    }
    lines.extend(warning);
    lines.extend(rising(canvas));
    lines.extend(past.map(|finding| of_an_ended_run(canvas, finding)));
    if has_warnings(canvas) {
        lines.extend(note(canvas, tracked.job.as_ref().and_then(|job| job.note.as_deref()), room));
    }
    lines.truncate(most);
    lines
}

/// The card that would be full first, among those that rise and have no finding yet.
fn rising(canvas: &Canvas) -> Option<Line<'static>> {
    let (series_list, store) = (&canvas.state.series_list, &canvas.tracked.store);
    let quiet = series_list.in_order.iter().take(64).filter(|&&id| series_list.status(id).severity.is_none());
    let live = quiet.map(|&id| store.series(id)).filter(|series| {
        !series.origin.device.is_host() && !series.is_stale(canvas.world.now) && !canvas.has_ended(series)
    });
    let rises = live.filter_map(|series| {
        let (rise, latest) = (series_list.status(series.id).rise?, series.latest?);
        let left = latest.limit?.saturating_sub(latest.pressing()?).as_f64() / rise;
        Some((Duration::try_from_secs_f64(left).ok()?, rise, series))
    });
    let (left, rise, series) = rises.min_by_key(|(left, ..)| *left)?;
    let (subject, rise, left) = (series.origin.subject(), text::rate(rise), text::span(left));
    Some(Line::from(vec![
        Span::styled("↑ ", canvas.theme.strong),
        format!("{subject} is rising by {rise}: full in about {left} if that goes on").into(),
    ]))
}

fn of_an_ended_run(canvas: &Canvas, finding: &Finding) -> Line<'static> {
    let (theme, when) = (canvas.theme, canvas.clock(finding.time));
    Line::from(vec![
        Span::styled(format!("{} ", words::mark(finding.severity)), theme.severity(finding.severity)),
        Span::styled(format!("ended run, {when} (view 5): "), theme.muted),
        finding.message.clone().into(),
    ])
}

/// What stands in place of a tick over a job that waits or has failed.
fn state_of_job(canvas: &Canvas, verdict: Verdict) -> Option<Line<'static>> {
    let (theme, job) = (canvas.theme, canvas.tracked.job.as_ref()?);
    let output = canvas.state.views(canvas.tracked).iter().position(|view| *view == View::OUTPUT)? + 1;
    let (mark, fact, rest) = match &job.state {
        _ if job.input == JobInput::Awaited => (
            "? ",
            "The job is waiting for input".to_owned(),
            format!("press {output}, then Enter, to answer it"),
        ),
        _ if !job.is_alone || verdict != Verdict::Clear => return None,
        JobState::Running | JobState::Lost | JobState::Inspected | JobState::Ended | JobState::Exited(0) => {
            return None;
        }
        state => {
            let verb = if matches!(state, JobState::Signalled(_)) { "was " } else { "" };
            (
                "! ",
                format!("The job {verb}{state}"),
                format!("no memory risk found · see its output ({output})"),
            )
        }
    };
    Some(
        vec![
            Span::styled(mark, theme.warning.bold()),
            Span::styled(fact, theme.strong),
            format!(" · {rest}").into(),
        ]
        .into(),
    )
}

/// What cannot be seen. A warning has a line of its own below.
fn unknown(canvas: &Canvas, assessment: &Assessment, room: u16) -> Vec<Line<'static>> {
    let (theme, warnings, title) = (canvas.theme, canvas.tracked.warnings(), Verdict::Unknown.title());
    if canvas.tracked.loading().is_some() {
        return hanging(
            Span::styled("○ ", theme.accent),
            "Findings come once it has loaded",
            theme.strong,
            room,
        );
    }
    let unseen: Vec<_> = assessment.unseen.iter().filter(|line| !warnings.contains(line)).collect();
    let more = Some(unseen.len().saturating_sub(MOST_UNSEEN)).filter(|more| *more > 0);
    let named = unseen.into_iter().take(MOST_UNSEEN).cloned();
    let parts =
        [title.to_owned()].into_iter().chain(named).chain(more.map(|more| format!("and {more} more")));
    let text = parts.collect::<Vec<_>>().join(" · ");
    let mut lines = hanging(Span::styled("? ", theme.warning.bold()), &text, Style::new(), room);
    if let Some([mark, first]) = lines.first().map(|line| &line.spans[..])
        && let Some(rest) = first.content.strip_prefix(title)
    {
        lines[0] = vec![mark.clone(), Span::styled(title, theme.strong), rest.to_owned().into()].into();
    }
    lines
}

/// No finding is not the same as no risk: the line says only what is known.
fn clear(canvas: &Canvas, had_risk: bool) -> Line<'static> {
    let (theme, tracked, series_list) = (canvas.theme, canvas.tracked, &canvas.state.series_list);
    let shown = || series_list.in_order.iter().map(|&id| tracked.store.series(id));
    let mut spans = if series_list.is_partial {
        vec![Span::styled("• ", theme.muted), Span::styled("No memory risk among those shown", theme.strong)]
    } else if had_risk {
        vec![Span::styled("• ", theme.muted), Span::styled("Nothing that runs now is at risk", theme.strong)]
    } else {
        vec![Span::styled("✓ ", theme.good), Span::styled(Verdict::Clear.title(), theme.strong)]
    };
    let shares = shown().filter_map(|series| Some((canvas.shown(series).share()?, series)));
    let fullest = shares.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(share, series)| {
        let source = series
            .origin
            .device
            .limit_name(&series.extras)
            .filter(|_| series.origin.device.memory.is_tracked())
            .map(|source| format!(" of {source}"))
            .unwrap_or_default();
        format!("fullest: {}, {}{source}", series.origin.subject(), text::percent(Some(share)))
    });
    let mut devices = shown().filter(|series| series.origin.device.memory.is_tracked()).peekable();
    let steady = (devices.peek().is_some()
        && devices.all(|series| {
            tracked.analysis.outlook(series.id) == Outlook::Steady
                && series_list.status(series.id).rise.is_none()
        }))
    .then(|| "steady".to_owned());
    let unlimited = shown().all(|series| series.latest.is_none_or(|latest| latest.limit.is_none()));
    let rising =
        shown().filter(|series| series.origin.device.memory.is_tracked() && !canvas.has_ended(series));
    let rises = rising.filter_map(|series| Some((canvas.rise(series)?, series)));
    let rising = rises
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, series)| format!("{} rising", series.origin.subject()));
    let idle = match shown().filter(|series| series.is_idle()).collect::<Vec<_>>()[..] {
        [] => None,
        [card] => Some(format!("{} is free", card.origin.subject())),
        ref cards => Some(format!("{} cards are free", cards.len())),
    };
    let facts = [idle, fullest, unlimited.then(|| "no limit is known".to_owned()), steady, rising];
    spans.extend(facts.into_iter().flatten().map(|fact| Span::styled(format!(" · {fact}"), Style::new())));
    spans.into()
}

pub fn has_warnings(canvas: &Canvas) -> bool {
    canvas.tracked.warnings().iter().any(|warning| Some(warning.as_str()) != canvas.tracked.fallback())
}

fn note(canvas: &Canvas, text: Option<&str>, room: u16) -> impl Iterator<Item = Line<'static>> + use<> {
    let muted = canvas.theme.muted;
    text.map(|text| hanging(Span::styled("• ", muted), text, muted, room)).into_iter().flatten()
}

/// The first warning, in at most `most` lines. Without one, a quiet note about the source.
pub fn warning(canvas: &Canvas, room: u16, most: usize) -> Vec<Line<'static>> {
    let (theme, tracked) = (canvas.theme, canvas.tracked);
    let mut warnings = tracked.warnings();
    warnings.retain(|warning| Some(warning.as_str()) != tracked.fallback());
    let Some(first) = warnings.first() else {
        let text = tracked.job.as_ref().and_then(|job| job.note.as_deref()).or(tracked.fallback());
        return note(canvas, text, room).take(most).collect();
    };
    let lead = Span::styled("! ", theme.warning.bold());
    let lines = hanging(lead.clone(), first, Style::new(), room);
    if lines.len() <= most && warnings.len() == 1 {
        return lines;
    }
    let pointer = format!(
        " (w: {})",
        if warnings.len() == 1 { "more".to_owned() } else { count(warnings.len() as u64, "warning") }
    );
    let mut lines = hanging(lead, first, Style::new(), room.saturating_sub(pointer.len() as u16 + 1));
    let cut = if lines.len() > most { "…" } else { "" };
    lines.truncate(most);
    lines
        .last_mut()
        .into_iter()
        .for_each(|line| line.push_span(Span::styled(format!("{cut}{pointer}"), theme.muted)));
    lines
}
