//! One process's Python traceback, as its lines come among those of others.

use super::prefix::after_same_prefix;
use crate::model::{Exception, Site};

pub const START: &str = "Traceback (most recent call last)";

pub struct Traceback {
    /// What a logger puts before each of its lines.
    prefix: String,
    /// How far its frames are indented.
    indent: Option<usize>,
    /// The innermost frame of the user's code so far.
    pub site: Option<Site>,
    /// How many lines have come since its last frame.
    pub other_lines: u32,
}

impl Traceback {
    pub fn starting_in(line: &str) -> Option<Self> {
        let (prefix, _) = line.split_once(START)?;
        Some(Self { prefix: prefix.to_owned(), indent: None, site: None, other_lines: 0 })
    }

    /// Gives the exception, once its line has come.
    pub fn add(&mut self, line: &str) -> Option<Exception> {
        let line = after_same_prefix(line, &self.prefix);
        let text = line.trim_start();
        let indent = line.len() - text.len();
        if let Some(site) = frame(text) {
            (self.indent, self.other_lines) = (Some(indent), 0);
            if Site::is_users_script(&site.file) {
                self.site = Some(site);
            }
            return None;
        }
        self.other_lines += 1;
        exception(text).filter(|_| indent < self.indent.unwrap_or(2).max(1))
    }
}

/// `File "train.py", line 41, in step`. A syntax error's has no function.
fn frame(text: &str) -> Option<Site> {
    let (file, rest) = text.strip_prefix("File \"")?.split_once("\", line ")?;
    let (line, function) = rest.split_once(", in ").unwrap_or((rest, "<module>"));
    Some(Site { file: file.to_owned(), line: line.parse().ok()?, function: function.to_owned() })
}

/// `torch.OutOfMemoryError: CUDA out of memory`, and not `WARNING: x` or `Epoch: 3`.
pub fn exception(text: &str) -> Option<Exception> {
    const ENDINGS: [&str; 9] =
        ["Error", "Exception", "Interrupt", "Exit", "Iteration", "Timeout", "Failed", "Found", "Warning"];
    let (path, message) = text.split_once(':').unwrap_or((text, ""));
    let (module, name) = path.rsplit_once('.').unwrap_or(("", path));
    let is_path = path.chars().all(|it| it.is_ascii_alphanumeric() || "_.".contains(it));
    let is_class = name.trim_start_matches('_').starts_with(|it: char| it.is_ascii_uppercase())
        && !module.is_empty()
        || ENDINGS.iter().any(|ending| name.ends_with(ending) && (name != *ending || name == "Exception"));
    (is_path && is_class && (message.is_empty() || message.starts_with(' '))).then(|| Exception {
        name: name.to_owned(),
        module: module.to_owned(),
        message: message.trim().to_owned(),
    })
}
