//! What holds a process's memory, as the probe found it by walking the job's objects.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Bytes, CallSite, Site, Timestamp, file_name};

/// One memory of one process at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Census {
    pub pid: u32,
    /// An event that repeats the census has a later time of its own.
    #[serde(rename = "taken_ns")]
    pub taken_at: Option<Timestamp>,
    pub trigger: CensusTrigger,
    pub step: Option<u64>,
    /// All that the process had in this memory, and the part that the walk found.
    pub in_use: Option<Bytes>,
    pub found: Option<Bytes>,
    /// The walk stopped at its budget, or saw only samples of a great many objects.
    pub is_partial: bool,
    /// The process has ended since.
    pub has_ended: bool,
    /// A tree: each row is followed by its largest parts.
    pub holders: Vec<CensusRow>,
    pub growth: Option<HolderGrowth>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CensusTrigger {
    /// Only such a census is compared with earlier ones, and can show growth.
    Growth,
    Oom,
    Request,
    /// The rows are call sites, from a framework's own profile.
    Profile,
    /// The same, for what was alive at the peak of a snapshot's trace.
    Peak,
    /// A new high between steps.
    #[default]
    #[serde(other)]
    Size,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CensusRow {
    pub name: String,
    #[serde(default)]
    pub depth: u8,
    /// Such as `a list of 36 tensors`.
    #[serde(default)]
    pub what: String,
    pub bytes: Bytes,
    #[serde(default)]
    pub is_estimate: bool,
    #[serde(default)]
    pub bytes_per_s: Option<f64>,
    /// It is reached through an exception's traceback.
    #[serde(default)]
    pub is_traceback: bool,
    /// The line that it stands for, in a profile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site: Option<Site>,
}

/// A holder as a finding names it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NamedHolder {
    /// As the user would write it, or in words. None if no Python object explains the memory.
    pub name: Option<String>,
    pub what: String,
    pub is_guess: bool,
    /// The share of the growth that Python objects explain.
    pub explained: Option<f64>,
    /// The lines that keep the objects, and that make them.
    pub kept: Option<CodePlace>,
    pub made: Option<CodePlace>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HolderGrowth {
    #[serde(flatten)]
    pub holder: NamedHolder,
    pub kind: HolderKind,
    /// What it holds, or where that is not known, what the memory has gained.
    pub bytes: Bytes,
    pub bytes_per_s: f64,
    #[serde(default)]
    pub bytes_per_step: Option<f64>,
    #[serde(default)]
    pub items_per_step: Option<f64>,
    /// For how long it has been seen to grow.
    pub seconds: f64,
    #[serde(default)]
    pub cap: Option<GrowthCap>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HolderKind {
    /// Tensors that keep their autograd graphs alive.
    Graph,
    /// One array or string that is replaced by a larger one.
    Array,
    Cache,
    Queue,
    Hooks,
    Figures,
    Metric,
    Traceback,
    Compilations,
    /// Reference cycles, with the garbage collector on, and with it off.
    Garbage,
    Uncollected,
    Native,
    /// Freed memory that `malloc` keeps.
    Holes,
    /// Memory that was allocated at once, and is touched bit by bit.
    Preallocated,
    #[serde(other)]
    Container,
}

/// Why growth will stop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GrowthCap {
    pub why: CapReason,
    #[serde(default)]
    pub items: Option<u64>,
    #[serde(default)]
    pub bytes_left: Option<Bytes>,
    /// The line that shows it.
    #[serde(default)]
    pub file: Option<String>,
    #[serde(default)]
    pub line: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CapReason {
    Maxlen,
    Maxsize,
    /// A line empties the holder, at a time that is not known.
    Emptied,
    /// A finite loop fills it before any step.
    Loading,
    Preallocated,
    /// A test of its length, a slice, or a finite set of keys.
    #[serde(other)]
    Source,
}

/// A line of the user's code, with the text around it as it was recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CodePlace {
    pub site: Site,
    #[serde(default)]
    pub is_guess: bool,
    /// The number of the first line of `text`.
    #[serde(default)]
    pub first_line: u32,
    #[serde(default)]
    pub text: Vec<String>,
}

impl HolderGrowth {
    pub fn size_at_cap(&self) -> Option<Bytes> {
        Some(self.bytes.saturating_add(self.cap.as_ref()?.bytes_left?))
    }
}

impl CodePlace {
    pub fn numbered(&self) -> impl Iterator<Item = (u32, &str)> {
        (self.first_line..u32::MAX).zip(self.text.iter().map(String::as_str))
    }

    /// The line itself.
    pub fn code(&self) -> Option<&str> {
        Some(self.text.get(self.site.line.checked_sub(self.first_line)? as usize)?.trim())
    }
}

/// `train.py:41 in evaluate`.
impl fmt::Display for CodePlace {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", file_name(&self.site.file), self.site.line)?;
        if self.site.function != "<module>" {
            write!(formatter, " in {}", self.site.function)?;
        }
        formatter.write_str(if self.is_guess { " (a guess)" } else { "" })
    }
}

/// One line about a holder, in three columns: `kept at`, `train.py:41`, and the code there.
pub struct HolderFact {
    pub label: &'static str,
    pub subject: String,
    pub detail: String,
}

impl NamedHolder {
    pub fn facts(&self) -> Vec<HolderFact> {
        let guess = if self.is_guess { " (a guess)" } else { "" };
        let subject = self.name.as_ref().map_or("native code".to_owned(), |name| format!("{name}{guess}"));
        let place = |label, place: &Option<CodePlace>| {
            let place = place.as_ref()?;
            Some(HolderFact {
                label,
                subject: place.to_string(),
                detail: place.code().unwrap_or("").to_owned(),
            })
        };
        let kept = place(if self.name.is_some() { "kept at" } else { "made at" }, &self.kept);
        let held = HolderFact { label: "held by", subject, detail: self.what.clone() };
        [Some(held), kept, place("made at", &self.made)].into_iter().flatten().collect()
    }
}

impl Census {
    /// A framework's profile, as a census whose holders are the lines that allocated.
    pub fn of_sites(pid: u32, taken_at: Timestamp, sites: &[CallSite]) -> Self {
        let row = |site: &CallSite| CensusRow {
            name: format!("{}:{} in {}", file_name(&site.file), site.line, site.function),
            depth: 0,
            what: site.growth.map_or_else(
                || "allocated there".to_owned(),
                |growth| format!("allocated there; {} since the last snapshot", super::text::signed(growth)),
            ),
            bytes: site.bytes,
            is_estimate: false,
            bytes_per_s: None,
            is_traceback: false,
            site: Some(Site { file: site.file.clone(), line: site.line, function: site.function.clone() }),
        };
        Self {
            pid,
            taken_at: Some(taken_at),
            trigger: CensusTrigger::Profile,
            found: sites.iter().map(|site| site.bytes).reduce(Bytes::saturating_add),
            holders: sites.iter().map(row).collect(),
            ..Self::default()
        }
    }

    /// The most exact names, the largest first: a row gives way to parts that make up most of it.
    pub fn largest(&self) -> Vec<&CensusRow> {
        let (mut found, mut hidden_below) = (Vec::new(), u8::MAX);
        for (at, row) in self.holders.iter().enumerate() {
            if row.depth > hidden_below {
                continue;
            }
            let inner = self.holders[at + 1..].iter().take_while(|part| part.depth > row.depth);
            let parts = inner.filter(|part| part.depth - 1 == row.depth);
            let is_split = row.depth == 0
                && parts.map(|part| part.bytes.as_f64()).sum::<f64>() > 0.8 * row.bytes.as_f64();
            hidden_below = if is_split { u8::MAX } else { row.depth };
            found.extend((!is_split).then_some(row));
        }
        found.sort_by_key(|row| std::cmp::Reverse(row.bytes));
        found
    }

    /// The share of the memory in use that has a name.
    pub fn explained(&self) -> Option<f64> {
        Some(self.found?.share_of(self.in_use?)?.min(1.0))
    }
}

impl CensusRow {
    pub fn size(&self) -> String {
        format!("{}{}", if self.is_estimate { "≈" } else { "" }, self.bytes)
    }
}
