//! `metadata.stormlog_tui`: what our events hold beyond the 23 keys of a v4 record.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::model::{Bytes, Extras, Pool, Severity};

/// Its key in `metadata`.
pub const KEY: &str = "stormlog_tui";

/// Every key is left out where the record says it already. [`Extras`] has keys in the same object.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ours<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<Pool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_index: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit_source: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unified: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    /// Counters that the package would refuse in their own fields, such as a total below used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<i64>,
    #[serde(flatten)]
    pub extras: Extras,
}
