//! One shape of line: what each of its changing values means.

use std::ops::Range;
use std::sync::Arc;

use super::scalar::{Kind, Scalar};
use crate::format::record::time_from_seconds;
use crate::model::{Body, Bytes, Event, Extras, Metadata, Timestamp, stable_hash};

/// Sets one of the extras, unless the number does not fit.
pub type SetExtra = fn(&mut Extras, u64) -> Option<()>;

/// What a changing value means.
#[derive(Clone, Copy)]
pub enum Role {
    Nanoseconds,
    Seconds,
    /// The counter at this index of `Reading::counters`.
    Counter(u8),
    Change,
    /// The same, from `metadata.stormlog_tui`, where it cannot be null.
    OurChange,
    Context,
    Origin,
    /// A part of the origin that must be a string.
    DeviceName,
    ScopeId,
    Extra(SetExtra),
    Unread,
}

/// A place in a line: so many bytes after the end of the first so many values.
#[derive(Clone, Copy)]
pub struct Place {
    pub values: usize,
    pub bytes: usize,
}

pub struct Shape {
    pub roles: Vec<Role>,
    /// The latest event of this shape, as far as its shared parts go.
    pub model: Event,
    pub derives_free: bool,
    /// The same for shapes that share their origins.
    pub family: usize,
    /// Where the metadata lies, if it holds changing values and is kept.
    pub metadata: Option<[Place; 2]>,
}

impl Shape {
    /// Brings the model up to date with a line, and adds what bears on its origin to `key`.
    /// Each call sets every changing part, so one that gives up half-way does no harm.
    #[inline]
    pub fn take_values(&mut self, line: &[u8], values: &[Scalar], key: &mut Vec<u8>) -> Option<()> {
        let model = &mut self.model;
        let counters = model.reading.counters();
        for (role, value) in self.roles.iter().zip(values) {
            let text = || &line[value.span()];
            match (*role, value.kind) {
                (Role::Unread, _) => {}
                (Role::Counter(index), Kind::Natural) => {
                    *counters[usize::from(index)] = Some(Bytes(value.number));
                }
                (Role::Counter(index), Kind::Null) => *counters[usize::from(index)] = None,
                // No JSON text starts with this byte.
                (Role::Origin, Kind::Natural) => {
                    key.push(1);
                    key.extend_from_slice(&value.number.to_le_bytes());
                }
                (Role::Origin, _) | (Role::DeviceName, Kind::Text | Kind::Escaped) => {
                    key.extend_from_slice(text());
                    key.push(0);
                }
                (Role::Nanoseconds, Kind::Natural) => model.time = Timestamp(value.number as i64),
                (Role::Seconds, Kind::Natural | Kind::OtherNumber) => {
                    model.time = time_from_seconds(str::from_utf8(text()).ok()?.parse().ok()?)?;
                }
                (Role::Change | Role::OurChange, Kind::Natural) => model.change = Some(value.number as i64),
                (Role::Change | Role::OurChange, Kind::Negative) => {
                    model.change = Some(-(value.number as i64));
                }
                (Role::Change, Kind::Null) => model.change = None,
                (Role::Context, Kind::Null) => model.context = None,
                (Role::Context, Kind::Text) => {
                    let context = &line[value.inside_quotes()];
                    if model.context.as_deref().map(str::as_bytes) != Some(context) {
                        model.context = Some(str::from_utf8(context).ok()?.into());
                    }
                }
                (Role::Context, Kind::Escaped) => model.context = Some(serde_json::from_slice(text()).ok()?),
                (Role::ScopeId, Kind::Text) => {
                    let Body::Phase(mark) = &mut model.body else { return None };
                    mark.scope = stable_hash(&line[value.inside_quotes()]);
                }
                (Role::Extra(set), Kind::Natural) => {
                    set(Arc::make_mut(model.extras.as_mut()?), value.number)?;
                }
                _ => return None,
            }
        }
        if self.derives_free {
            model.reading.derive_free();
        }
        if let Some(places) = self.metadata {
            let metadata = &line[Place::span(places, values)];
            if model.metadata.stored_json().as_bytes() != metadata {
                model.metadata = Metadata::from_stored_json(str::from_utf8(metadata).ok()?.into());
            }
        }
        Some(())
    }
}

impl Place {
    fn span(places: [Self; 2], values: &[Scalar]) -> Range<usize> {
        let [start, end] = places
            .map(|place| place.values.checked_sub(1).map_or(0, |last| values[last].span().end) + place.bytes);
        start..end
    }
}
