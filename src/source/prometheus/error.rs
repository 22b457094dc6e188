//! What can go wrong on the way to a Prometheus server's figures.

use std::io;
use std::path::PathBuf;

use ureq::http::StatusCode;

use crate::model::Bytes;
use crate::system::http;

/// `server` is what messages call it, without any password.
#[derive(Debug, thiserror::Error)]
pub enum PrometheusError {
    #[error("--prometheus is not a URL such as http://localhost:9090")]
    Url,
    #[error(
        "--selector: `{0}` is not a label matcher\n  write, for example, --selector 'job=\"train\",host=~\"gpu-.*\"'"
    )]
    Selector(String),
    #[error("cannot read {flag} {path}: {cause}")]
    Unreadable { flag: &'static str, path: PathBuf, cause: io::Error },
    #[error("--token-file {0} must hold the token alone, on one line")]
    Token(PathBuf),
    #[error("--ca-file {0} holds no PEM certificate")]
    NoCertificate(PathBuf),
    #[error("cannot reach {server}: {}; check the address, and that it is running", http::explain(cause))]
    Unreachable { server: String, cause: Box<ureq::Error> },
    #[error(
        "cannot trust {server}: {}; name its authority's certificate with --ca-file",
        http::explain(cause)
    )]
    Untrusted { server: String, cause: Box<ureq::Error> },
    #[error("{server} answered with more than {most}; narrow it with --selector")]
    TooLarge { server: String, most: Bytes },
    #[error("{server} {cause}")]
    Answer { server: String, cause: AnswerError },
    #[error(
        "{server} has no series {} or {}; check --selector, and that it scrapes `stormlog-tui record --metrics` or a DCGM exporter",
        wanted[0], wanted[1]
    )]
    NoSeries { server: String, wanted: [String; 2] },
}

/// An answer without series. Its text ends a sentence that begins with the server's name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum AnswerError {
    #[error("answered {0}: it serves several tenants; name yours with --tenant")]
    NoTenant(StatusCode),
    #[error("answered {0}; give --token-file a token that it accepts")]
    Unauthorized(StatusCode),
    #[error("refused a query: {0}")]
    Refused(String),
    #[error("answered {0}; it is asked again shortly")]
    Unavailable(StatusCode),
    #[error(
        "answered {0}, not as the query API does; give the address of the server (for Mimir, with /prometheus), not of an exporter or Grafana"
    )]
    NotTheApi(StatusCode),
}
