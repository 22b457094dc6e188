//! The keys, from the table that dispatches them, and what the numbers mean.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::app::{BINDINGS, Section};
use crate::ui::canvas::{Canvas, hanging, width};

const KEY_WIDTH: usize = 10;
const MEANINGS: [(&str, &str); 9] = [
    ("allocated", "live tensors. Only the job's own code can free them."),
    ("reserved", "what the allocator holds. A cleanup can return the excess."),
    ("used", "the device's figure: adds contexts and other processes."),
    ("limit", "how far it can grow. Percent is allocated, else used, of it."),
    ("on a host", "allocated is the working set, and reserved adds page cache."),
    ("■■▪··", "a bar: allocated or used, the rest of reserved, and free."),
    ("▲ ◆ ✕", "a warning, a critical alert, and an OOM or a death."),
    ("n/a  ≈", "not known; approximate. A gap in the chart is missing data."),
    ("mouse", "click selects or sets the cursor; the wheel scrolls and zooms."),
];

pub fn lines(canvas: &Canvas, room: u16) -> Vec<Line<'static>> {
    let theme = canvas.theme;
    let section = |title: &'static str, section: Section| {
        let keys = BINDINGS.iter().filter(move |binding| binding.section == section);
        let keys = keys.map(|binding| {
            Line::from(vec![
                Span::styled(format!("{:<KEY_WIDTH$}", binding.shown), theme.accent.bold()),
                binding.help.into(),
            ])
        });
        [Line::styled(title, theme.strong)].into_iter().chain(keys)
    };
    let meanings = MEANINGS.iter().flat_map(|(term, meaning)| {
        hanging(Span::styled(format!("{term:<KEY_WIDTH$}"), theme.strong), meaning, Style::new(), room)
    });
    let gap = || (canvas.buffer.area.height > 30).then(Line::default);
    let left: Vec<_> = section("Around", Section::Around).collect();
    let right: Vec<_> =
        section("Act", Section::Act).chain(gap()).chain(section("Time", Section::Time)).collect();
    let half = usize::from(room.min(82) / 2).saturating_sub(1);
    let keys = if room < 76 { [left, right].concat() } else { side_by_side(left, right, half) };
    let mut meanings: Vec<_> = meanings.collect();
    // The three numbers come first: they are why most people open this.
    let rest = meanings.split_off(3.min(meanings.len()));
    meanings.into_iter().chain(gap()).chain(keys).chain([Line::default()]).chain(rest).collect()
}

fn side_by_side(mut left: Vec<Line<'static>>, right: Vec<Line<'static>>, half: usize) -> Vec<Line<'static>> {
    left.resize(left.len().max(right.len()), Line::default());
    let flat = |line: Line<'static>| {
        line.spans.into_iter().map(move |span| Span { style: line.style.patch(span.style), ..span })
    };
    let join = |(left, right): (Line<'static>, Line<'static>)| {
        let padding = Span::raw(" ".repeat(half.saturating_sub(width(&left).into())));
        flat(left).chain([padding]).chain(flat(right)).collect()
    };
    left.into_iter().zip(right.into_iter().chain(std::iter::repeat(Line::default()))).map(join).collect()
}
