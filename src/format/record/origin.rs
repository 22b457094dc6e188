//! Who wrote a record, from the record itself and from what its file says.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::HashSet;
use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::{Fields, RecordError};
use crate::format::ours::Ours;
use crate::model::{
    Bytes, Device, EventKind, Identity, Memory, Origin, Pool, RunId, SessionId, SessionSummary,
};

/// The keys that tell ranks apart. They bear on the origin and on nothing else.
pub const ORIGIN_KEYS: [&str; 6] = ["session_id", "host", "pid", "rank", "local_rank", "device_id"];
/// Twice as many as the store takes series.
const MAX_ORIGINS: usize = 1 << 17;
const TRACKER_BACKENDS: [&str; 4] = ["cuda", "rocm", "mps", "cpu"];

/// What holds for the records of one file unless they say otherwise.
#[derive(Clone, Debug)]
pub struct Defaults {
    /// Tells the files apart in caches.
    pub(in crate::format) serial: u64,
    pub path: Arc<str>,
    pub session_id: Option<String>,
    pub session: Option<Box<SessionSummary>>,
    pub device_id: Option<i32>,
    pub backend: Option<String>,
    pub interval: Duration,
    pub total: Option<Bytes>,
}

impl Defaults {
    pub fn new(path: &str) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Self {
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            path: path.into(),
            session_id: None,
            session: None,
            device_id: None,
            backend: None,
            interval: Duration::ZERO,
            total: None,
        }
    }
}

/// One `Arc` for each distinct origin, whichever thread meets it.
#[derive(Clone, Default)]
pub struct Origins(Arc<Mutex<HashSet<Arc<Origin>>>>);

impl Origins {
    pub(super) fn share(&self, origin: Origin) -> Arc<Origin> {
        let mut known = self.0.lock();
        if let Some(shared) = known.get(&origin) {
            return Arc::clone(shared);
        }
        if known.len() >= MAX_ORIGINS {
            known.clear();
        }
        let shared = Arc::new(origin);
        known.insert(Arc::clone(&shared));
        shared
    }

    pub fn all(&self) -> Vec<Arc<Origin>> {
        self.0.lock().iter().cloned().collect()
    }
}

/// `fallback` is the metadata of a legacy record, which may hold its identity.
pub(super) fn read(
    fields: &Fields<'_>,
    fallback: Option<&Map<String, Value>>,
    metadata: &Map<String, Value>,
    ours: &Ours<'_>,
    kind: &EventKind,
    defaults: &Defaults,
) -> Result<Origin, RecordError> {
    let text = |value: Option<&Value>| {
        value?
            .as_str()
            .filter(|text| !text.trim().is_empty() && text.len() <= crate::format::limits::NAME)
            .map(str::to_owned)
    };
    let name = |key| Ok::<_, RecordError>(fields.name(key)?.or_else(|| text(fallback?.get(key))));
    let number = |key| {
        Ok::<_, RecordError>(
            fields.whole::<u32>(key)?.or_else(|| fallback?.get(key)?.as_u64()?.try_into().ok()),
        )
    };
    let session = defaults.session.as_deref();
    let given = session.map(|session| &session.identity);
    let own_rank = number("rank")?;
    let rank = own_rank.or(given.map(|given| given.rank)).unwrap_or(0);
    let local_rank = number("local_rank")?.or(own_rank).or(given.map(|given| given.local_rank)).unwrap_or(0);
    let world_size = number("world_size")?.or(given.map(|given| given.world_size)).unwrap_or(1);
    let identity = Identity {
        job_id: name("job_id")?.or_else(|| given?.job_id.clone()),
        rank,
        local_rank,
        world_size: world_size.max(rank.max(local_rank).saturating_add(1)),
    };
    let id = read_device_id(fields, defaults)?;
    let backend =
        text(metadata.get("backend")).or(fields.name("backend")?).or_else(|| defaults.backend.clone());
    let collector =
        fields.name("collector")?.unwrap_or_else(|| guess_collector(fields, backend.as_deref(), id));
    let by_collector = || {
        let tracker = collector.strip_suffix("_tracker")?.rsplit('.').next()?;
        TRACKER_BACKENDS.contains(&tracker).then(|| tracker.to_owned())
    };
    let owned = |text: &Option<std::borrow::Cow<'_, str>>| text.as_deref().map(str::to_owned);
    let pool = ours.pool.unwrap_or(if *kind == EventKind::LimitSample { Pool::Host } else { Pool::Device });
    let device = Device {
        id,
        memory: Memory::from_stored(pool, id, ours.name.as_deref()),
        local_index: ours.local_index,
        backend: owned(&ours.backend).or(backend).or_else(by_collector).unwrap_or_default(),
        label: owned(&ours.label),
        slice_of: ours.label.as_deref().and_then(Device::card_in_label),
        name: owned(&ours.name),
        uuid: owned(&ours.uuid),
        limit_source: owned(&ours.limit_source),
        unified: ours.unified,
    };
    let pid = fields.whole("pid")?.or_else(|| fallback?.get("pid")?.as_i64());
    Ok(Origin {
        session: match name("session_id")?.or_else(|| defaults.session_id.clone()) {
            Some(id) => SessionId::Named(id.into()),
            None => SessionId::Unnamed(Arc::clone(&defaults.path)),
        },
        host: name("host")?.or_else(|| Some(session?.host.clone())).unwrap_or_else(|| "unknown".to_owned()),
        pid: pid.or(session.map(|session| session.pid)).unwrap_or(-1),
        identity,
        run: ours.run.as_deref().map(|id| RunId(id.into())),
        device,
        collector,
        interval: fields
            .whole("sampling_interval_ms")?
            .map_or(defaults.interval, |ms: u32| Duration::from_millis(ms.into())),
    })
}

fn read_device_id(fields: &Fields<'_>, defaults: &Defaults) -> Result<i32, RecordError> {
    let by_name = |name: String| match name.to_ascii_lowercase() {
        name if name.contains("cpu") => Some(-1),
        name => name.rsplit(':').next()?.parse().ok().or(name.starts_with("/gpu").then_some(0)),
    };
    let id = fields.whole("device_id")?.or(fields.name("device")?.and_then(by_name)).or(defaults.device_id);
    Ok(id.unwrap_or(if fields.get("memory_mb").is_some() { 0 } else { -1 }))
}

fn guess_collector(fields: &Fields<'_>, backend: Option<&str>, device_id: i32) -> String {
    match backend.filter(|backend| TRACKER_BACKENDS.contains(backend)) {
        Some(backend) => return format!("stormlog.{backend}_tracker"),
        None if fields.get("memory_mb").is_some() => "stormlog.tensorflow.memory_tracker",
        None if fields.get("memory_allocated").is_none() => "legacy.unknown",
        None if device_id < 0 => "stormlog.cpu_tracker",
        None => "stormlog.cuda_tracker",
    }
    .to_owned()
}
