//! Why a sink cannot be opened.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
#[error("{}\n  {}", self.problem(), self.way_out())]
pub enum SinkError {
    Placeholder { word: String, near: &'static str },
    Followed { sink: PathBuf, followed: PathBuf },
    Open { sink: PathBuf, cause: io::Error },
}

impl SinkError {
    pub fn problem(&self) -> String {
        match self {
            Self::Placeholder { word, .. } => format!("--sink has no placeholder {{{word}}}"),
            Self::Followed { sink, followed } => format!(
                "cannot record to {}: it would be read again as part of {}",
                sink.display(),
                followed.display()
            ),
            Self::Open { sink, cause } => format!("cannot record to {}: {cause}", sink.display()),
        }
    }

    /// What to do about it, if the folder came from `--sink`.
    pub fn way_out(&self) -> String {
        match self {
            Self::Placeholder { near, .. } => return format!("did you mean {{{near}}}?"),
            Self::Followed { .. } => "give --sink a folder outside what is followed",
            Self::Open { cause, .. } => match cause.kind() {
                io::ErrorKind::ResourceBusy => {
                    "give each writer a folder of its own, as in --sink 'runs/{host}-{rank}'"
                }
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                    "free some space, or give --sink a folder on another disk"
                }
                _ => "give --sink a new or empty folder that you may write to",
            },
        }
        .to_owned()
    }
}

pub fn busy(writer: &str) -> io::Error {
    io::Error::new(io::ErrorKind::ResourceBusy, format!("{writer} is already writing to it"))
}
