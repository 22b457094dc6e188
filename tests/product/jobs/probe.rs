//! The probe's API, its starting and stopping, and what happens when the recorder falls behind.

use std::process::Stdio;

use rustix::process::Signal;

use super::{Job, assert_has, finish, signal};
use crate::support::{Finished, Running, wait_for};

#[track_caller]
fn assert_prints(script: &str, expected: &str) -> Job {
    let job = Job::new(script);
    let finished = job.finish("");
    assert_eq!((&*finished.stdout, finished.code), (expected, Some(0)), "{finished:?}");
    job
}

#[test]
fn an_exception_gains_nothing_and_its_oom_keeps_the_innermost_phase() {
    let job = Job::new(
        "from stormlog_probe import phase
class Refused(Exception):
    def __init__(self, code): self.code = code; self.args = ('std::bad_alloc',)
def fail(name):
    with phase(name), phase('inner'): raise Refused(3)
try: fail('earlier')
except Refused as error: print(vars(error))
fail('later')",
    );
    assert_eq!(job.finish("").stdout, "{'code': 3}\n");
    assert_eq!(job.ending()["phase"], "later / inner");
}

#[test]
fn a_decorated_member_stays_what_it_was() {
    let job = assert_prints(
        "import functools, inspect
from stormlog_probe import phase
@phase('class')
class Loader:
    @phase('static')
    @staticmethod
    def one(): return 1
    @phase('bound')
    @classmethod
    def name(cls): return cls.__name__
    @phase('property')
    @property
    def two(self): return 2
    @phase('cached')
    @functools.cached_property
    def three(self): return 3
    @phase('memo')
    @functools.lru_cache(None)
    def four(self): return 4
    length = phase('builtin')(len)
    @phase('stream')
    async def stream(self): yield
loader = Loader()
print(loader.one(), loader.name(), loader.two, loader.three, isinstance(loader, Loader))
print(inspect.isasyncgenfunction(Loader.stream), loader.four(), loader.four.cache_info().misses, loader.length([]))",
        "1 Loader 2 3 True\nTrue 4 1 0\n",
    );
    assert_eq!(job.records("phase_enter").len(), 5);
}

#[test]
fn an_oom_inside_an_exception_group_is_found() {
    let job = Job::new(
        "if sys.version_info < (3, 11):
    class BaseExceptionGroup(Exception):
        def __init__(self, _, errors): self.exceptions = errors; self.args = ()
raise BaseExceptionGroup('tasks', [KeyError(), MemoryError()])",
    );
    job.finish("");
    assert_eq!(job.ending()["cause"], "host");
}

#[test]
fn forks_neither_repeat_a_warning_nor_hide_one_about_the_job_s_own_threads() {
    let job = Job::new(
        "import threading, warnings
def fork(): os.waitpid(os.fork() or os._exit(0), 0)
for _ in range(3): warnings.warn('once only'); fork()
threading.Thread(target=time.sleep, args=[60], daemon=True).start(); fork()",
    );
    let counts = |flags| {
        let printed = job.finish(flags).stderr;
        ["once only\n", "multi-threaded"].map(|text| printed.matches(text).count())
    };
    assert_eq!(counts(""), counts("--no-probe"));
}

#[test]
fn a_step_with_two_optimizers_is_one_step() {
    let job = assert_prints(
        "import stormlog_probe as probe
clock = [1000.0]; phases = probe._probe.phases
probe.monotonic = lambda: clock[0]
for _ in range(5):
    clock[0] += 1
    for optimizer in (1, 2): phases.before_step(); phases.after_step(optimizer)",
        "",
    );
    let entered = job.records("phase_enter");
    let named = |name: &str| {
        entered.iter().filter(|record| record["metadata"]["phase_scope"]["name"] == name).count()
    };
    assert_eq!((named("step"), named("step group")), (5, 0));
}

#[test]
fn a_subinterpreter_begins_and_ends_as_without_the_probe() {
    assert_prints(
        "import importlib
module = importlib.import_module('_interpreters' if sys.version_info >= (3, 13) else '_xxsubinterpreters')
other = module.create()
module.run_string(other, 'import stormlog_probe\\nwith stormlog_probe.phase(\"inside\"): print(1, flush=True)')
module.destroy(other)
print(2)",
        "1\n2\n",
    );
}

#[test]
fn a_colon_in_the_state_folder_and_the_temporary_one_does_not_keep_the_probe_out() {
    let job = Job::new("print('stormlog_probe' in sys.modules)");
    job.write("a:b/keep", "");
    let mut command = job.launch("");
    command.env("XDG_STATE_HOME", job.path("a:b")).env("TMPDIR", job.path("a:b"));
    assert_eq!(finish(command).stdout, "True\n");
}

#[test]
fn a_stopped_probe_leaves_nothing_behind_and_can_start_again() {
    let job = assert_prints(
        "import threading, stormlog_probe
def traces():
    ours = [hook.__module__ == 'stormlog_probe' for hook in (sys.excepthook, threading.excepthook, *sys.meta_path)]
    return sum(ours), sum('socket' in os.path.realpath(f'/proc/self/fd/{fd}') for fd in range(3, 20))
def threads(): return len(os.listdir('/proc/self/task'))
with stormlog_probe.phase('before'): print(traces())
stormlog_probe.stop(); until(lambda: threads() == 1)
with stormlog_probe.phase('stopped'): print(traces())
stormlog_probe.start(); stormlog_probe.start()
with stormlog_probe.phase('after'): print(traces(), threads())",
        "(3, 1)\n(0, 0)\n(3, 1) 2\n",
    );
    // The two connections are read side by side.
    let mut entered = job.records("phase_enter");
    entered.sort_by_key(|record| record["timestamp_ns"].as_i64());
    let names: Vec<_> = entered.iter().map(|record| &record["metadata"]["phase_scope"]["name"]).collect();
    assert_eq!(names, ["before", "after"]);
    assert!(job.endings("sink".as_ref()).is_empty());
}

/// Stops the recorder from the job's `ready` until its `done`, and gives the report's text and JSON.
fn with_the_recorder_stopped(script: &str) -> (Finished, serde_json::Value) {
    let job = Job::new(&format!(
        "from stormlog_probe import phase
print(os.getpid(), file=open('pid', 'w'), flush=True)
with phase('start'): recorded('phase_enter')
touch('ready'); wait('go')
{script}"
    ));
    let mut recorder = Running(job.launch("").stderr(Stdio::null()).spawn().unwrap());
    job.wait_for_file("ready");
    signal(recorder.0.id(), Signal::STOP);
    job.write("go", "");
    let stat = format!("/proc/{}/stat", std::fs::read_to_string(job.path("pid")).unwrap().trim());
    let has_ended = || std::fs::read_to_string(&stat).unwrap().contains(") Z ");
    wait_for("the job's end", || (job.path("done").exists() || has_ended()).then_some(()));
    signal(recorder.0.id(), Signal::CONT);
    recorder.0.wait().unwrap();
    let mut report = job.run(&["report", "--json", "sink"]).json();
    report["own"] =
        std::fs::read_to_string(job.path("own")).ok().and_then(|own| own.parse::<f64>().ok()).into();
    (job.run(&["report", "sink"]), report)
}

#[test]
fn phases_keep_the_job_s_own_times_when_the_recorder_was_stopped() {
    for ending in ["", "touch('done'); time.sleep(1)"] {
        let (_, report) = with_the_recorder_stopped(&format!(
            "own = 0
for _ in range(200):
    with phase('step'):
        began = time.time(); time.sleep(0.015); own += time.time() - began
print(own, end='', file=open('own', 'w'), flush=True)
{ending}"
        ));
        let step = report["phases"].as_array().unwrap().iter().find(|row| row["phase"] == "step").unwrap();
        let ratio = step["seconds"].as_f64().unwrap() / report["own"].as_f64().unwrap();
        assert!(step["count"] == 200 && (1.0..1.3).contains(&ratio), "{step} {ratio}");
    }
}

#[test]
fn what_was_lost_while_the_recorder_was_stopped_is_in_the_report() {
    let phases = "time.sleep(3)\nfor number in range(1999):\n    with phase('step'): pass\n";
    let (killed, _) = with_the_recorder_stopped(&format!("{phases}os._exit(0)"));
    assert_has(&killed.stdout, &["the recorder did not run for", "last messages may be missing"]);
    let more = "for number in range(400):\n    with phase(str(number)): time.sleep(0.005)";
    let (overflowed, _) = with_the_recorder_stopped(&format!("{phases}{more}"));
    assert_has(&overflowed.stdout, &["the probe dropped"]);
}
