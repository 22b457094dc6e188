//! Which values of a record may change while its shape stays the same.
//!
//! A value that the plain decoder reads is either given its role here or left as fixed text.

use std::ops::Range;

use super::shape::{Place, Role, SetExtra, Shape};
use crate::format::ours;
use crate::format::record::{
    CONTEXT_KEYS, COUNTER_KEYS, Decoded, Fields, MLX, MLX_LIMIT, Members, ORIGIN_KEYS, TIME_KEYS, members,
};
use crate::model::{Bytes, EventKind};

/// Keys of the metadata that the plain decoder reads, besides origin and counter keys.
const READ_IN_METADATA: [&str; 4] = ["backend", "severity", "job_id", "world_size"];
/// Keys that the package repeats unchanged, which are faster compared than scanned.
const STEADY_PREFIXES: [&str; 5] =
    ["collector_", "supports_", "memory_capabilities", "sampling_source", "telemetry_partial"];

const EXTRAS: [(&str, SetExtra); 15] = [
    ("ranks_used", |extras, number| set(&mut extras.ranks_used, Some(Bytes(number)))),
    ("job_used", |extras, number| set(&mut extras.job_used, Some(Bytes(number)))),
    ("step", |extras, number| set(&mut extras.step, Some(number))),
    ("cap", |extras, number| set(&mut extras.cap, Some(Bytes(number)))),
    ("interval_peak", |extras, number| set(&mut extras.interval_peak, Some(Bytes(number)))),
    ("swapped", |extras, number| set(&mut extras.swapped, Some(Bytes(number)))),
    ("swap_limit", |extras, number| set(&mut extras.swap_limit, Some(Bytes(number)))),
    ("largest_free", |extras, number| set(&mut extras.largest_free, Some(Bytes(number)))),
    ("largest_allocation", |extras, number| set(&mut extras.largest_allocation, Some(Bytes(number)))),
    ("allocations", |extras, number| set(&mut extras.allocations, Some(number))),
    ("retries", |extras, number| set(&mut extras.retries, Some(number))),
    ("busy_percent", |extras, number| set(&mut extras.busy_percent, number.try_into().ok())),
    ("celsius", |extras, number| set(&mut extras.celsius, number.try_into().ok())),
    ("watts", |extras, number| set(&mut extras.watts, number.try_into().ok())),
    ("watts_limit", |extras, number| set(&mut extras.watts_limit, number.try_into().ok())),
];

fn set<T>(field: &mut Option<T>, value: Option<T>) -> Option<()> {
    *field = Some(value?);
    Some(())
}

/// The object that a member belongs to.
#[derive(Clone, Copy, PartialEq)]
enum Within {
    Record,
    Metadata,
    PhaseScope,
    Ours,
    Mlx,
    /// Anything else in the metadata.
    Unread,
}

struct Learner<'a> {
    json: &'a str,
    fields: &'a Fields<'a>,
    decoded: &'a Decoded,
    gaps: Vec<Range<usize>>,
    roles: Vec<Role>,
    metadata: Option<[Place; 2]>,
    outline: Vec<u8>,
}

pub struct Learnt {
    pub shape: Shape,
    /// Where its changing values lie in the record.
    pub gaps: Vec<Range<usize>>,
    /// All its keys and fixed text that can bear on the origin. Shapes that agree in it, such as a
    /// sample and each phase's marks, give one origin for the same values.
    pub outline: Vec<u8>,
}

pub fn shape(json: &str, fields: &Fields<'_>, decoded: &Decoded) -> Option<Learnt> {
    let outline = vec![u8::from(decoded.event.kind == EventKind::LimitSample)];
    let mut learner =
        Learner { json, fields, decoded, gaps: Vec::new(), roles: Vec::new(), metadata: None, outline };
    learner.walk(fields.all(), Within::Record)?;
    let Learner { gaps, roles, metadata, outline, .. } = learner;
    let (model, derives_free) = (decoded.event.clone(), decoded.keys.derives_free);
    Some(Learnt { shape: Shape { roles, model, derives_free, metadata, family: 0 }, gaps, outline })
}

impl Learner<'_> {
    /// Gives up on a repeated key.
    fn walk(&mut self, object: &Members<'_>, within: Within) -> Option<()> {
        for (index, (key, value)) in object.iter().enumerate() {
            if object[..index].iter().any(|(earlier, _)| earlier == key) {
                return None;
            }
            let value = value.get();
            let start = value.as_ptr().addr() - self.json.as_ptr().addr();
            let role = (!value.starts_with(['{', '['])).then(|| self.role(within, key, value)).flatten();
            let inner = inner(within, key).filter(|_| value.starts_with('{'));
            let is_unread = matches!(role, Some(Role::Unread | Role::Extra(_)))
                || [Some(within), inner]
                    .iter()
                    .any(|it| matches!(it, Some(Within::PhaseScope | Within::Unread)))
                || (within, &**key) == (Within::Record, "event_type");
            if !is_unread {
                let fixed = if role.is_some() || inner.is_some() { "" } else { value };
                self.outline
                    .extend([&[within as u8], key.as_bytes(), b"\0", fixed.as_bytes(), b"\0"].concat());
            }
            if let Some(role) = role {
                self.gaps.push(start..start + value.len());
                self.roles.push(role);
            } else if let Some(inner) = inner {
                let opening = self.place(start);
                self.walk(members(value)?.all(), inner)?;
                if inner == Within::Metadata && self.gaps.len() > opening.values {
                    self.metadata = Some([opening, self.place(start + value.len())]);
                }
            }
        }
        Some(())
    }

    fn place(&self, offset: usize) -> Place {
        Place { values: self.gaps.len(), bytes: offset - self.gaps.last().map_or(0, |gap| gap.end) }
    }

    /// `None` leaves the value as fixed text.
    fn role(&self, within: Within, key: &str, value: &str) -> Option<Role> {
        match (within, key) {
            (Within::Record, _) => self.top_role(key),
            (Within::Metadata, _) => (!is_fixed_in_metadata(key)).then_some(Role::Unread),
            (Within::PhaseScope, "action" | "path" | "name" | "depth" | "thread_name")
            | (Within::Mlx, MLX_LIMIT) => None,
            (Within::PhaseScope, "scope_id") => self.decoded.event.phase().map(|_| Role::ScopeId),
            (Within::PhaseScope | Within::Mlx | Within::Unread, _) => Some(Role::Unread),
            (Within::Ours, _) if value == "null" => None,
            (Within::Ours, "label" | "uuid") => Some(Role::DeviceName),
            (Within::Ours, "change") => Some(Role::OurChange),
            (Within::Ours, _) => {
                EXTRAS.iter().find(|(name, _)| *name == key).map(|(_, set)| Role::Extra(*set))
            }
        }
    }

    fn top_role(&self, key: &str) -> Option<Role> {
        let counter = self.decoded.keys.counters.iter().position(|source| *source == Some(key));
        match key {
            "timestamp_ns" if self.fields.get(key) != Some("null") => Some(Role::Nanoseconds),
            "timestamp" if self.fields.first(TIME_KEYS) == Some(key) => Some(Role::Seconds),
            "datetime" => Some(Role::Unread),
            "memory_mb" => None,
            _ if counter.is_some() => counter.map(|index| Role::Counter(index as u8)),
            _ if self.decoded.keys.change == Some(key) => Some(Role::Change),
            _ if self.fields.first(CONTEXT_KEYS) == Some(key) => Some(Role::Context),
            _ => ORIGIN_KEYS.contains(&key).then_some(Role::Origin),
        }
    }
}

fn inner(within: Within, key: &str) -> Option<Within> {
    match (within, key) {
        (Within::Record, "metadata") => Some(Within::Metadata),
        (Within::Record | Within::Ours, _) => None,
        (Within::Metadata, "phase_scope") => Some(Within::PhaseScope),
        (Within::Metadata, MLX) => Some(Within::Mlx),
        (Within::Metadata, ours::KEY) => Some(Within::Ours),
        (Within::Metadata, _) if is_fixed_in_metadata(key) => None,
        _ => Some(Within::Unread),
    }
}

fn is_fixed_in_metadata(key: &str) -> bool {
    let counters = COUNTER_KEYS.iter().flat_map(|keys| keys.iter());
    READ_IN_METADATA.iter().chain(&ORIGIN_KEYS).chain(counters).any(|read| *read == key)
        || STEADY_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}
