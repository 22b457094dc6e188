//! The census, in plain Python jobs: the holder, its line, its cap, and the probe's manners.

use std::fs;

use serde_json::{Value, json};

use super::{Job, assert_has, signal};
use crate::support::pty::Pty;
use crate::support::{Running, wait_for};

/// `going()` is true until the test has seen enough. A script that follows begins on line `FIRST`.
const GOING: &str = "def going():
    time.sleep(0.1)
    return not os.path.exists('stop') and os.path.exists('job.py')
";
const FIRST: u64 = 19;

fn job(script: &str) -> Job {
    Job::new(&format!("{GOING}{script}"))
}

impl Job {
    fn report(&self) -> Value {
        let report = self.run(&["report", "--json", "--warn", "99", "--critical", "100", "sink"]).stdout;
        serde_json::from_str(&report).unwrap_or_default()
    }

    /// Starts it, and leaves it running.
    fn start(&self, flags: &str) -> Running {
        let mut command =
            self.tool(&format!("run --headless --sink sink --interval 0.2 {flags} -- python3 job.py"));
        command.stderr(fs::File::create(self.path("told")).unwrap());
        Running(command.spawn().unwrap())
    }

    fn found(&self, kind: &str) -> Option<Value> {
        let report = self.report();
        let mut findings = report["findings"].as_array()?.iter();
        findings.find(|found| found["kind"] == kind && !found["holder_detail"].is_null()).cloned()
    }

    #[track_caller]
    fn wait_for_finding(&self, kind: &str) -> Value {
        // A leak takes 20 s to prove, and longer on a busy machine.
        let deadline = std::time::Instant::now() + std::time::Duration::from_mins(2);
        loop {
            if let Some(found) = self.found(kind) {
                return found;
            }
            assert!(std::time::Instant::now() < deadline, "no {kind} in {:#}", self.report());
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
    }

    fn sink_text(&self) -> String {
        let segments = fs::read_dir(self.path("sink")).unwrap().map(|entry| entry.unwrap().path());
        segments.filter_map(|path| fs::read_to_string(path).ok()).collect()
    }
}

/// Runs the scripts side by side, since each only waits for its censuses.
fn all_at_once<const N: usize>(scripts: [&str; N]) -> [(Job, Running); N] {
    scripts.map(|script| {
        let job = job(script);
        let running = job.start("");
        (job, running)
    })
}

#[test]
fn a_leak_is_named_with_its_line_everywhere_while_the_job_runs_and_after_a_kill() {
    let job = job("class Logger:
    def __init__(self): self.history = []
    def log(self, value):
        password = 'hunter2'; other = 'Zq81kd03LmA7x92Bv6Tt41'
        self.history.append(value)  # <b>
def main():
    callbacks = [Logger()]
    while going():
        sample = b'private value' * 30_000
        callbacks[0].log(sample)
open('pid', 'w').write(str(os.getpid()))
main()");
    job.write("hook.sh", "cat >alert.part && mv alert.part alert");
    job.write("config.toml", "on_alert = 'sh hook.sh'");
    let mut running = job.start("--config config.toml");
    let leak = job.wait_for_finding("leak");
    assert_eq!(
        json!([leak["holder"], leak["site"]["line"], leak["site"]["function"], leak["bytes_per_step"]]),
        json!(["callbacks[*].history in main()", FIRST + 4, "log", null])
    );
    assert_eq!(leak["holder_detail"]["kept"]["is_guess"], is_before_3_11(), "{leak:#}");
    assert!(leak["holder_detail"]["explained"].as_f64().unwrap() > 0.7, "{leak:#}");
    assert_has(&leak["evidence"].to_string(), &["no limit to its size was found"]);

    job.wait_for_file("alert");
    let alert: Value = serde_json::from_str(&fs::read_to_string(job.path("alert")).unwrap()).unwrap();
    assert_eq!(
        json!([alert["kind"], alert["holder"], alert["site"]]),
        json!(["leak", leak["holder"], leak["site"]])
    );

    let pid = fs::read_to_string(job.path("pid")).unwrap().parse().unwrap();
    signal(running.0.id(), rustix::process::Signal::KILL);
    signal(pid, rustix::process::Signal::KILL);
    running.0.wait().unwrap();
    // The text was recorded, so a reader needs no source.
    fs::remove_file(job.path("job.py")).unwrap();
    let parts = ["callbacks[*].history in main()", "self.history.append(value)", "deque(maxlen=N)"];
    job.run(&["report", "sink", "--html", "page.html"]);
    assert_has(&job.run(&["report", "sink"]).stdout, &parts);
    let page = fs::read_to_string(job.path("page.html")).unwrap();
    assert_has(&page, &parts);
    assert!(!page.contains("# <b>"), "the source is text");
    let recorded = job.sink_text();
    for secret in ["hunter2", "Zq81kd03", "private valueprivate"] {
        assert!(!recorded.contains(secret), "{secret}");
    }

    let mut screen = Pty::spawn(&job.command(&["--follow", "sink"]), (80, 24));
    screen.wait_for("held by callbacks[*].history");
    screen.send("6");
    assert_has(
        &screen.wait_for("self.history.append(value)"),
        &["▲ callbacks[*].history", "def log(self, value):"],
    );
}

/// Before 3.11 a line that the source gives clearly is not traced.
fn is_before_3_11() -> bool {
    let check = std::process::Command::new("python3")
        .args(["-c", "import sys; sys.exit(sys.version_info < (3, 11))"])
        .status();
    !check.unwrap().success()
}

#[test]
fn each_kind_of_holder_is_found_where_it_is_held_and_gets_its_own_fix() {
    let cases = [
        (
            "import functools
@functools.lru_cache(maxsize=None)
def load(key): return bytes([key % 256]) * 400_000
key = 0
while going(): key += 1; load(key)",
            ("load", 1, "lru_cache(maxsize=1024)"),
        ),
        (
            "import queue, threading
def produce():
    work = queue.Queue()
    while going():
        work.put(b'x' * (400_000 + work.qsize()))
thread = threading.Thread(target=produce); thread.start(); thread.join()",
            ("work.queue in produce()", 4, "give the queue a `maxsize`"),
        ),
        (
            "import gc
class Node:
    def __init__(self, size): self.data, self.me = b'x' * size, self
gc.disable()
while going():
    Node(400_000)",
            ("Node objects in reference cycles", 5, "collector is off"),
        ),
        (
            "import logging
def work():
    logging.getLogger('work').addFilter(Filter())
class Filter:
    def __init__(self, size=400_000): self.data = b'x' * size
while going(): work()",
            ("filters", 2, "deque(maxlen=N)"),
        ),
        (
            "import multiprocessing
def work():
    seen = {}
    while going():
        seen[len(seen)] = b'x' * (400_000 + len(seen))
worker = multiprocessing.get_context('fork').Process(target=work); worker.start(); worker.join()",
            ("seen in work()", 4, "deque(maxlen=N)"),
        ),
    ];
    for ((job, _running), (_, (holder, line, fix))) in all_at_once(cases.map(|case| case.0)).iter().zip(cases)
    {
        job.wait_for_finding("leak");
        // A library's holder takes a few more censuses to find.
        let leak = wait_for(holder, || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            job.found("leak").filter(|leak| !leak["holder"].is_null())
        });
        assert_has(leak["holder"].as_str().unwrap(), &[holder]);
        assert_eq!(leak["site"]["line"], FIRST + line, "{leak:#}");
        assert_has(&leak["advice"].to_string(), &[fix]);
        job.write("stop", "");
    }
}

#[test]
fn growth_toward_a_cap_that_fits_is_a_note_that_says_where_it_stops() {
    let cases = [
        (
            "from collections import deque
kept = deque(maxlen=1000)
while going(): kept.append(b'x' * (300_000 + len(kept)))",
            "`maxlen` is 1,000, or about 2",
        ),
        (
            "class Buffer:
    def __init__(self, capacity): self.capacity, self.items = capacity, []
    def add(self, item):
        self.items.append(item)
        if len(self.items) > 2 * self.capacity: self.items.pop(0)
buffer, size = Buffer(450), 300_000
while going(): buffer.add(b'x' * size)",
            "stops at 900 items",
        ),
        (
            "slots, step, size = {}, 0, 300_000
while going():
    step += 1
    slots[step % 800] = b'x' * size",
            "stops at 800 items",
        ),
        (
            "size = 300_000
while True:
    outputs = []
    for _ in range(2000):
        if not going(): sys.exit()
        outputs.append(b'x' * size)",
            "empties it",
        ),
        (
            "shards, size = [], 300_000
for _ in range(1500):
    shards.append(b'x' * size)
    going() or sys.exit()
time.sleep(1)",
            "a loop that will end is filling it",
        ),
    ];
    for ((job, _running), (_, evidence)) in all_at_once(cases.map(|case| case.0)).iter().zip(cases) {
        let note = job.wait_for_finding("growth");
        assert_eq!(note["severity"], "info");
        assert_has(&note["evidence"].to_string(), &[evidence]);
        assert_eq!(job.report()["verdict"], "clear");
        job.write("stop", "");
    }
}

#[test]
fn a_cap_that_does_not_fit_is_a_leak_and_a_leak_that_stops_is_withdrawn() {
    let job = job("from collections import deque
kept = deque(maxlen=10**9)
while going():
    if not os.path.exists('enough'): kept.append(b'x' * (300_000 + len(kept)))");
    let _running = job.start("");
    assert_has(&job.wait_for_finding("leak")["evidence"].to_string(), &["`maxlen` is 1,000,000,000"]);
    job.write("enough", "");
    wait_for("the leak to be withdrawn", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        job.found("leak").is_none().then_some(())
    });
    job.write("stop", "");
}

#[test]
fn a_census_runs_no_code_of_the_job_and_keeps_nothing_alive() {
    let job = job("import weakref
ran = []
def trap(*_): ran.append(1); return 0
class Meta(type): __getattr__ = __eq__ = __hash__ = __instancecheck__ = trap
class Trapped(dict, metaclass=Meta):
    __getattr__ = __len__ = __repr__ = __iter__ = __sizeof__ = __eq__ = __bool__ = items = trap
    __class__ = __dict__ = size = property(trap)
class Plain: pass
trapped, size = Trapped(data=b'x' * 30_000_000), 1000
def main():
    local = Plain()
    local.data, alive = b'y' * (20_000 * size), weakref.ref(local)
    touch('ready'); wait('counted')
    del local
    assert alive() is None and not ran and sys.gettrace() is None, (alive(), ran)
main()");
    let mut running = job.start("");
    job.wait_for_file("ready");
    let mut screen = Pty::spawn(&job.tool("attach"), (100, 30));
    screen.wait_for("Holders");
    screen.send("m");
    let shown = screen.wait_for("local.data in main()");
    assert_has(&shown, &["trapped['data']", "28.6 MiB", "19.1 MiB"]);
    job.write("counted", "");
    assert!(running.0.wait().unwrap().success(), "{}", fs::read_to_string(job.path("told")).unwrap());
}

#[test]
fn an_oom_lists_the_largest_holders_unless_the_census_is_off() {
    let script = "def fit(size):
    activations = [b'x' * size for _ in range(3)]
    bytearray(1 << 50)
weights = b'w' * (size := 20 << 20)
fit(size)";
    let with = job(script);
    let told = with.finish("--oom-dir oom").stderr;
    assert_has(
        &told,
        &["60.0 MiB held by activations in fit(), a list of 3 byte strings", "20.0 MiB held by weights"],
    );
    assert_eq!(with.ending()["holder"], "activations in fit()");
    assert_eq!(with.endings(&with.bundles()[0])[0]["holder"], "activations in fit()");

    let without = job(script);
    without.finish("--no-census");
    assert!(without.ending()["holder"].is_null() && without.records("census").is_empty());
}

#[test]
fn millions_of_objects_give_an_estimate_that_is_marked_as_partial() {
    let job = job("table = [[float(column) for column in range(1500)] for _ in range(1500)]
bytearray(1 << 50)");
    job.finish("");
    let census = &job.report()["censuses"][0];
    let (table, truth) = (&census["holders"][0], 1500.0 * 1500.0 * 32.5);
    assert_eq!(
        json!([census["is_partial"], table["name"], table["is_estimate"]]),
        json!([true, "table", true])
    );
    assert!((table["bytes"].as_f64().unwrap() / truth - 1.0).abs() < 0.1, "{table:#}");
}

#[test]
fn the_latest_census_outlasts_the_pruning_of_its_segment() {
    let job = job("from stormlog_probe import phase
held, size = [], 20 << 20
held.append(b'x' * size)
try: bytearray(1 << 50)
except MemoryError as error: print(error)
until(lambda: any('stormlog_tui_census' in open('sink/' + name).read() for name in os.listdir('sink') if name.endswith('l')))
while os.path.exists('sink/segment-000001.jsonl') or os.path.exists('sink/segment-000002.jsonl'):
    with phase('work'): time.sleep(0.05)");
    assert_eq!(job.finish("--sink-max 1MiB").code, Some(0));
    assert_eq!(job.report()["censuses"][0]["holders"][0]["name"], "held");
}

#[test]
fn a_job_under_its_own_tracer_goes_on_through_every_pause_and_gets_its_signals() {
    let job = job("import stormlog_probe
census = sys.modules['_stormlog_probe_shared'].probe.census
def tracer(*_): pass
def interrupt(*_): raise KeyboardInterrupt
def work(): return [None]
signal.signal(signal.SIGALRM, interrupt)
kept, size, interrupted, end = [], 1 << 20, 0, time.monotonic() + 8
while time.monotonic() < end:
    if census.working.acquire(False): stormlog_probe._spawn(lambda: census.take('growth'))
    kept.append(b'x' * size)
    census.levels.read({}, True)
    sys.settrace(tracer)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02 + len(kept) % 7 / 100)
        # On one line, Python 3.12 lets an error of any tracer pass the handler.
        while True:
            work()
    except KeyboardInterrupt: interrupted += 1
    time.sleep(len(kept) % 4 / 10)
assert interrupted == len(kept)");
    let mut running = job.start("");
    let status = wait_for("the job's end", || running.0.try_wait().unwrap());
    assert!(status.success(), "{}", fs::read_to_string(job.path("told")).unwrap());
    assert!(!job.records("census").is_empty());
}

#[test]
fn tracing_a_line_changes_no_variable_and_leaves_room_to_recurse() {
    let job = job("import gc, weakref
class Plain: pass
def deep(more): return more and deep(more - 1)
def deepest(more=0):
    try: return deepest(more + 1)
    except RecursionError: return more
def main(rate=1):
    config, kept, room = vars(), [], deepest() - 3
    def keep(items, size=1 << 20):
        local = Plain()
        items.append(b'x' * size)
        return weakref.ref(local)
    shared.append(kept)
    while going():
        deep(room)
        assert keep(kept)() is None and list(config) == ['rate'], list(config)
shared = []
gc.disable()
main()");
    let mut running = job.start("");
    wait_for("a census with growth", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        assert!(running.0.try_wait().unwrap().is_none(), "{}", fs::read_to_string(job.path("told")).unwrap());
        job.records("census")
            .into_iter()
            .find(|it| !it["metadata"]["stormlog_tui_census"]["growth"].is_null())
    });
    job.write("stop", "");
    assert!(running.0.wait().unwrap().success(), "{}", fs::read_to_string(job.path("told")).unwrap());
}

#[test]
fn a_recorded_census_of_version_1_opens_and_outlasts_an_export() {
    let (job, fixture) = (job(""), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/census-v1.jsonl.gz"));
    for name in ["copy.jsonl", "copy.csv"] {
        job.run(&["export", fixture, "-o", name]);
    }
    for path in [fixture, "copy.jsonl", "copy.csv"] {
        let leak = job.run(&["report", "--json", path]).json()["findings"][0].take();
        assert_eq!(json!([leak["holder"], leak["site"]["line"]]), json!(["val_losses", 41]), "{path}");
        // Two layers' activations for 144 rows.
        assert!((leak["bytes_per_step"].as_f64().unwrap() / (2.0 * 144.0 * 256.0 * 4.0) - 1.0).abs() < 0.1);
    }
}

#[test]
fn a_holder_that_follows_a_slow_start_is_not_taken_for_native_code() {
    // The list takes over one census before the growth would be called native.
    let job = job("import ctypes, gc, stormlog_probe
kind, malloc = stormlog_probe._Explanation, ctypes.CDLL(None).malloc
kind.SEARCH_SECONDS, kind.UNEXPLAINED_SECONDS, malloc.restype = 0, 0, ctypes.c_void_p
[levels] = [it.levels for it in gc.get_objects() if type(it) is kind]
while going() and max((len(it.points) for it in list(levels.values())), default=0) < 5:
    ctypes.memset(malloc(1 << 19), 1, 1 << 19)
history = []
while going(): history.append(b'x' * (1 << 19))");
    let _running = job.start("");
    assert_eq!(job.wait_for_finding("leak")["holder"], "history");
    assert!(!job.sink_text().contains("no Python object"));
    job.write("stop", "");
}
