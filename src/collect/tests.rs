//! The parsers, and what no fixture tree can show through the binary.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use prost::Message;

use super::intel::query::{Driver, Local, local_memory};
use super::oom_kills::{OomCounters, OomRise};
use super::process::procfs;
use super::tpu::metrics::Response;
use super::{Roots, apple, cgroup, drm, host, intel, signal};
use crate::model::{Bytes, ProcessIdentity};
use crate::testing::seeded;

/// A folder that stands for `/`.
pub struct Tree(tempfile::TempDir);

impl Tree {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn roots(&self) -> Roots {
        let [proc, sys, dev] = ["proc", "sys", "dev"].map(|name| self.place(name));
        Roots { proc, sys, dev, cgroup: None }
    }

    pub fn place(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, path: &str, text: &str) {
        std::fs::write(self.place(path), text).unwrap();
    }

    /// A process with `mib` of anonymous memory, whose start time is its pid.
    pub fn process(&self, pid: u32, parent: u32, mib: u64, forked: bool) {
        let (pages, flags) = (Bytes::mib(mib).0 / rustix::param::page_size() as u64, u8::from(forked) * 0x40);
        let stat =
            format!("{pid} (a) b) S {parent} 0 0 0 -1 {flags} 0 0 0 0 0 0 0 0 20 0 1 0 {pid} 0 {pages}");
        self.write(&format!("proc/{pid}/stat"), &stat);
        self.write(&format!("proc/{pid}/statm"), &format!("0 {pages} 0"));
    }
}

const MOUNTS: &str = "35 24 0:30 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n\
    40 36 0:36 /a\\040b /sys/fs/cgroup/memory rw master:1 - cgroup cgroup rw,cpu,memory";

#[test]
fn a_cgroup_is_found_below_its_mount() {
    let found = |is_v1, mount: &str, below: &str| Some((is_v1, PathBuf::from(mount), PathBuf::from(below)));
    assert_eq!(
        cgroup::locate("0::/x\n4:cpu,memory:/a b/c", MOUNTS),
        found(true, "/sys/fs/cgroup/memory", "c")
    );
    assert_eq!(
        cgroup::locate("0::/job:1/task", MOUNTS),
        found(false, "/sys/fs/cgroup/unified", "job:1/task")
    );
    assert_eq!(cgroup::locate("0::/../neighbour", MOUNTS), None);
    assert_eq!(cgroup::locate("4:memory:/elsewhere", MOUNTS), None);
}

#[test]
fn oom_kills_are_counted_from_the_start_and_outlive_the_group() {
    let tree = Tree::new();
    tree.write("proc/self/mountinfo", MOUNTS);
    tree.write("proc/7/cgroup", "0::/all/job/task");
    tree.write("proc/vmstat", "oom_kill 10");
    tree.write("sys/fs/cgroup/unified/all/job/memory.max", "1000");
    let count = |group: &str, kills: u32| {
        tree.write(
            &format!("sys/fs/cgroup/unified/{group}/memory.events"),
            &format!("oom 9\noom_kill {kills}"),
        );
    };
    for group in ["all", "all/job", "all/job/task"] {
        count(group, 3);
    }
    let mut watch = OomCounters::begin(&tree.roots(), 7);
    count("all", 4);
    tree.write("proc/vmstat", "oom_kill 11");
    assert_eq!(watch.rise(), OomRise { cgroup: Some(0), machine: Some(1) }, "a stranger died");
    count("all/job", 4);
    for group in ["all/job/task", "all/job"] {
        std::fs::remove_dir_all(tree.place(&format!("sys/fs/cgroup/unified/{group}"))).unwrap();
        assert_eq!(watch.rise().cgroup, Some(1));
    }
    assert_eq!(OomCounters::begin(&Tree::new().roots(), 7).rise(), OomRise::default());
}

#[test]
fn shared_memory_is_measured_by_its_file_system() {
    let tree = Tree::new();
    assert_eq!(host::shm(&tree.roots()), None);
    tree.write("dev/shm/batch", "x");
    let reading = host::shm(&tree.roots()).unwrap();
    assert!(reading.used > Some(Bytes(0)) && reading.used <= reading.total);
}

#[test]
#[cfg(target_os = "linux")]
fn the_portable_reader_agrees_on_the_size_of_ram() {
    let (total, ..) = host::meminfo(&std::fs::read_to_string("/proc/meminfo").unwrap()).unwrap();
    assert_eq!(host::portable_ram().unwrap().0, total);
}

#[test]
fn no_signal_goes_to_a_pid_that_has_changed_hands() {
    let mut child = std::process::Command::new("sleep").arg("600").spawn().unwrap();
    let target = super::process::identify(&Roots::from_env(), child.id()).unwrap();
    let send = |target| signal::send(target, rustix::process::Signal::KILL);
    let refusal = send(ProcessIdentity { started: target.started - 1, ..target });
    let survived = child.try_wait().unwrap().is_none();
    send(target).unwrap();
    child.wait().unwrap();
    assert!(survived && refusal.unwrap_err().to_string().contains("another process"));
    assert!(send(target).unwrap_err().to_string().contains("already ended"));
}

/// A driver's reply: each region's class, total and second figure, in GiB.
fn regions(driver: Driver, all: &[(u16, u64, u64)]) -> Vec<u8> {
    let mut reply = (all.len() as u32).to_ne_bytes().to_vec();
    reply.resize(if driver == Driver::I915 { 16 } else { 8 }, 0);
    for (class, total, second) in all {
        reply.extend(
            [
                &class.to_ne_bytes()[..],
                &[0; 6],
                &(total << 30).to_ne_bytes(),
                &(second << 30).to_ne_bytes(),
                &[0; 64],
            ]
            .concat(),
        );
    }
    reply
}

#[test]
fn intels_drivers_tell_what_is_free_or_what_is_used() {
    let read = |driver, all: &[_]| local_memory(&regions(driver, all), driver);
    let card = |used: Option<u64>| Some(Local::Some { used: used.map(Bytes::gib), total: Bytes::gib(16) });
    assert_eq!(read(Driver::I915, &[(0, 64, 64), (1, 16, 10)]), card(Some(6)));
    assert_eq!(read(Driver::Xe, &[(0, 64, 1), (1, 8, 3), (1, 8, 4)]), card(Some(7)));
    assert_eq!(read(Driver::I915, &[(1, 16, 16)]), card(None), "without CAP_PERFMON");
    assert_eq!(read(Driver::Xe, &[(1, 16, 0)]), card(None), "without CAP_PERFMON");
    assert_eq!(read(Driver::Xe, &[(0, 64, 1)]), Some(Local::None));
}

#[test]
fn an_intel_cards_load_and_power_come_from_counters() {
    let tree = Tree::new();
    tree.write("sys/class/drm/card0/device/uevent", "DRIVER=xe\nPCI_SLOT_NAME=0000:03:00.0");
    tree.write("dev/dri/card0", "");
    tree.process(7, 1, 1, false);
    std::os::unix::fs::symlink("/dev/dri/card0", tree.place("proc/7/fd/3")).unwrap();
    let reply =
        |_: &drm::DrmCard, driver| Box::new(move || Some(regions(driver, &[(1, 16, 5)]))) as intel::Ask;
    let (mut card, began) = (intel::discover_with(&tree.roots(), reply).remove(0), Instant::now());
    let mut read_at = |seconds: u64| {
        let cycles = format!("drm-cycles-ccs:\t{}\ndrm-total-cycles-ccs:\t{}", 300 * seconds, 100 * seconds);
        tree.write("proc/7/fdinfo/3", &format!("drm-client-id:\t1\n{cycles}\ndrm-engine-capacity-ccs:\t4"));
        tree.write(
            "sys/class/drm/card0/device/hwmon/hwmon0/energy1_input",
            &(seconds * 150_000_000).to_string(),
        );
        card.read(began + Duration::from_secs(seconds)).unwrap().remove(0)
    };
    assert_eq!(read_at(0).extras, crate::model::Extras::default());
    let measured = read_at(2);
    assert_eq!((measured.reading.used, measured.extras.approximate), (Some(Bytes::gib(5)), false));
    assert_eq!((measured.extras.busy_percent, measured.extras.watts), (Some(75), Some(150)));
}

/// Encoded by the real service's own definitions.
const TPU_REPLY: &[u8] = b"\x0a\x1c\x1a\x0e\x0a\x04\x12\x02\x18\x00\x1a\x06\x10\x80\x80\x80\x80\x04\
    \x1a\x0a\x0a\x04\x12\x02\x18\x01\x1a\x02\x10\x00";

#[test]
fn a_tpu_reply_keeps_its_zeros() {
    assert_eq!(Response::decode(TPU_REPLY).unwrap().values(), [(0, f64::from(1 << 30)), (1, 0.0)].into());
}

const TEXTS: [&str; 6] = [
    "7 (a) b) S 1 0 0 0 -1 64 0 0 0 0 0 0 0 0 20 0 1 0 9 0 1000",
    "Pss: 368 kB\nPss_Anon: 100 kB\nPss_Shmem: 1 kB\nPrivate_Dirty: 4 kB\nAnonymous: 100 kB",
    "MemTotal: 64 kB\nMemFree: 4 kB\nMemAvailable: 8 kB",
    "drm-client-id:\t7\ndrm-total-vram0:\t24 KiB\ndrm-engine-render:\t5 ns\ndrm-cycles-ccs:\t7\ndrm-total-cycles-ccs:\t9",
    "\"model\" = \"M2\" {\"Alloc system memory\"=96,\"Device Utilization %\"=64} \"IOUserClientCreator\" = \"pid 42, a\"",
    "0::/x\n4:memory:/a b/c",
];

/// One of `samples`, with a few stretches replaced by noise or by a huge number.
fn mutated(samples: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let noise =
        prop_oneof![prop::collection::vec(any::<u8>(), 0..40), Just(b"18446744073709551615".to_vec())];
    let edits = prop::collection::vec((any::<prop::sample::Index>(), 0..6_usize, noise), 0..4);
    (prop::sample::select(samples), edits).prop_map(|(mut bytes, edits)| {
        for (at, length, noise) in edits {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + length), noise);
        }
        bytes
    })
}

proptest! {
    #![proptest_config(seeded(1024))]

    #[test]
    fn damaged_text_gives_sane_figures_or_none(
        bytes in mutated(TEXTS.iter().chain([&MOUNTS]).map(|text| text.as_bytes().to_vec()).collect()),
    ) {
        let text = String::from_utf8_lossy(&bytes);
        prop_assert!(procfs::parse_stat(&text).is_none_or(|stat| text.contains(&stat.name)));
        prop_assert!(procfs::parse_shares(&text).is_none_or(|shares| shares.unreclaimable <= shares.pss));
        prop_assert!(host::meminfo(&text).is_none() || text.contains("MemTotal"));
        prop_assert!(apple::IoregStatistics::parse(&text).is_none_or(|gpu| gpu.busy_percent <= Some(100)));
        prop_assert!(apple::clients(&text).len() <= text.lines().count());
        for (_, _, below) in [cgroup::locate(&text, MOUNTS), cgroup::locate(TEXTS[5], &text)].into_iter().flatten() {
            prop_assert!(below.is_relative() && !below.iter().any(|part| part == ".."));
        }
        if let Some(client) = drm::DrmClient::parse(&text) {
            prop_assert!(client.memory(&["vram"]).is_none() || text.contains("vram"));
            prop_assert!(client.load(&drm::DrmClient::parse(TEXTS[3]).unwrap(), 1).all(|(_, share)| share.is_finite()));
        }
    }

    #[test]
    fn damaged_replies_give_sane_figures_or_none(
        bytes in mutated(vec![TPU_REPLY.to_vec(), regions(Driver::Xe, &[(1, 8, 3)]), regions(Driver::I915, &[(1, 8, 3)])]),
    ) {
        for driver in [Driver::I915, Driver::Xe] {
            if let Some(Local::Some { used, total }) = local_memory(&bytes, driver) {
                prop_assert!(used <= Some(total));
            }
        }
        if let Ok(response) = Response::decode(&bytes[..]) {
            prop_assert!(response.values().values().all(|value| *value >= 0.0));
        }
    }
}
