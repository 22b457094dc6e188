//! What the probe sees and does inside a job.

use serde_json::{Value, json};

use super::{Job, finish};
use crate::support::sim::Sim;

const GIB: u64 = 1 << 30;

fn of_the_probe(job: &Job) -> Vec<Value> {
    job.records("sample").into_iter().filter(|record| record["collector"] == "stormlog_tui.probe").collect()
}

#[test]
fn two_ranks_that_both_call_their_card_0_are_joined_to_the_right_cards() {
    let job = Job::new(
        "import subprocess
if 'RANK' not in os.environ:
    ranks = [dict(RANK=str(rank), WORLD_SIZE='2', FAKE_UUIDS=uuid) for rank, uuid in enumerate(['bb,', 'aa,'])]
    for rank in [subprocess.Popen([sys.executable, 'job.py'], env={**os.environ, **own}) for own in ranks]: rank.wait()
else:
    import torch
    torch.hold(0, 5)
    recorded(str(11 << 30)); recorded(str(22 << 30))",
    );
    let cards = "gpu 0 uuid=GPU-AA total=80G used=11G\ngpu 1 uuid=GPU-BB total=80G used=22G\ngpu 2 total=80G used=79G";
    let finished = finish(Sim::of(&job, cards).attach(job.launch("")));
    assert_eq!((finished.code, &*finished.stderr), (Some(0), ""));
    let mut joined: Vec<_> = of_the_probe(&job)
        .iter()
        .filter_map(|record| {
            Some((
                record["rank"].as_u64()?,
                record["device_id"].as_i64()?,
                record["device_used_bytes"].as_u64()? / GIB,
            ))
        })
        .collect();
    joined.sort_unstable();
    joined.dedup();
    assert_eq!(joined, [(0, 1, 22), (1, 0, 11)]);
}

#[test]
fn a_callback_that_fails_is_reported_and_the_cleanup_goes_on() {
    let job = Job::new(
        "import torch, stormlog_probe
stormlog_probe.on_cleanup(lambda: 1 / 0)
torch.hold(1, 70, cached=8)
recorded('Performed standard')",
    );
    assert_eq!(job.finish("--auto-cleanup").code, Some(0));
    let outcome = &job.records("cleanup")[0]["metadata"]["stormlog_tui_cleanup"];
    assert_eq!(outcome["freed"][0], json!(["cuda:1", 8 * GIB]));
    assert_eq!(outcome["errors"], json!(["on_cleanup: ZeroDivisionError: division by zero"]));
}

#[test]
fn a_peak_between_samples_is_reported_and_alerts_reach_the_job() {
    let job = Job::new(
        "import torch, stormlog_probe
alerts = []
stormlog_probe.on_alert(alerts.append)
torch.hold(0, 10); recorded(str(10 << 30))
torch.spike(0, 33); recorded(str(33 << 30))
torch.hold(0, 30); until(lambda: alerts)
print(alerts[0]['kind'], alerts[0]['device'])",
    );
    assert_eq!(job.finish("--warn 25GiB").stdout, "pressure cuda:0\n");
    assert!(of_the_probe(&job).iter().all(|record| record["allocator_allocated_bytes"] != 33 * GIB));
    let report = job.run(&["report", "--json", "sink"]).json();
    assert!(
        report["devices"].as_array().unwrap().iter().any(|device| device["peak_allocated"] == 33 * GIB),
        "{report}"
    );
}

#[test]
fn jax_and_tensorflow_devices_are_read_once_their_runtime_is_up() {
    let job = Job::new(
        "from types import ModuleType, SimpleNamespace as Thing
def module(name, **parts):
    made = ModuleType(name); vars(made).update(parts); sys.modules[name] = made
    return made
stats = dict(bytes_in_use=111, pool_bytes=900, bytes_reserved=0, bytes_limit=1000, largest_free_block_bytes=500, num_allocs=3, largest_alloc_size=-1)
tpus = [Thing(platform='tpu', device_kind='TPU v5', memory_stats=lambda: stats)] * 2
bridge = module('jax._src.xla_bridge', _default_backend=None, _backends={'tpu': Thing(local_devices=lambda: touch('asked') or tpus)})
context = Thing(_initialized=False)
module('tensorflow', config=Thing(list_logical_devices=lambda kind: touch('asked') or [kind] * (kind == 'GPU'),
    experimental=Thing(get_memory_info=lambda name: dict(current=222, peak=222))))
module('tensorflow.python.eager.context', context_safe=lambda: context)
time.sleep(0.2); print(os.path.exists('asked'))
bridge._default_backend = 'tpu'; recorded('TPU v5')
context._initialized = True; recorded('tensorflow:gpu:0')
del bridge._backends; time.sleep(0.2)",
    );
    let finished = job.finish("");
    assert_eq!((&*finished.stdout, finished.code), ("False\n", Some(0)), "{finished:?}");
    super::assert_has(&finished.stderr, &["in the job, jax fails: AttributeError"]);
    let samples = of_the_probe(&job);
    let of_device = |id: i64| samples.iter().find(|record| record["device_id"] == id).unwrap();
    let counters = |id| {
        ["allocator_allocated_bytes", "allocator_reserved_bytes", "device_total_bytes"]
            .map(|key| of_device(id)[key].as_u64())
    };
    assert_eq!([counters(1), counters(1000)], [[Some(111), Some(900), Some(1000)], [Some(222), None, None]]);
    let extras = of_device(0)["metadata"]["stormlog_tui"].to_string();
    assert!(extras.contains(r#""largest_free":500"#) && !extras.contains("largest_allocation"), "{extras}");
}

#[test]
fn each_cpu_rank_shows_its_own_host_memory_with_its_phases() {
    let job = Job::new(
        "import subprocess, stormlog_probe
if 'RANK' not in os.environ:
    ranks = [subprocess.Popen([sys.executable, 'job.py'], env={**os.environ, 'RANK': rank, 'WORLD_SIZE': '2'}) for rank in '01']
    for rank in ranks: rank.wait()
else:
    with stormlog_probe.phase('train', tensor=object(), loss=float('nan')):
        recorded(f'\"pid {os.getpid()}\"')
        with stormlog_probe.phase('load'): held = b'x' * (int(os.environ['RANK']) * 60 << 20)",
    );
    assert_eq!(job.finish("").code, Some(0));
    let exits = job.records("phase_exit");
    let after_loading = |rank: u64| {
        let is_it = |record: &&Value| {
            record["rank"] == rank && record["metadata"]["phase_scope"]["path"] == json!(["train", "load"])
        };
        let exit = exits.iter().find(is_it).unwrap();
        assert!(job.records("sample").iter().any(|sample| sample["session_id"] == exit["session_id"]));
        exit["allocator_allocated_bytes"].as_u64().unwrap() >> 20
    };
    // A sample that is taken while the pages are filled misses those of that moment.
    assert!(after_loading(0) < 30 && (40..90).contains(&after_loading(1)), "{exits:#?}");
    let attributes = &job.records("phase_enter")[0]["metadata"]["phase_scope"]["attributes"];
    assert_eq!(*attributes, json!({ "tensor": "object", "loss": "nan" }));
}

#[test]
fn a_hot_loop_s_phases_are_sampled_but_a_rare_one_is_always_kept() {
    let job = Job::new(
        "from stormlog_probe import phase
for step in range(1, 10001):
    with phase('step'): pass
    if step in (700, 1400, 2000): recorded(f'\"sequence\":{2 * step},')
with phase('evaluate'): pass",
    );
    assert_eq!(job.finish("").code, Some(0));
    let entered = job.records("phase_enter");
    assert!((2000..4000).contains(&entered.len()), "{}", entered.len());
    assert_eq!(entered.last().unwrap()["metadata"]["phase_scope"]["name"], "evaluate");
    assert_eq!(job.records("phase_exit").len(), entered.len());
}

#[test]
fn a_peak_at_the_edge_of_a_phase_raises_every_figure_of_the_tree() {
    let job = Job::new(
        "import stormlog_probe
def samples(): return open('sink/segment-000001.jsonl').read().count('\"sample\"')
recorded('sample')
with stormlog_probe.phase('wait'): recorded('phase_enter')
seen = samples(); until(lambda: samples() > seen + 1)
with stormlog_probe.phase('spike'): held = b'x' * (64 << 20)",
    );
    assert_eq!(job.finish("").code, Some(0));
    let exit = job.records("phase_exit").pop().unwrap();
    let [allocated, reserved, used] =
        ["allocator_allocated_bytes", "allocator_reserved_bytes", "device_used_bytes"]
            .map(|key| exit[key].as_u64().unwrap());
    assert!(allocated >= 32 << 20 && reserved >= allocated && used == allocated, "{exit}");
}

#[test]
fn a_step_phase_is_one_step_and_fast_steps_are_called_a_group() {
    let job = Job::new(
        "import stormlog_probe as probe
clock = [1000.0]; phases = probe._probe.phases
probe.monotonic = lambda: clock[0]
for seconds in [1] * 4 + [1 / 64] * 40:
    clock[0] += seconds; phases.before_step(); phases.after_step()",
    );
    assert_eq!(job.finish("").code, Some(0));
    let entered: Vec<_> =
        job.records("phase_enter").iter().map(|record| record["metadata"]["phase_scope"].clone()).collect();
    let firsts = |name: &str| -> Vec<_> {
        let named = entered.iter().filter(|scope| scope["name"] == name);
        named.map(|scope| scope["attributes"]["step"].as_u64().unwrap()).collect()
    };
    assert_eq!((firsts("step"), firsts("step group")), (vec![1, 2, 3, 4], vec![5, 21, 37]));
}

#[test]
fn a_fork_leaves_its_parent_s_runtimes_alone_and_reports_those_that_it_starts() {
    let job = Job::new(
        "import stormlog_probe
from types import ModuleType, SimpleNamespace as Thing
def module(name, **parts):
    made = ModuleType(name); vars(made).update(parts); sys.modules[name] = made
    return made
def asked(answer): return lambda *_: touch(f'asked by {os.getpid()}') or answer
tpu = Thing(platform='tpu', device_kind='TPU v5', memory_stats=lambda: dict(bytes_in_use=1))
bridge = module('jax._src.xla_bridge', _default_backend=None, _backends={'tpu': Thing(local_devices=asked([tpu]))})
module('jax', profiler=Thing(device_memory_profile=asked(b'')))
context = Thing(_initialized=False)
module('tensorflow', config=Thing(list_logical_devices=asked([])))
module('tensorflow.python.eager.context', context_safe=lambda: context)
def start(): bridge._default_backend, context._initialized = 'tpu', True
def is_asked_in_a_fork():
    pid = os.fork()
    if not pid:
        start()
        try:
            with stormlog_probe.phase('load'), stormlog_probe.capture_oom(): raise MemoryError
        finally: os._exit(0)
    os.waitpid(pid, 0)
    return os.path.exists(f'asked by {pid}')
print(is_asked_in_a_fork()); start(); print(is_asked_in_a_fork())",
    );
    let finished = job.finish("");
    assert_eq!(finished.stdout, "True\nFalse\n", "{finished:?}");
}

#[test]
fn a_decorated_generator_is_in_its_phase_while_its_body_runs_and_keeps_nothing_alive() {
    let job = Job::new(
        "import weakref
from stormlog_probe import phase
class Batch: pass
@phase('load')
def batches():
    with phase('read'): pass
    try: print((yield Batch()))
    except KeyError: yield 'caught'
    finally: print('closed')
    return 'result'
def outer(): print((yield from batches()))
loader = outer()
print(weakref.ref(next(loader))())
with phase('train'): pass
print(loader.throw(KeyError())); next(loader, None)
loader = batches(); next(loader)
try: loader.send('sent')
except StopIteration: pass
loader = batches(); next(loader); loader.close()",
    );
    let finished = job.finish("");
    assert_eq!(finished.stdout, "None\ncaught\nclosed\nresult\nsent\nclosed\nclosed\n", "{finished:?}");
    let entered = job.records("phase_enter");
    let paths: Vec<_> = entered.iter().map(|record| &record["metadata"]["phase_scope"]["path"]).collect();
    assert_eq!(json!(paths[..3]), json!([["load"], ["load", "read"], ["train"]]));
}
