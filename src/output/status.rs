//! Every device's state at one moment, as `status` prints it. This is also its JSON.

mod table;

use serde::Serialize;

use crate::format::escape;
use crate::model::{Bytes, Device, Health, Now, Pool, Pressure, Process, Timestamp};
use crate::store::{Current, Series, Store};

const SCHEMA: u32 = 1;

#[derive(Debug, Serialize)]
pub struct Status {
    schema: u32,
    timestamp_ns: Timestamp,
    pub devices: Vec<Memory>,
    host: Option<Bound>,
    shm: Option<Bound>,
    tree: Option<Tree>,
    warnings: Vec<String>,
    /// The rows of the table that are not devices.
    #[serde(skip)]
    beside: Vec<Memory>,
    #[serde(skip)]
    processes: Vec<Process>,
}

/// One device, or one of the host's limits.
#[derive(Clone, Debug, Serialize)]
pub struct Memory {
    index: i32,
    label: String,
    name: Option<String>,
    uuid: Option<String>,
    backend: String,
    host: String,
    rank: Option<u32>,
    health: Health,
    error: Option<String>,
    used_bytes: Option<Bytes>,
    total_bytes: Option<Bytes>,
    limit_bytes: Option<Bytes>,
    limit_source: Option<String>,
    peak_bytes: Option<Bytes>,
    allocated_bytes: Option<Bytes>,
    reserved_bytes: Option<Bytes>,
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
    processes: Vec<Holder>,
    #[serde(skip)]
    pool: Pool,
    #[serde(skip)]
    is_stale: bool,
}

#[derive(Clone, Debug, Serialize)]
struct Holder {
    pid: u32,
    name: Option<String>,
    used_bytes: Option<Bytes>,
    user: Option<String>,
    rank: Option<u32>,
    command: Option<String>,
    visible: bool,
}

/// One of the host's limits, in short.
#[derive(Debug, Serialize)]
struct Bound {
    used_bytes: Option<Bytes>,
    limit_bytes: Option<Bytes>,
    limit_source: Option<String>,
    percent: Option<f64>,
}

#[derive(Debug, Serialize)]
struct Tree {
    pid: i64,
    /// Unknown for a tree on another machine.
    processes: Option<usize>,
    pss_bytes: Option<Bytes>,
    approximate: bool,
}

impl Status {
    pub fn of(store: &Store, processes: &[Process], warnings: &[String], now: Now) -> Self {
        let mut current: Vec<_> = store.current().collect();
        current.sort_by_key(|series| {
            let (origin, device) = (&series.origin, &series.origin.device);
            (&origin.host, device.pool, origin.identity.rank, device.is_host(), device.card(), device.id)
        });
        // The table of processes does not say which host it is of.
        let is_one_host = current.windows(2).all(|pair| pair[0].origin.host == pair[1].origin.host);
        let processes = if is_one_host { processes } else { &[] };
        let all: Vec<_> = current.iter().map(|series| Memory::of(series, processes, now)).collect();
        let fullest = |wanted: fn(&Memory) -> bool| {
            let candidates = all.iter().filter(|memory| wanted(memory));
            let order = |memory: &Memory| (memory.percent, memory.pool);
            candidates
                .max_by(|a, b| order(a).partial_cmp(&order(b)).unwrap_or(std::cmp::Ordering::Equal))
                .map(Bound::of)
        };
        let tree = current.iter().find(|series| is_tree(&series.origin.device.label())).map(|series| Tree {
            pid: series.origin.pid,
            processes: Some(processes.iter().filter(|process| process.name.is_some()).count())
                .filter(|&count| count > 0),
            pss_bytes: series.reading.reserved,
            approximate: series.extras.approximate,
        });
        let host = fullest(|memory| memory.limit_source.is_some() && !is_tree(&memory.label));
        let shm = fullest(|memory| memory.pool == Pool::Shm);
        let has_accelerator = |host: &str| {
            current.iter().any(|series| series.origin.host == host && !series.origin.device.is_host())
        };
        let (devices, beside) = all.into_iter().partition(|memory| {
            memory.pool == Pool::Device && (!memory.is_host() || !has_accelerator(&memory.host))
        });
        Self {
            schema: SCHEMA,
            timestamp_ns: now.wall,
            devices,
            host,
            shm,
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

fn is_tree(label: &str) -> bool {
    label.starts_with("pid ")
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

impl Memory {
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
                None if device.is_host() && device.pool == Pool::Device => Some(process.pss.or(process.rss)?),
                None => return None,
            };
            let Process { pid, name, user, rank, command, .. } = process.clone();
            Some(Holder { pid, visible: name.is_some(), name, used_bytes, user, rank, command })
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
            health: series.health,
            error: series.error.clone(),
            used_bytes: reading.used,
            total_bytes: series.reading.total,
            limit_bytes: limit,
            limit_source: device.limit_source.clone(),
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
            pool: device.pool,
            is_stale: series.is_stale(now),
        }
    }
}

impl Bound {
    fn of(memory: &Memory) -> Self {
        Self {
            used_bytes: memory.used_bytes,
            limit_bytes: memory.limit_bytes,
            limit_source: memory.limit_source.clone().or_else(|| Some(memory.label.clone())),
            percent: memory.percent,
        }
    }
}
