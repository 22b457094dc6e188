//! A status for people: as a table, or as lines for a log.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::{MemoryStatus, Status};
use crate::model::text::{UNKNOWN, count, grouped, percent, size, span};
use crate::model::{Bytes, Health, LimitKind, Memory, Pool, Pressure, Process, Verdict};
use crate::output::grid::{self, Cell, Column, Ink, Look};
use crate::output::headline::{Headline, colour};

const BAR: usize = 12;
const MOST_PROCESSES: usize = 24;
/// Where no process holds a device, the list is only there to show who takes the most.
const MOST_HOST_PROCESSES: usize = 8;

/// A column of a table of `T`s, and how it gets its cells.
type ColumnOf<T> = (Column, fn(&T) -> Option<Cell>);

/// A row, and whether its host needs naming.
type MemoryRow = (MemoryStatus, bool);

#[rustfmt::skip]
const MEMORIES: &[ColumnOf<MemoryRow>] = &[
    (Column::text("host", 19).cut_to(12), |(row, several)| several.then(|| Cell::of(&row.host))),
    (Column::text("run", 13).cut_to(12), |(row, _)| row.one_of_several_runs.as_ref().map(Cell::of)),
    (Column::number("rank", 12), |(row, _)| row.rank.filter(|_| row.pool == Pool::Device).map(|rank| Cell::of(rank.to_string()))),
    (Column::text("device", 20).cut_to(12), |(row, _)| Some(Cell::styled(&row.label, Ink::Bold))),
    (Column::text("name", 4).cut_to(12), |(row, _)| row.short_name().map(Cell::of)),
    (Column::text("memory", 11), |(row, _)| row.bar()),
    (Column::number("", 18), |(row, _)| Some(Cell::of(row.marked(percent(row.share()))))),
    (Column::number("allocated", 17), |(row, _)| row.of_allocator(row.allocated_bytes)),
    (Column::number("set aside", 13), |(row, _)| Some(Cell::of(row.set_aside_bytes?.to_string()))),
    (Column::number("reserved", 8), |(row, _)| row.of_allocator(row.reserved_bytes)),
    (Column::number("used", 16), |(row, _)| Some(Cell::of(row.marked(size(row.used_bytes))))),
    (Column::number("limit", 15), |(row, _)| Some(Cell::of(size(row.limit_bytes.or(row.total_bytes))))),
    (Column::number("in swap", 10), |(row, _)| Some(Cell::of(row.swapped_bytes.filter(|swapped| swapped.0 > 0)?.to_string()))),
    (Column::number("pinned", 4), |(row, _)| Some(Cell::of(row.pinned_bytes?.to_string()))),
    (Column::number("peak", 1), |(row, _)| row.peak_percent.filter(|peak| row.percent.is_some_and(|now| peak - now >= 2.0)).map(|peak| Cell::of(percent(Some(peak / 100.0))))),
    (Column::number("allocations", 2), |(row, _)| Some(Cell::of(grouped(row.allocations?)))),
    (Column::number("frag", 4), |(row, _)| Some(Cell::of(format!("{:.2}", row.fragmentation?)))),
    (Column::number("efficiency", 3), |(row, _)| Some(Cell::of(format!("{:.2}", row.allocation_efficiency?)))),
    (Column::number("busy", 7), |(row, _)| Some(Cell::of(format!("{} %", row.utilization_percent?)))),
    (Column::number("temp", 6), |(row, _)| Some(Cell::of(format!("{}°C", row.temperature_celsius?)))),
    (Column::number("power", 5), |(row, _)| row.power().map(Cell::of)),
    (Column::text("pressure", 14), |(row, _)| Some(Cell::styled(row.state(), row.ink()))),
];

/// A process, and the lines that lead to it from its job's first.
type Branch = (Process, String);

#[rustfmt::skip]
const PROCESSES: &[ColumnOf<Branch>] = &[
    (Column::number("pid", 9), |(row, _)| Some(Cell::of(row.pid.to_string()))),
    (Column::text("user", 2).cut_to(8), |(row, _)| row.user.as_ref().map(Cell::of)),
    (Column::number("rank", 3), |(row, _)| Some(Cell::of(row.rank?.to_string()))),
    (Column::text("device", 6).cut_to(14), |(row, _)| {
        let labels: Vec<_> = row.devices.iter().map(|held| held.label.as_str()).collect();
        (!labels.is_empty()).then(|| Cell::of(labels.join(" ")))
    }),
    (Column::number("on device", 8), |(row, _)| (!row.devices.is_empty()).then(|| Cell::of(size(row.device_memory())))),
    (Column::number("PSS", 5), |(row, _)| Some(Cell::of(row.pss?.to_string()))),
    (Column::number("RSS", 4), |(row, _)| Some(Cell::of(row.rss?.to_string()))),
    (Column::text("command", 7).cut_to(20), |(row, lines)| Some(match row.command.as_ref().or(row.name.as_ref()) {
        Some(command) => Cell(vec![(lines.clone(), Ink::Faint), (command.clone(), Ink::Plain)]),
        None => Cell::styled(row.why_unnamed(), Ink::Faint),
    })),
];

impl Status {
    pub fn table(&self, look: Look) -> String {
        let rows = self.rows();
        let when = self.timestamp_ns.format(&TimeZone::system(), "%Y-%m-%d %H:%M:%S %Z");
        let mut hosts: Vec<_> = rows.iter().map(|(row, _)| row.host.as_str()).collect();
        hosts.dedup();
        let place = match hosts[..] {
            [host] => host.to_owned(),
            _ => count(hosts.len() as u64, "host"),
        };
        // A narrow table has no room for names, so the one that all cards share stands here too.
        let mut names: Vec<_> = self
            .devices
            .iter()
            .filter(|device| !device.is_host())
            .filter_map(MemoryStatus::short_name)
            .collect();
        names.dedup();
        let when = match &names[..] {
            [name] => format!("{name}  {when}"),
            _ => when,
        };
        let mut lines = vec![
            format!("{}  {}", look.paint(&place, Ink::Bold), look.paint(&when, Ink::Faint)),
            String::new(),
        ];
        lines.extend(lay_out(MEMORIES, &rows, look));

        let is_job = self.tree.is_some() || self.processes.iter().any(|process| !process.devices.is_empty());
        let most = if is_job { MOST_PROCESSES } else { MOST_HOST_PROCESSES };
        let is_whole = is_job && self.processes.len() <= most;
        let listed = if is_whole { branches(&self.processes) } else { largest(&self.processes, most) };
        if !listed.is_empty() {
            lines.push(String::new());
            lines.extend(lay_out(PROCESSES, &listed, look));
        }
        if is_job && listed.len() < self.processes.len() {
            lines.push(look.paint(&format!("and {} more", self.processes.len() - listed.len()), Ink::Faint));
        }

        let faults = rows
            .iter()
            .filter_map(|(row, several)| Some(format!("{}: {}", row.title(*several), row.error.as_ref()?)));
        let notes: Vec<_> = faults.chain(self.warnings.iter().cloned()).collect();
        let Headline { mark, severity, text } = &self.headline;
        // Faults have the same mark as a risk.
        let text = if self.verdict == Verdict::Risk {
            format!("{}: {text}", self.verdict.title())
        } else {
            text.clone()
        };
        let verdict = format!("{} {}", look.paint(mark, colour(*severity)), look.paint(&text, Ink::Bold));
        lines.extend([String::new(), verdict]);
        lines.extend(
            notes.iter().map(|note| format!("{} {}", look.paint("▲", Ink::Yellow), look.plain(note))),
        );
        lines.join("\n") + "\n"
    }

    /// A line for each memory, and for a verdict or warning that `previous` did not have.
    pub fn log_lines(&self, previous: Option<&Self>, look: Look) -> String {
        let when = self.timestamp_ns.format(&TimeZone::system(), "%Y-%m-%dT%H:%M:%S%:z");
        let rows = self.rows();
        let widest = rows.iter().map(|(row, _)| row.title(true).chars().count()).max().unwrap_or(0);
        let line = |(row, _): &MemoryRow| {
            let (figure, limit) =
                (size(row.allocated_bytes.or(row.used_bytes)), size(row.limit_bytes.or(row.total_bytes)));
            let fixed = format!(
                "{:widest$}  {:>9} of {limit:>9}  {:>5}  {:8}",
                row.title(true),
                row.marked(figure),
                percent(row.share()),
                row.state()
            );
            let busy = row.utilization_percent.map(|busy| format!("busy {busy} %"));
            let celsius = row.temperature_celsius.map(|celsius| format!("{celsius}°C"));
            [Some(fixed), busy, celsius, row.power(), row.error.clone()]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join("  ")
        };
        let is_new = |warning: &&String| previous.is_none_or(|previous| !previous.warnings.contains(warning));
        let warnings = self.warnings.iter().filter(is_new).map(|warning| format!("warning: {warning}"));
        let has_changed = previous.map_or(Verdict::Clear, |previous| previous.verdict) != self.verdict;
        let verdict = has_changed.then(|| format!("verdict {}: {}", self.verdict.name(), self.headline.text));
        let lines: Vec<_> = rows
            .iter()
            .map(line)
            .chain(verdict)
            .chain(warnings)
            .map(|line| format!("{when}  {}\n", look.plain(line.trim_end())))
            .collect();
        lines.concat()
    }

    /// Host by host, its devices and then its limits.
    fn rows(&self) -> Vec<MemoryRow> {
        let mut all: Vec<_> = self.devices.iter().chain(&self.beside).collect();
        all.sort_by_key(|memory| &memory.host);
        let several = all.windows(2).any(|pair| pair[0].host != pair[1].host);
        all.into_iter().map(|memory| (memory.clone(), several)).collect()
    }
}

fn lay_out<T>(fields: &[ColumnOf<T>], rows: &[T], look: Look) -> Vec<String> {
    grid::lay_out(fields.iter().map(|(column, cell)| (column, rows.iter().map(cell).collect())), look)
}

fn branches(all: &[Process]) -> Vec<Branch> {
    let rows = Process::tree(&all.iter().collect::<Vec<_>>(), &|_| (0, 0));
    rows.into_iter().map(|row| (row.process.clone(), row.branch)).collect()
}

fn largest(processes: &[Process], most: usize) -> Vec<Branch> {
    let mut all: Vec<_> = processes.iter().collect();
    all.sort_by_key(|process| {
        std::cmp::Reverse((process.device_memory(), !process.devices.is_empty(), process.pss.or(process.rss)))
    });
    all.into_iter().take(most).map(|process| (process.clone(), String::new())).collect()
}

impl MemoryStatus {
    fn title(&self, with_host: bool) -> String {
        if with_host { format!("{} {}", self.host, self.label) } else { self.label.clone() }
    }

    /// Without the maker, and a slice without its card: the label tells those.
    fn short_name(&self) -> Option<String> {
        let limit = self.limit_kind.and_then(LimitKind::name).filter(|_| self.memory != Memory::Tree);
        let name = limit.or(self.name.as_deref())?;
        let name = name.find("MIG ").map_or(name, |start| &name[start..]);
        let name =
            ["NVIDIA ", "GeForce "].iter().fold(name, |name, maker| name.strip_prefix(maker).unwrap_or(name));
        Some(if self.unified { format!("{name} unified") } else { name.to_owned() })
    }

    fn share(&self) -> Option<f64> {
        self.percent.map(|percent| percent / 100.0)
    }

    fn marked(&self, figure: String) -> String {
        if self.approximate && figure != UNKNOWN { format!("≈{figure}") } else { figure }
    }

    /// Host memory has such figures too, but they only repeat what is used.
    fn of_allocator(&self, figure: Option<Bytes>) -> Option<Cell> {
        figure
            .filter(|_| !self.is_host() || self.used_bytes.is_none())
            .map(|figure| Cell::of(figure.to_string()))
    }

    fn power(&self) -> Option<String> {
        let limit = self.power_limit_watts.map(|limit| format!("/{limit}")).unwrap_or_default();
        Some(format!("{}{limit} W", self.power_watts?))
    }

    fn bar(&self) -> Option<Cell> {
        let filled = ((self.share()? * BAR as f64).round() as usize).min(BAR);
        Some(Cell(vec![("■".repeat(filled), self.ink()), ("·".repeat(BAR - filled), Ink::Faint)]))
    }

    fn state(&self) -> String {
        let state = self
            .pressure
            .filter(|_| self.health == Health::Healthy)
            .map_or(self.health.name(), Pressure::name);
        let state = if self.health == Health::Healthy && self.pressure.is_none() { UNKNOWN } else { state };
        match self.age_s.filter(|_| self.is_stale) {
            Some(age) => format!("{state}, {} old", span(Duration::from_secs_f64(age))),
            None => state.to_owned(),
        }
    }

    fn ink(&self) -> Ink {
        match (self.health, self.pressure) {
            (Health::Unhealthy, _) | (_, Some(Pressure::Critical)) => Ink::Red,
            (_, Some(Pressure::High)) => Ink::Yellow,
            (_, Some(Pressure::Moderate)) => Ink::Cyan,
            (_, Some(Pressure::Low)) => Ink::Green,
            (_, None) => Ink::Faint,
        }
    }
}
