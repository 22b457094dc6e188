//! The geometry of the page's charts: SVG paths through the store's own thinned points.

use std::fmt::Write;
use std::time::Duration;

use super::summary::Report;
use crate::model::{Bytes, Severity, Timestamp};
use crate::store::{Column, Extent, Series};

/// A chart's drawing space, which the page stretches to its box.
const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 300.0;
const COLUMNS: usize = 400;
/// The limit is drawn unless that would squeeze the data into less than one part in this many.
const SQUEEZE: u64 = 8;
/// Seconds between the labels of the time axis.
const STEPS: [f64; 20] = [
    0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 900.0, 1800.0, 3600.0, 7200.0,
    21_600.0, 43_200.0, 86_400.0,
];

type Figure = fn(&Column) -> Option<Extent>;

/// A label along an axis, at a percentage of the chart's width or height.
pub struct Tick {
    pub at: String,
    pub label: String,
    pub class: &'static str,
}

pub struct Trace {
    pub name: String,
    pub class: &'static str,
    pub line: String,
    pub area: String,
    /// From each column's highest value down to its lowest, where the floor of a leak shows.
    pub band: String,
    /// Each column's highest value, for the pointer's readout.
    pub values: Vec<Option<u64>>,
}

#[derive(Default)]
pub struct SvgChart {
    pub traces: Vec<Trace>,
    pub sizes: Vec<Tick>,
    pub times: Vec<Tick>,
    /// Levels, and the moments of findings.
    pub levels: Vec<Tick>,
    pub moments: Vec<Tick>,
    /// The ends of the horizontal axis: in `unit`, or with none, in seconds of the report's zone.
    pub ends: [f64; 2],
    pub unit: Option<&'static str>,
}

impl SvgChart {
    /// The lines of two runs over one axis, each with its run's peak as a level.
    pub fn overlay(lines: &[Vec<(f64, Bytes)>; 2], peaks: [Bytes; 2], unit: &'static str) -> Self {
        let places = lines.iter().flatten().map(|(place, _)| *place);
        let from = places.clone().fold(f64::INFINITY, f64::min).min(1.0);
        let length = (places.fold(from, f64::max) - from).max(1.0);
        let top = peaks[0].max(peaks[1]).as_f64().max(1.0) * 1.1;
        let runs = [("A", "reserved"), ("B", "allocated")].into_iter().zip(lines);
        let trace = |((name, class), line): ((&str, &'static str), &Vec<(f64, Bytes)>)| {
            let point = |(place, value): &(f64, Bytes)| {
                format!(
                    "{:.1} {:.1}",
                    WIDTH * (place - from) / length,
                    HEIGHT * (1.0 - value.as_f64() / top).max(0.0)
                )
            };
            let value = |column: usize| {
                let place = (from + length * column as f64 / (COLUMNS - 1) as f64).round();
                let known = line.partition_point(|(other, _)| *other <= place).checked_sub(1)?;
                (place <= line.last()?.0.ceil()).then_some(line[known].1.0)
            };
            let path = format!("M{}h0", line.iter().map(point).collect::<Vec<_>>().join(" "));
            let values = (0..COLUMNS).map(value).collect();
            Trace {
                name: name.to_owned(),
                class,
                line: path,
                area: String::new(),
                band: String::new(),
                values,
            }
        };
        let magnitude = 10_f64.powf((length / 6.0).log10().floor().max(0.0));
        let stride = [1.0, 2.0, 5.0].into_iter().find(|it| length / (it * magnitude) <= 6.0).unwrap_or(10.0)
            * magnitude;
        let ticks = (0..8)
            .map(|nth| ((from / stride).ceil() + f64::from(nth)) * stride)
            .filter(|at| *at <= from + length);
        let level = |label: String, peak: Bytes, class| Tick { at: share(peak.as_f64(), top), label, class };
        // Two labels need room between them.
        let levels = if (peaks[0].as_f64() - peaks[1].as_f64()).abs() > top / 20.0 {
            vec![
                level(format!("A's peak {}", peaks[0]), peaks[0], "reserved"),
                level(format!("B's peak {}", peaks[1]), peaks[1], "allocated"),
            ]
        } else {
            vec![level(format!("B's peak {}; A's {}", peaks[1], peaks[0]), peaks[1], "allocated")]
        };
        Self {
            traces: runs.map(trace).collect(),
            sizes: size_ticks(top),
            times: ticks
                .map(|at| Tick { at: share(at - from, length), label: format!("{unit} {at}"), class: "" })
                .collect(),
            levels,
            moments: Vec::new(),
            ends: [from, from + length],
            unit: Some(unit),
        }
    }
}

fn size_ticks(top: f64) -> Vec<Tick> {
    let step = (top / 7.0).log2().ceil().max(0.0).exp2();
    let sizes = (0..).map(|index| f64::from(index) * step).take_while(|size| *size <= top);
    let tick = |size| Tick {
        at: share(size, top),
        label: Bytes(size as u64).to_string().replace(".0 ", " "),
        class: "",
    };
    sizes.map(tick).collect()
}

struct PlotArea {
    from: Timestamp,
    to: Timestamp,
    top: f64,
}

impl Report<'_> {
    /// One series, with every counter that it has.
    pub(super) fn series_chart(&self, series: &Series) -> Option<SvgChart> {
        let limit = series.latest?.limit;
        let highest = series.peaks.allocated.max(series.peaks.reserved).max(series.peaks.used)?;
        let frame = PlotArea::new(series.history.start()?, series.last_event, highest, limit);
        let columns = series.history.columns(frame.from, frame.to, COLUMNS);
        let figures: [(&str, Figure); 4] = [
            ("limit", Column::limit),
            ("used", Column::used),
            ("reserved", Column::reserved),
            ("allocated", Column::allocated),
        ];
        let mut chart = self.axes(&frame, &[series]);
        for (name, figure) in figures {
            let trace = frame.trace(name.to_owned(), name, &columns, figure);
            let fits = trace.values.iter().flatten().any(|&value| value as f64 <= frame.top);
            // Many collectors copy one counter into another.
            if name != "limit" {
                chart.traces.retain(|earlier| earlier.class == "limit" || earlier.values != trace.values);
            }
            chart.traces.extend(fits.then_some(trace));
        }
        let levels = self.thresholds.of(&series.origin);
        for (level, name, class) in
            [(levels.warn, "warn", "warning"), (levels.critical, "critical", "critical")]
        {
            let height = level.resolve(limit).map(Bytes::as_f64).filter(|height| *height < frame.top);
            chart.levels.extend(height.map(|height| Tick {
                at: share(height, frame.top),
                label: format!("{name} {level}"),
                class,
            }));
        }
        Some(chart)
    }

    /// Several series on one pair of axes, those with a risk picked out.
    pub(super) fn comparison_chart(&self, all: &[&Series]) -> Option<SvgChart> {
        let from = all.iter().filter_map(|series| series.history.start()).min()?;
        let to = all.iter().map(|series| series.last_event).max()?;
        let highest = all.iter().filter_map(|series| Some(series.totals?.peak)).max()?;
        let limit = all.iter().filter_map(|series| series.latest?.limit).max();
        let frame = PlotArea::new(from, to, highest, limit);
        let mut chart = self.axes(&frame, all);
        for series in all.iter().rev() {
            let worst = self
                .findings
                .iter()
                .find(|finding| finding.series == series.id && finding.severity > Severity::Info);
            let columns = series.history.columns(frame.from, frame.to, COLUMNS);
            let trace = frame.trace(
                series.origin.subject(),
                worst.map_or("peer", |worst| worst.severity.name()),
                &columns,
                Column::pressing,
            );
            chart.traces.push(Trace { area: String::new(), ..trace });
        }
        let limit = limit.filter(|limit| limit.as_f64() < frame.top);
        chart.levels.extend(limit.map(|limit| Tick {
            at: share(limit.as_f64(), frame.top),
            label: format!("limit {limit}"),
            class: "limit",
        }));
        Some(chart)
    }

    fn axes(&self, frame: &PlotArea, all: &[&Series]) -> SvgChart {
        let offset = f64::from(self.zone.to_offset(frame.from.to_jiff()).seconds());
        let length = frame.to.since(frame.from).as_secs_f64();
        let step = STEPS
            .into_iter()
            .find(|step| length / step <= 6.0)
            .unwrap_or((length / 6.0 / 86_400.0).ceil() * 86_400.0);
        let pattern = match step {
            ..1.0 => "%M:%S.%1f",
            ..60.0 => "%H:%M:%S",
            ..21_600.0 => "%H:%M",
            _ => "%b %d %H:%M",
        };
        let first = (-(frame.from.seconds() + offset)).rem_euclid(step);
        let times = (0..)
            .map(|index| first + f64::from(index) * step)
            .take_while(|after| *after <= length)
            .map(|after| Tick {
                at: share(after, length),
                label: frame.from.plus(Duration::from_secs_f64(after + 0.001)).format(&self.zone, pattern),
                class: "",
            });

        let mut moments: Vec<(f64, Tick)> = Vec::new();
        for finding in
            self.findings.iter().filter(|finding| all.iter().any(|series| series.id == finding.series))
        {
            let after = finding.time.since(frame.from).as_secs_f64().min(length);
            if moments.iter().all(|(other, _)| (other - after).abs() > length / 10.0) {
                let label = finding.kind.name().to_owned();
                moments
                    .push((after, Tick { at: share(after, length), label, class: finding.severity.name() }));
            }
        }
        SvgChart {
            sizes: size_ticks(frame.top),
            times: times.collect(),
            moments: moments.into_iter().map(|(_, tick)| tick).collect(),
            ends: [frame.from, frame.to].map(|time| time.seconds() + offset),
            ..SvgChart::default()
        }
    }
}

impl PlotArea {
    fn new(from: Timestamp, to: Timestamp, highest: Bytes, limit: Option<Bytes>) -> Self {
        let ceiling =
            limit.filter(|limit| limit.0 / SQUEEZE <= highest.0).map_or(highest, |limit| limit.max(highest));
        Self {
            from,
            to: to.max(from.plus(Duration::from_millis(200))),
            top: ceiling.as_f64().max(1.0) * 1.06,
        }
    }

    /// The line follows each column's highest value, so that no spike is lost. Gaps break it.
    fn trace(&self, name: String, class: &'static str, columns: &[Option<Column>], figure: Figure) -> Trace {
        let mut runs: Vec<Vec<(f64, Extent)>> = Vec::new();
        let values = Column::held(columns, figure).into_iter().map(|value| Some(value?.0)).collect();
        let mut follows_a_value = false;
        for (index, column) in columns.iter().enumerate() {
            let Some(column) = column else { continue };
            let Some(extent) = figure(column) else {
                follows_a_value = false;
                continue;
            };
            if !std::mem::replace(&mut follows_a_value, true) || column.after_gap {
                runs.push(Vec::new());
            }
            let x = WIDTH * index as f64 / (COLUMNS - 1) as f64;
            runs.last_mut().into_iter().for_each(|run| run.push((x, extent)));
        }
        let point =
            |x: f64, size: Bytes| format!("{x:.1} {:.1}", HEIGHT * (1.0 - size.as_f64() / self.top).max(0.0));
        let (mut line, mut area, mut band) = (String::new(), String::new(), String::new());
        for run in runs {
            let highs = run.iter().map(|(x, extent)| point(*x, extent.high)).collect::<Vec<_>>().join(" ");
            // The step of no length draws a lone point as a dot.
            write!(line, "M{highs}h0").ok();
            write!(area, "M{:.1} {HEIGHT} {highs}V{HEIGHT}Z", run[0].0).ok();
            if run.iter().any(|(_, extent)| extent.high.as_f64() - extent.low.as_f64() > self.top / 100.0) {
                let lows: Vec<_> = run.iter().rev().map(|(x, extent)| point(*x, extent.low)).collect();
                write!(band, "M{highs} {}Z", lows.join(" ")).ok();
            }
        }
        Trace { name, class, line, area, band, values }
    }
}

fn share(part: f64, whole: f64) -> String {
    format!("{:.2}", 100.0 * part / whole)
}
