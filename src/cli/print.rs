//! Printing that survives a closed pipe and a dead terminal.

use std::io::{self, IsTerminal, Write};

use crate::model::text::clean;

/// Writes to standard output, and says whether anyone still reads it. A closed pipe is no error.
pub fn out(text: &str) -> anyhow::Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(anyhow::Error::new(error).context("cannot write to standard output")),
    }
}

/// Writes a message to standard error, under the program's name.
pub fn note(message: &str) {
    let lines: Vec<_> = message.lines().map(clean).collect();
    writeln!(io::stderr(), "stormlog-tui: {}", lines.join("\n")).ok();
}

/// Whether standard output may have colours.
pub fn has_colour() -> bool {
    let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    io::stdout().is_terminal() && !refused && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// The width of the terminal that standard output goes to, if it goes to one that has a size.
pub fn columns() -> Option<usize> {
    Some(rustix::termios::tcgetwinsize(io::stdout()).ok()?.ws_col.into()).filter(|&columns| columns > 0)
}

/// The first locale variable that is set decides, as in the C library.
pub fn locale_is_utf8() -> bool {
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"]
        .iter()
        .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()));
    locale.is_some_and(|locale| locale.to_ascii_lowercase().replace('-', "").contains("utf8"))
}
