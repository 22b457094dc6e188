//! What the Python probe and the recorder say to each other: one JSON object on each line.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::model::{
    Alert, AllocationTrace, Bytes, CallSite, Census, CleanupLevel, Exception, Stall, Timestamp, TraceEvent,
    TrainingFacts,
};

/// The protocol's version, which `hello` carries.
pub const VERSION: u32 = 1;
const LONGEST_LINE: u64 = 256 << 10;

/// One line from a probe.
#[derive(Debug, Deserialize)]
pub struct ProbeMessage {
    #[serde(rename = "ts_ns")]
    pub time: Timestamp,
    #[serde(flatten)]
    pub body: MessageBody,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum MessageBody {
    /// Sent again if the launcher's variables have changed by the time of the first report.
    Hello {
        v: u32,
        pid: u32,
        ppid: u32,
        launcher: BTreeMap<String, String>,
        /// The file in the socket's folder where the process leaves what it could not send.
        unsent: Option<String>,
    },
    Device(DeviceFacts),
    /// With no devices it is a heartbeat. `dropped` counts the messages lost so far.
    Sample {
        dropped: u64,
        devices: Vec<Counters>,
        /// The highest resident size among the children that the process has waited for.
        #[serde(default, deserialize_with = "size")]
        child_peak: Option<Bytes>,
        /// How many steps have ended.
        step: Option<u64>,
    },
    Phase(PhaseChange),
    /// An exception, for the recorder to classify.
    Oom(Box<Raised>),
    OomProfile(Profiles),
    /// `key` is a device's, or `host`.
    Census {
        key: String,
        #[serde(flatten)]
        census: Box<Census>,
    },
    /// A part of the next `trace`'s events. `offset` is the number of those before it.
    TraceEvents {
        key: String,
        offset: usize,
        events: Vec<TraceEvent>,
    },
    Trace {
        key: String,
        #[serde(flatten)]
        trace: Box<AllocationTrace>,
    },
    Breakdown {
        key: String,
        #[serde(flatten)]
        facts: Box<TrainingFacts>,
    },
    Stall(Box<Stall>),
    /// `error` is null once the call works again.
    Health {
        key: String,
        error: Option<String>,
    },
    CleanupResult(Cleaned),
    /// With no `id`, it is the one of `--profile-on-stop`.
    SnapshotResult {
        id: Option<u64>,
        #[serde(flatten)]
        profiles: Profiles,
    },
    /// Why the allocator cannot be read, or null once it can again.
    DriverOnly {
        reason: Option<String>,
    },
    Exit(Box<MainEnded>),
    Bye {
        #[serde(default)]
        dropped: u64,
    },
    #[serde(other)]
    Unknown,
}

/// What does not change about a device.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct DeviceFacts {
    /// Such as `torch:cuda:0`.
    pub key: String,
    pub backend: String,
    /// The process's own index, which need not be the driver's.
    pub index: u16,
    /// Its place among the cards that the process can see, where the framework tells.
    pub ordinal: Option<u16>,
    /// The entries of `CUDA_VISIBLE_DEVICES` or the like.
    #[serde(default)]
    pub visible: Vec<String>,
    pub name: Option<String>,
    pub uuid: Option<String>,
    #[serde(default, deserialize_with = "size")]
    pub total: Option<Bytes>,
}

impl DeviceFacts {
    pub fn framework(&self) -> &str {
        self.key.split(':').next().unwrap_or_default()
    }
}

/// An allocator's figures for one device. It has none where the allocator cannot be read.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Counters {
    pub key: String,
    #[serde(deserialize_with = "size")]
    pub allocated: Option<Bytes>,
    #[serde(deserialize_with = "size")]
    pub reserved: Option<Bytes>,
    /// The sum of all that was ever reserved, which bounds reserved between two readings.
    #[serde(deserialize_with = "size")]
    pub ever_reserved: Option<Bytes>,
    /// Not allocated, and not to be had: a TPU's `bytes_reserved`, or what is free in graphs' pools.
    #[serde(deserialize_with = "size")]
    pub set_aside: Option<Bytes>,
    /// The device's free memory, which the allocator tells as it fails.
    #[serde(deserialize_with = "size")]
    pub free: Option<Bytes>,
    pub expandable: bool,
    #[serde(deserialize_with = "size")]
    pub pinned: Option<Bytes>,
    #[serde(deserialize_with = "size")]
    pub pinned_cached: Option<Bytes>,
    /// The allocator's own cap, where it has one.
    #[serde(deserialize_with = "size")]
    pub limit: Option<Bytes>,
    #[serde(deserialize_with = "size")]
    pub peak_allocated: Option<Bytes>,
    #[serde(deserialize_with = "size")]
    pub peak_reserved: Option<Bytes>,
    #[serde(deserialize_with = "size")]
    pub active: Option<Bytes>,
    #[serde(deserialize_with = "size")]
    pub inactive_split: Option<Bytes>,
    #[serde(deserialize_with = "size")]
    pub largest_free: Option<Bytes>,
    #[serde(deserialize_with = "size")]
    pub largest_alloc: Option<Bytes>,
    #[serde(deserialize_with = "whole")]
    pub num_allocs: Option<u64>,
    #[serde(deserialize_with = "whole")]
    pub retries: Option<u64>,
    #[serde(deserialize_with = "whole")]
    pub ooms: Option<u64>,
}

/// A phase's entry, or with `action` `exit`, its end.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct PhaseChange {
    pub action: String,
    pub id: u64,
    pub parent_id: Option<u64>,
    pub path: Vec<String>,
    pub thread: u64,
    pub thread_name: String,
    pub attributes: Option<Value>,
    /// How many steps have ended.
    pub step: Option<u64>,
    /// Empty if the counters were not read.
    pub devices: Vec<Counters>,
    /// The process's anonymous memory, where it has no device.
    #[serde(deserialize_with = "size")]
    pub anonymous: Option<Bytes>,
}

/// How the probe came to see an exception.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Via {
    Excepthook,
    Atexit,
    Thread,
    Capture,
    /// The job printed while it handled the exception.
    Printed,
    /// CUDA's allocator, before it raises.
    #[default]
    Observer,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Raised {
    pub via: Via,
    /// The outermost first, then its causes.
    pub exceptions: Vec<Exception>,
    #[serde(rename = "raised_at")]
    pub site: Option<CallSite>,
    /// The phase.
    pub path: Vec<String>,
    /// The first and the last step that it may be in.
    pub steps: Option<(u64, u64)>,
    /// The arguments of `capture_oom`.
    pub context: Option<String>,
    pub metadata: Option<Value>,
    pub device: Option<i32>,
    #[serde(deserialize_with = "size")]
    pub requested: Option<Bytes>,
    #[serde(deserialize_with = "size")]
    pub free: Option<Bytes>,
    #[serde(deserialize_with = "size")]
    pub address_limit: Option<Bytes>,
    #[serde(deserialize_with = "size")]
    pub locked_limit: Option<Bytes>,
    pub mappings: Option<u64>,
    pub mapping_limit: Option<u64>,
    pub profile_follows: bool,
}

/// A process's main code has ended without an uncaught exception.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct MainEnded {
    /// An exception that it caught and printed, if it has done no work since.
    pub error: Option<Raised>,
    /// Whether the end came right after that.
    pub is_prompt: bool,
    /// What it printed just now, outside any handler.
    pub output: String,
}

/// What holds a process's memory.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Profiles {
    /// Bare names in the socket's folder.
    pub files: Vec<String>,
    pub sites: Vec<CallSite>,
    pub errors: Vec<String>,
}

impl Profiles {
    pub fn absorb(&mut self, other: Self) {
        self.files.extend(other.files);
        self.sites.extend(other.sites);
        self.errors.extend(other.errors);
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Cleaned {
    /// 0 for a cleanup that had to wait, and has now run.
    pub id: u64,
    pub level: Option<CleanupLevel>,
    /// What has to happen before it is safe to run.
    pub waits_for: Option<String>,
    pub errors: Vec<String>,
    /// Resident bytes before, less after.
    pub host: Option<i64>,
    pub before: Vec<Counters>,
    pub after: Vec<Counters>,
}

/// One line to a probe.
#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ProbeRequest<'a> {
    Cleanup { id: u64, level: CleanupLevel },
    Snapshot { id: u64 },
    Alert(&'a Alert),
}

impl ProbeRequest<'_> {
    /// It also begins with a newline, which ends an earlier line that was only half sent.
    pub fn line(&self) -> String {
        format!("\n{}\n", serde_json::json!(self))
    }
}

/// Allocators give -1 for a figure that they do not know.
fn whole<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    Ok(Value::deserialize(input)?.as_u64().filter(|number| *number < 1 << 62))
}

fn size<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Bytes>, D::Error> {
    Ok(whole(input)?.map(Bytes))
}

/// Why a line is no message.
#[derive(Debug, thiserror::Error)]
pub enum MessageError {
    #[error(transparent)]
    Invalid(serde_json::Error),
    #[error("it is longer than {}", Bytes(LONGEST_LINE))]
    TooLong,
}

/// The next message, or why its line was skipped. `None` is the end, also in the middle of a line.
pub fn read(input: &mut impl BufRead) -> io::Result<Option<Result<ProbeMessage, MessageError>>> {
    let mut line = Vec::new();
    input.by_ref().take(LONGEST_LINE + 1).read_until(b'\n', &mut line)?;
    if line.ends_with(b"\n") {
        return Ok(Some(serde_json::from_slice(&line).map_err(MessageError::Invalid)));
    }
    if line.len() as u64 <= LONGEST_LINE {
        return Ok(None);
    }
    input.skip_until(b'\n')?;
    Ok(Some(Err(MessageError::TooLong)))
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A rank from start to end, as version 1 of the probe tells it.
    pub const CONVERSATION: &str = include_str!("../../tests/fixtures/probe-v1.jsonl");

    pub fn read_all(mut input: &[u8]) -> Vec<Result<ProbeMessage, MessageError>> {
        std::iter::from_fn(|| read(&mut input).unwrap()).collect()
    }

    /// The conversation with a few bytes changed, or a few numbers made extreme.
    pub fn damaged() -> impl Strategy<Value = Vec<u8>> {
        let insert = prop_oneof![
            prop::collection::vec(any::<u8>(), 0..4),
            prop::sample::select(&["-", "999999999", "0", "e9", "\n"][..]).prop_map(Vec::from),
        ];
        prop::collection::vec((0..CONVERSATION.len(), insert), 1..6).prop_map(|changes| {
            let mut text = CONVERSATION.as_bytes().to_vec();
            for (at, bytes) in changes {
                text.splice(at..at, bytes);
            }
            text
        })
    }

    #[test]
    fn every_message_of_version_1_is_understood() {
        let messages = read_all(CONVERSATION.as_bytes());
        assert_eq!(messages.len(), CONVERSATION.lines().count());
        for message in messages {
            assert!(!matches!(message.unwrap().body, MessageBody::Unknown));
        }
    }

    #[test]
    fn bad_lines_are_skipped_and_unknown_figures_stay_unknown() {
        let sample =
            r#"{"type":"sample","ts_ns":1,"dropped":0,"new":1,"devices":[{"allocated":5,"reserved":-1}]}"#;
        let text =
            format!("{}\n{{\n{{\"type\":\"new\",\"ts_ns\":1}}\n{sample}\n{sample}", "x".repeat(1 << 20));
        let bodies: Vec<_> =
            read_all(text.as_bytes()).into_iter().map(|read| read.map(|it| it.body)).collect();
        let [Err(_), Err(_), Ok(MessageBody::Unknown), Ok(MessageBody::Sample { devices, .. })] = &bodies[..]
        else {
            panic!("{bodies:?}")
        };
        assert_eq!((devices[0].allocated, devices[0].reserved), (Some(Bytes(5)), None));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(100))]

        #[test]
        fn damage_and_noise_cost_only_their_own_lines(text in damaged(), noise in prop::collection::vec(any::<u8>(), 0..300)) {
            let input = [&noise[..], &text, b"\n{\"type\":\"bye\",\"ts_ns\":7}\n"].concat();
            let messages = read_all(&input);
            prop_assert!(messages.iter().flatten().count() >= CONVERSATION.lines().count() - 10);
            prop_assert_eq!(messages.last().unwrap().as_ref().unwrap().time, Timestamp(7));
        }
    }
}
