//! What can be wrong with `--ssh` and its companions, and what ends a connection early.

use std::io;
use std::time::Duration;

use crate::model::Bytes;
use crate::model::text::span;

/// Settings with which no host can be watched.
#[derive(Debug, thiserror::Error)]
pub enum SshError {
    #[error("--ssh names no host\n  write, for example, --ssh 'gpu1,node[01-16],@hosts.txt'")]
    NoHost,
    #[error("--ssh: {0}")]
    Host(HostError),
    #[error("{path}:{line}: {cause}")]
    HostInFile { path: String, line: usize, cause: HostError },
    #[error("--ssh: cannot read the host file {path}: {cause}")]
    Unreadable { path: String, cause: io::Error },

    #[error("--ssh-command is not a command; check its quotes")]
    Command,
    #[error("with --ssh, --follow takes paths on the hosts, not standard input")]
    StandardInput,
    #[error("a path for the hosts holds a NUL byte")]
    NulInPath,
}

/// What is wrong with one name or range of hosts.
#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("`{0}` is not a host name\n  options for ssh go in --ssh-command")]
    NotAName(String),
    #[error("`[{0}]` is not a range such as [01-16] or [1,3,5-8]")]
    NotARange(String),
    #[error("a host's name is too long")]
    TooLong,
    #[error("that is more than {most} hosts\n  watch so many through --prometheus or a shared folder")]
    TooMany { most: usize },
}

/// Why this end gives a connection up.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ConnectionError {
    #[error("its stormlog-tui is another version; install the same one on both")]
    OtherVersion,
    #[error("it sent a line of more than {0}, which is no record")]
    LineTooLong(Bytes),
    #[error("no answer for {}", span(*.0))]
    Timeout(Duration),
}
