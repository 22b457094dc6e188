//! Holders and censuses as lines of text.

use crate::model::text::{clean, percent, width, wrap};
use crate::model::{Census, CensusTrigger, NamedHolder, Origin};

/// A label, a name and a detail. The first two are padded to their columns.
pub type HolderTextRow = [String; 3];

/// A detail that does not fit beside its name goes below it.
pub fn lay_out(holder: &NamedHolder, room: usize) -> Vec<HolderTextRow> {
    const GAP: usize = 2;
    let facts = holder.facts();
    let labels = facts.iter().map(|fact| fact.label.len()).max().unwrap_or(0) + GAP;
    let names = facts.iter().map(|fact| width(&fact.subject)).max().unwrap_or(0) + GAP;
    // The details form a column only if all of them fit there.
    let names = if facts.iter().all(|fact| labels + names + width(&fact.detail) <= room) { names } else { 0 };
    let mut rows = Vec::new();
    for fact in facts {
        let (label, name, detail) =
            (format!("{:labels$}", fact.label), clean(&fact.subject), clean(&fact.detail));
        let column = names.max(width(&name) + GAP);
        if !detail.is_empty() && labels + column + width(&detail) <= room {
            let padding = " ".repeat(column.saturating_sub(width(&name)));
            rows.push([label, format!("{name}{padding}"), detail.into_owned()]);
            continue;
        }
        rows.push([label, name.into_owned(), String::new()]);
        let below = wrap(&detail, room.saturating_sub(labels + GAP).max(8))
            .into_iter()
            .filter(|line| !line.is_empty());
        rows.extend(below.map(|line| [" ".repeat(labels + GAP), String::new(), line]));
    }
    rows
}

/// `rank 3 · cuda:3 · pid 41003`.
pub fn census_title(origin: &Origin, census: &Census) -> String {
    match census.trigger {
        CensusTrigger::Peak => return format!("{} at its peak", origin.device.label()),
        CensusTrigger::Profile if origin.is_import() => {
            return format!("{} at the end", origin.device.label());
        }
        CensusTrigger::Profile => return "the whole job, by the line that allocated".to_owned(),
        _ => {}
    }
    let rank = (origin.identity.world_size > 1).then(|| format!("rank {}", origin.identity.rank));
    let memory = if origin.device.is_host() { "host memory".to_owned() } else { origin.device.label() };
    rank.into_iter().chain([memory, format!("pid {}", census.pid)]).collect::<Vec<_>>().join(" · ")
}

/// How complete it is: `92 % named · partial`.
pub fn census_note(census: &Census) -> String {
    let named = match census.trigger {
        CensusTrigger::Profile if census.in_use.is_none() => "from the framework's profile".to_owned(),
        _ => format!("{} named", percent(census.explained())),
    };
    let marks = [(census.is_partial, " · partial"), (census.has_ended, " · ended")];
    marks.into_iter().filter(|(applies, _)| *applies).fold(named, |note, (_, mark)| note + mark)
}
