//! JAX's device memory profile: which stacks hold live buffers.

use std::collections::HashMap;
use std::io::Read;

use prost::Message;

use crate::model::{Bytes, CallSite};

/// A real profile is a few MiB at most. This bounds one that inflates without end.
const LARGEST: u64 = 32 << 20;
const MOST_FRAMES: usize = 4_000_000;

#[derive(Debug, thiserror::Error)]
pub enum ProfileError {
    #[error("its gzip is broken: {0}")]
    Gzip(std::io::Error),
    #[error("it is larger than {}", Bytes(LARGEST))]
    TooLarge,
    #[error("it is not a pprof profile: {0}")]
    NotPprof(prost::DecodeError),
    #[error("it is not a memory profile: none of its values are bytes")]
    NotMemory,
    #[error("it has more than {MOST_FRAMES} frames")]
    TooManyFrames,
}

#[derive(Message)]
struct RawProfile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(bytes = "vec", repeated, tag = "6")]
    strings: Vec<Vec<u8>>,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(int64, tag = "2")]
    number: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

/// The live buffers of a profile.
#[derive(Debug)]
pub struct Profile {
    /// Each distinct frame. Their `bytes` are 0.
    pub frames: Vec<CallSite>,
    /// The bytes that each stack holds, with its indices into `frames`, the innermost first.
    pub stacks: Vec<(Bytes, Vec<usize>)>,
}

/// The lines that hold the most, from a profile that may be gzipped.
pub fn call_sites(file: &[u8]) -> Result<Vec<CallSite>, ProfileError> {
    Ok(CallSite::worth_listing(&Profile::read(file)?.sites()))
}

impl Profile {
    pub fn read(file: &[u8]) -> Result<Self, ProfileError> {
        let raw = RawProfile::decode(inflate(file)?.as_slice()).map_err(ProfileError::NotPprof)?;
        let text = |index: u64| {
            let bytes = raw.strings.get(index as usize).map_or(&[][..], Vec::as_slice);
            String::from_utf8_lossy(&bytes[..bytes.len().min(512)])
        };
        let column = raw.sample_types.iter().position(|kind| text(kind.unit) == "bytes");
        let column = column.ok_or(ProfileError::NotMemory)?;
        if raw.locations.len() + raw.samples.iter().map(|sample| sample.locations.len()).sum::<usize>()
            > MOST_FRAMES
        {
            return Err(ProfileError::TooManyFrames);
        }

        let functions: HashMap<_, _> = raw.functions.iter().map(|function| (function.id, function)).collect();
        let (mut frames, mut by_line, mut by_location) = (Vec::new(), HashMap::new(), HashMap::new());
        for location in &raw.locations {
            let Some(line) = location.lines.first() else { continue };
            let Some(function) = functions.get(&line.function) else { continue };
            let index = *by_line.entry((function.file, function.name, line.number)).or_insert_with(|| {
                let number = line.number.try_into().unwrap_or(0);
                frames.push(frame(&text(function.file), number, &text(function.name)));
                frames.len() - 1
            });
            by_location.insert(location.id, index);
        }
        let is_buffer = |sample: &&Sample| {
            sample.labels.iter().all(|label| text(label.key) != "kind" || text(label.text) == "buffer")
        };
        let stacks = raw.samples.iter().filter(is_buffer).filter_map(|sample| {
            let bytes = u64::try_from(*sample.values.get(column)?).ok().filter(|bytes| *bytes > 0)?;
            Some((
                Bytes(bytes),
                sample.locations.iter().filter_map(|id| by_location.get(id).copied()).collect(),
            ))
        });
        Ok(Self { stacks: stacks.collect(), frames })
    }

    /// What each line holds, the largest first. A stack counts for its innermost frame in the
    /// user's own code, or failing that, outside JAX.
    pub fn sites(&self) -> Vec<CallSite> {
        let mut held = HashMap::new();
        for (bytes, stack) in &self.stacks {
            let innermost =
                |wanted: fn(&CallSite) -> bool| stack.iter().find(|&&index| wanted(&self.frames[index]));
            let blamed = innermost(|frame| !is_library(frame)).or_else(|| innermost(|frame| !is_jax(frame)));
            let total = held.entry(blamed.or(stack.first())).or_insert(Bytes(0));
            *total = total.saturating_add(*bytes);
        }
        let unknown = frame("unknown", 0, "no stack was kept");
        CallSite::merge(held.into_iter().map(|(index, bytes)| CallSite {
            bytes,
            ..index.map_or(&unknown, |&index| &self.frames[index]).clone()
        }))
    }
}

fn frame(file: &str, line: u32, function: &str) -> CallSite {
    CallSite { file: file.to_owned(), line, function: function.to_owned(), bytes: Bytes(0), growth: None }
}

pub fn is_jax(frame: &CallSite) -> bool {
    ["jax/_src/", "-packages/jax/", "jaxlib/"].iter().any(|part| frame.file.contains(part))
}

fn is_library(frame: &CallSite) -> bool {
    is_jax(frame) || ["-packages/", "/lib/python3", "<frozen "].iter().any(|part| frame.file.contains(part))
}

fn inflate(file: &[u8]) -> Result<Vec<u8>, ProfileError> {
    let reader: Box<dyn Read> = if file.starts_with(&[0x1f, 0x8b]) {
        Box::new(flate2::read::MultiGzDecoder::new(file))
    } else {
        Box::new(file)
    };
    let mut plain = Vec::new();
    reader.take(LARGEST + 1).read_to_end(&mut plain).map_err(ProfileError::Gzip)?;
    if plain.len() as u64 > LARGEST {
        return Err(ProfileError::TooLarge);
    }
    Ok(plain)
}

#[cfg(test)]
pub mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    pub const REAL: &[u8] = include_bytes!(
        "../../tests/corpus/oom/jax-cpu/oom_dump_20261225T012214Z_13169_jax_1/jax-device-memory-1798161734.prof"
    );

    #[test]
    fn a_real_profile_blames_the_user_s_lines() {
        let sites = Profile::read(REAL).unwrap().sites();
        let lines: Vec<_> = sites.iter().map(|site| (site.line, site.bytes.0)).collect();
        assert_eq!(lines, [(216, 256 * 256 * 4), (215, 4), (218, 4)]);
        assert_eq!(sites[0].to_string(), "/home/user/train.py:216 (jax_real)");
        assert_eq!(call_sites(&inflate(REAL).unwrap()).unwrap(), sites[..1], "gzip is optional");
    }

    #[test]
    fn a_profile_that_inflates_without_end_is_refused() {
        let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        member.write_all(&vec![0; 1 << 20]).unwrap();
        let refusal = call_sites(&member.finish().unwrap().repeat(10_000)).unwrap_err();
        assert_eq!(refusal.to_string(), "it is larger than 32.0 MiB");
    }

    proptest! {
        #![proptest_config(seeded(400))]

        #[test]
        fn damaged_and_random_profiles_are_read_or_refused(
            changes in prop::collection::vec(any::<(usize, u8)>(), 1..4),
            noise in prop::collection::vec(any::<u8>(), 0..200),
        ) {
            for mut file in [inflate(REAL).unwrap(), REAL.to_vec(), [&[10], &noise[..]].concat()] {
                for (at, byte) in &changes {
                    let at = at % file.len();
                    file[at] = *byte;
                }
                if let Ok(sites) = call_sites(&file) {
                    prop_assert!(sites.is_sorted_by(|a, b| a.bytes >= b.bytes));
                }
            }
        }
    }
}
