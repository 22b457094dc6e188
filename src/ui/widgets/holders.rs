//! The processes that hold the most of one memory.

use ratatui::layout::Rect;

use super::table::{Column, Table};
use crate::model::{Bytes, Pool, Process, text};
use crate::store::Series;
use crate::ui::canvas::Canvas;

pub type Holder<'a> = (&'a Process, Option<Bytes>);

/// The largest first. A job's own devices have other numbers than the driver's, and get none.
pub fn of<'a>(canvas: &Canvas<'a, '_>, series: &Series) -> Vec<Holder<'a>> {
    let device = &series.origin.device;
    let holding = |process: &'a Process| match device.pool {
        Pool::Shm => None,
        _ if device.is_host() => Some((process, Some(process.pss.or(process.rss)?))),
        _ if series.reading.allocated.is_some() => None,
        _ => process.devices.iter().find(|held| held.device_id == device.id).map(|held| (process, held.used)),
    };
    let mut holders: Vec<_> = canvas.state.processes(canvas.tracked).iter().filter_map(holding).collect();
    holders.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
    holders
}

pub fn draw(canvas: &mut Canvas, area: Rect, holders: &[Holder]) {
    let columns = vec![
        Column::figure("pid", 7, 0, |_, (process, _): &Holder| process.pid.to_string().into()),
        Column::figure("memory", 9, 0, |_, (_, bytes): &Holder| text::size(*bytes).into()),
        Column::text("command", 12, 0, |canvas, (process, _): &Holder, _| canvas.command(process).into())
            .growing_to(200),
    ];
    Table { columns, rows: holders, selected: None, active: false }.draw(canvas, area);
}
