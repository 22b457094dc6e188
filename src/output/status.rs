//! Every device's state at one moment, as `status` prints it. This is also its JSON.

mod table;

use std::collections::BTreeSet;

use serde::Serialize;

use super::headline::Headline;
use crate::analysis::Assessment;
use crate::format::escape;
use crate::model::{
    Bytes, Device, Health, LimitKind, Memory, Now, Pool, Pressure, Process, Timestamp, Verdict,
};
use crate::store::{Current, Series, Store};

const SCHEMA: u32 = 1;

#[derive(Debug, Serialize)]
pub struct Status {
    schema: u32,
    timestamp_ns: Timestamp,
    verdict: Verdict,
    /// The messages of the findings that make it a risk.
    risks: Vec<String>,
    unseen: Vec<String>,
    pub devices: Vec<MemoryStatus>,
    host: Option<LimitJson>,
    shm: Option<LimitJson>,
    address_space: Option<LimitJson>,
    tree: Option<TreeJson>,
    warnings: Vec<String>,
    #[serde(skip)]
    headline: Headline,
    /// The rows of the table that are not devices.
    #[serde(skip)]
    beside: Vec<MemoryStatus>,
    #[serde(skip)]
    processes: Vec<Process>,
}

/// One device, or one of the host's limits.
#[derive(Clone, Debug, Serialize)]
pub struct MemoryStatus {
    index: i32,
    label: String,
    name: Option<String>,
    uuid: Option<String>,
    backend: String,
    host: String,
    job_id: Option<String>,
    run: Option<String>,
    rank: Option<u32>,
    /// The job's own number for the card, where that differs.
    local_index: Option<u16>,
    health: Health,
    error: Option<String>,
    used_bytes: Option<Bytes>,
    total_bytes: Option<Bytes>,
    limit_bytes: Option<Bytes>,
    limit_source: Option<String>,
    limit_kind: Option<LimitKind>,
    swapped_bytes: Option<Bytes>,
    swap_limit_bytes: Option<Bytes>,
    peak_bytes: Option<Bytes>,
    allocated_bytes: Option<Bytes>,
    reserved_bytes: Option<Bytes>,
    set_aside_bytes: Option<Bytes>,
    pinned_bytes: Option<Bytes>,
    pinned_cached_bytes: Option<Bytes>,
    percent: Option<f64>,
    peak_percent: Option<f64>,
    pressure: Option<Pressure>,
    approximate: bool,
    unified: bool,
    /// The age of its last figures, whether or not they still hold.
    age_s: Option<f64>,
    utilization_percent: Option<u32>,
    temperature_celsius: Option<u32>,
    power_watts: Option<u32>,
    power_limit_watts: Option<u32>,
    allocations: Option<u64>,
    fragmentation: Option<f64>,
    allocation_efficiency: Option<f64>,
    processes: Vec<ProcessJson>,
    #[serde(skip)]
    pool: Pool,
    #[serde(skip)]
    memory: Memory,
    #[serde(skip)]
    is_stale: bool,
    /// Its run's name, where the table needs that.
    #[serde(skip)]
    one_of_several_runs: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
struct ProcessJson {
    pid: u32,
    name: Option<String>,
    used_bytes: Option<Bytes>,
    user: Option<String>,
    rank: Option<u32>,
    command: Option<String>,
    visible: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kept_by: Vec<u32>,
}

/// One of the host's limits, in short.
#[derive(Debug, Serialize)]
struct LimitJson {
    used_bytes: Option<Bytes>,
    limit_bytes: Option<Bytes>,
    limit_source: Option<String>,
    limit_kind: Option<LimitKind>,
    swapped_bytes: Option<Bytes>,
    swap_limit_bytes: Option<Bytes>,
    percent: Option<f64>,
}

#[derive(Debug, Serialize)]
struct TreeJson {
    pid: i64,
    /// Unknown for a tree on another machine.
    processes: Option<usize>,
    pss_bytes: Option<Bytes>,
    approximate: bool,
}

impl Status {
    pub fn of(
        store: &Store,
        assessment: &Assessment,
        processes: &[Process],
        warnings: &[String],
        now: Now,
    ) -> Self {
        let mut current: Vec<_> = store.current().collect();
        current.sort_by_key(|series| {
            let (origin, device) = (&series.origin, &series.origin.device);
            (
                &origin.host,
                device.memory.pool(),
                origin.identity.rank,
                device.is_host(),
                device.card(),
                device.id,
            )
        });
        // The table of processes does not say which host it is of.
        let is_one_host = current.windows(2).all(|pair| pair[0].origin.host == pair[1].origin.host);
        let processes = if is_one_host { processes } else { &[] };
        let tracked = current.iter().filter(|series| series.origin.device.memory.is_tracked());
        let runs: BTreeSet<_> = tracked.filter_map(|series| series.origin.run_name()).collect();
        let row = |series: &&Series| MemoryStatus {
            one_of_several_runs: series.origin.run_name().filter(|_| runs.len() > 1).map(str::to_owned),
            ..MemoryStatus::of(series, processes, now)
        };
        let all: Vec<_> = current.iter().map(row).collect();
        let fullest = |wanted: fn(&MemoryStatus) -> bool| {
            let candidates = all.iter().filter(|memory| wanted(memory));
            let order = |memory: &MemoryStatus| (memory.percent, memory.pool);
            candidates
                .max_by(|a, b| order(a).partial_cmp(&order(b)).unwrap_or(std::cmp::Ordering::Equal))
                .map(LimitJson::of)
        };
        let tree = current.iter().find(|series| series.origin.device.memory == Memory::Tree).map(|series| {
            TreeJson {
                pid: series.origin.pid,
                processes: Some(processes.iter().filter(|process| process.name.is_some()).count())
                    .filter(|&count| count > 0),
                pss_bytes: series.reading.reserved,
                approximate: series.extras.approximate,
            }
        });
        let host = fullest(|memory| memory.limit_source.is_some() && memory.memory != Memory::Tree);
        let shm = fullest(|memory| memory.pool == Pool::Shm);
        let address_space = fullest(|memory| memory.memory == Memory::AddressSpace);
        let has_accelerator = |host: &str| {
            current.iter().any(|series| series.origin.host == host && !series.origin.device.is_host())
        };
        let (devices, beside) = all.into_iter().partition(|memory| {
            memory.pool == Pool::Device && (!memory.is_host() || !has_accelerator(&memory.host))
        });
        Self {
            schema: SCHEMA,
            timestamp_ns: now.wall,
            verdict: assessment.verdict(),
            risks: assessment.risks().map(|risk| risk.message.clone()).collect(),
            unseen: assessment.unseen.clone(),
            headline: Headline::of(assessment),
            devices,
            host,
            shm,
            address_space,
            tree,
            warnings: warnings.iter().map(|warning| Process::mask_secrets(warning)).collect(),
            beside,
            processes: processes.to_vec(),
        }
    }

    /// One line of JSON.
    pub fn json(&self) -> String {
        escape::for_a_terminal(&serde_json::to_string(self).unwrap_or_default(), true) + "\n"
    }
}

/// The `--backend` name of what a framework calls the device's back end.
fn vendor(device: &Device) -> &str {
    match device.backend.as_str() {
        _ if device.is_host() => "cpu",
        "cuda" => "nvidia",
        "rocm" => "amd",
        "xpu" => "intel",
        "mps" => "apple",
        "" => "unknown",
        other => other,
    }
}

fn rounded(value: f64, decimals: i32) -> f64 {
    (value * 10_f64.powi(decimals)).round() / 10_f64.powi(decimals)
}

impl MemoryStatus {
    fn is_host(&self) -> bool {
        self.index < 0
    }

    fn of(series: &Series, processes: &[Process], now: Now) -> Self {
        let (origin, device) = (&series.origin, &series.origin.device);
        let Current { point, reading, extras, fragmentation } = series.current();
        let (share, limit) = (point.and_then(|point| point.share()), point.and_then(|point| point.limit));
        let peak = series.totals.map(|totals| totals.peak);
        let holder = |process: &Process| {
            let used_bytes = match process.devices.iter().find(|held| held.device_id == device.id) {
                Some(held) => held.used,
                None if device.is_host() && device.memory.is_tracked() => Some(process.pss.or(process.rss)?),
                None => return None,
            };
            let Process { pid, name, user, rank, command, kept_by, .. } = process.clone();
            Some(ProcessJson { pid, visible: name.is_some(), name, used_bytes, user, rank, command, kept_by })
        };
        let mut holders: Vec<_> = processes.iter().filter_map(holder).collect();
        holders.sort_by_key(|holder| std::cmp::Reverse(holder.used_bytes));
        Self {
            index: device.id,
            label: device.label(),
            name: device.name.clone(),
            uuid: device.uuid.clone(),
            backend: vendor(device).to_owned(),
            host: origin.host.clone(),
            rank: (origin.identity.world_size > 1).then_some(origin.identity.rank),
            job_id: origin.identity.job_id.clone(),
            run: origin.run.as_ref().map(|run| run.0.to_string()),
            local_index: device.local_index,
            set_aside_bytes: extras.set_aside,
            pinned_bytes: extras.pinned,
            pinned_cached_bytes: extras.pinned_cached,
            health: series.health,
            error: series.error.clone(),
            used_bytes: reading.used,
            total_bytes: series.reading.total,
            limit_bytes: limit,
            limit_source: device.limit_source.clone(),
            limit_kind: extras.limit_kind,
            swapped_bytes: extras.swapped,
            swap_limit_bytes: extras.swap_limit,
            peak_bytes: peak,
            allocated_bytes: reading.allocated,
            reserved_bytes: reading.pool(),
            percent: share.map(|share| rounded(share * 100.0, 2)),
            peak_percent: series.peak_share().map(|share| rounded(share * 100.0, 2)),
            pressure: share.map(Pressure::at),
            approximate: extras.approximate,
            unified: device.unified,
            age_s: series.age(now).map(|age| rounded(age.as_secs_f64(), 1)),
            utilization_percent: extras.busy_percent,
            temperature_celsius: extras.celsius,
            power_watts: extras.watts,
            power_limit_watts: extras.watts_limit,
            allocations: extras.allocations,
            fragmentation: fragmentation.map(|value| rounded(value, 3)),
            allocation_efficiency: point.and(series.allocation_efficiency()).map(|value| rounded(value, 3)),
            processes: holders,
            pool: device.memory.pool(),
            memory: device.memory,
            is_stale: series.is_stale(now),
            one_of_several_runs: None,
        }
    }
}

impl LimitJson {
    fn of(memory: &MemoryStatus) -> Self {
        Self {
            used_bytes: memory.used_bytes,
            limit_bytes: memory.limit_bytes,
            limit_source: memory.limit_source.clone().or_else(|| Some(memory.label.clone())),
            limit_kind: memory.limit_kind,
            swapped_bytes: memory.swapped_bytes,
            swap_limit_bytes: memory.swap_limit_bytes,
            percent: memory.percent,
        }
    }
}
