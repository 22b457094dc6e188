//! An output that this program wrote, but that the user may not mean to replace.

use std::fs::File;
use std::path::{Path, PathBuf};

use clap::ArgMatches;

use crate::model::Event;
use crate::output::authorship;
use crate::source::follow;

/// The first record of such a file. It is replaced only if the inputs hold that record too.
pub struct ExistingOutput(Event);

impl ExistingOutput {
    /// `None` if there is no record to lose, or the file is an export that was named on purpose.
    pub fn in_doubt(matches: &ArgMatches, output: &Path) -> Option<Self> {
        let first = follow::first_event(output)?;
        // The first release marked no JSONL export, but another program's records came from a file.
        let is_copy =
            !first.origin.is_ours() || File::open(output).is_ok_and(|file| authorship::is_export(&file));
        (!is_copy || comes_from_a_pattern(matches, output)).then_some(Self(first))
    }

    pub fn begins_with(&self, event: &Event) -> bool {
        let (own, other) = (&self.0.origin, &event.origin);
        (self.0.time, &self.0.kind) == (event.time, &event.kind)
            && (own.pid, own.identity.rank, own.device.id) == (other.pid, other.identity.rank, other.device.id)
            && own.host == other.host
            // An export gives a name to a session that has none.
            && (own.session == other.session || other.session.name().is_none())
    }

    pub fn refusal(output: &Path) -> String {
        format!(
            "{} was left alone: it holds records that the inputs do not\n  give -o a new name, or delete the file first",
            output.display()
        )
    }
}

/// With the output's name forgotten, the shell turns `-o r?.jsonl` into `-o r0.jsonl r1.jsonl ...`.
fn comes_from_a_pattern(matches: &ArgMatches, output: &Path) -> bool {
    let without_digits =
        |path: &Path| path.to_string_lossy().replace(|letter: char| letter.is_ascii_digit(), "");
    let next = matches.index_of("output").map(|index| index + 1);
    let paths = matches.get_many::<PathBuf>("PATH").into_iter().flatten();
    let mut inputs = matches.indices_of("PATH").into_iter().flatten().zip(paths);
    inputs.any(|(index, path)| Some(index) == next && without_digits(path) == without_digits(output))
}
