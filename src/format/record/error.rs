//! Why a record is skipped.

use crate::format::limits;

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("not a record")]
    NoRecord,
    #[error("{}", limits::CUT_SHORT)]
    CutShort,
    #[error("not valid JSON near column {0}")]
    NotJson(usize),
    #[error("{}", limits::long_line())]
    TooLong,
    #[error("{}", limits::deep_nesting())]
    TooDeep,
    #[error("the row has more or fewer cells than the header")]
    RaggedRow,
    #[error("not a telemetry record: it has no memory counter and no `event_type`")]
    NotTelemetry,
    #[error("the record has no `{0}`")]
    Missing(&'static str),
    #[error("the record has no `timestamp_ns` or `timestamp`")]
    NoTime,
    #[error("`{0}` is negative")]
    Negative(&'static str),
    #[error("`timestamp` is {0:e}, which is not Unix seconds")]
    NotUnixSeconds(f64),
    #[error("`{0}` cannot be read: {1}")]
    Unreadable(&'static str, serde_json::Error),
    #[error("`{0}` is longer than the limit of {limit} bytes for a name", limit = limits::NAME)]
    LongName(&'static str),
    #[error("`{key}` is {text}, which is {fault}")]
    Number { key: &'static str, text: String, fault: NumberFault },
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum NumberFault {
    #[error("not a number")]
    NoNumber,
    #[error("not a whole number")]
    Fraction,
    #[error("out of range")]
    OutOfRange,
    #[error("rounded, so its precision is lost")]
    Rounded,
}
