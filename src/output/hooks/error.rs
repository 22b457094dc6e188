//! Why a hook failed. No text quotes a command, its output or a URL's path, which may hold a secret.

use std::io;
use std::time::Duration;

use ureq::http::StatusCode;

use crate::model::text::span;
use crate::system::http;

#[derive(Debug, thiserror::Error)]
pub enum HookError {
    #[error("cannot start sh: {0}")]
    Spawn(io::Error),
    #[error("it was stopped after {}; put slow work in the background", span(*.0))]
    Timeout(Duration),
    #[error("exit status 126, a file that cannot be run; check its permissions")]
    NotExecutable,
    #[error("exit status 127, command not found; check its name and PATH")]
    NotFound,
    #[error("exit status {0}; add 2>>FILE to the command to see why")]
    Exit(i32),
    #[error("signal {0} ended it")]
    Signal(i32),
    #[error("the address is not a valid URL")]
    Url,
    #[error("{server} answered {status}")]
    Status { server: String, status: StatusCode },
    #[error("{server}: {}", http::explain(cause))]
    Request { server: String, cause: Box<ureq::Error> },
}
