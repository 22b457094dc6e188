//! The probe's Python API, copies of the released module, and version 1 of its messages.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::fields::assert_keeps;
use super::outputs::{by_type, json_files};
use super::{entries, job, json_file, of_type, released};
use crate::recording::records;
use crate::support::{Finished, Home};

/// Uses the whole API of the module `probe`.
const USE_EVERYTHING: &str = "
assert {'capture_oom', 'on_alert', 'on_cleanup', 'phase'} <= set(probe.__all__)
alerts, cleanups = [], []
def note(alert): alerts.append(alert)
def tidy(): cleanups.append(1)
assert probe.on_alert(note) is note and probe.on_cleanup(callback=tidy) is tidy

@probe.phase('load')
def load(count): return list(range(count))

@probe.phase('batches')
def batches(): yield from load(2)

assert load.__name__ == 'load' and load(2) == [0, 1] and list(batches()) == [0, 1]
try:
    with probe.phase('train', epoch=3, name='first'):
        with probe.phase('forward'), probe.capture_oom(context='forward', batch_size=64):
            raise MemoryError
    sys.exit('capture_oom swallowed the error')
except MemoryError:
    pass
with probe.capture_oom():
    pass
if os.environ.get('STORMLOG_PROBE_SOCKET'):
    held = b'x' * (96 << 20)
    until(lambda: cleanups and any(alert['kind'] == 'pressure' for alert in alerts))
    json.dump(next(alert for alert in alerts if alert['kind'] == 'pressure'), open('alert.json', 'w'))
";

/// A project that keeps the released module as `vendored/stormlog_probe.py`.
fn project_with_a_copy() -> Home {
    let home = Home::new();
    fs::create_dir(home.path("vendored")).unwrap();
    fs::copy(released("stormlog_probe.py"), home.path("vendored/stormlog_probe.py")).unwrap();
    home
}

fn assert_everything_works(home: &Home, options: &[&str], import: &str) {
    let flags = ["--backend", "cpu", "--warn", "80MiB", "--auto-cleanup", "--oom-dir", "oom"];
    let mut command = job(home, &flags, options, &format!("{import}{USE_EVERYTHING}"));
    let finished = Finished::from(command.output().unwrap());
    assert_eq!(finished.code, Some(0), "{finished:?}");
    assert_keeps("probe-alert", [&json_file(&home.path("alert.json"))]);

    let records = records(&home.path("sink"));
    let scopes = |event_type| of_type(&records, event_type).map(|record| &record["metadata"]["phase_scope"]);
    let mut paths: Vec<_> = scopes("phase_enter").map(|scope| scope["path"].to_string()).collect();
    assert_eq!(paths.len(), scopes("phase_exit").count());
    paths.sort();
    paths.dedup();
    let expected =
        [r#"["batches","load"]"#, r#"["batches"]"#, r#"["load"]"#, r#"["train","forward"]"#, r#"["train"]"#];
    assert_eq!(paths, expected);
    let train = scopes("phase_enter").find(|scope| scope["path"] == json!(["train"])).unwrap();
    assert_eq!(train["attributes"], json!({"epoch": 3, "name": "first"}));

    let report = home.run(&["report", "--json", "sink"]).json();
    let ooms: Vec<_> =
        report["findings"].as_array().unwrap().iter().filter(|found| found["kind"] == "oom").collect();
    assert!(ooms.len() == 1 && ooms[0]["phase"] == "train / forward", "{ooms:#?}");
    let metadata = json_file(&entries(&home.path("oom"))[0].join("metadata.json"));
    assert_eq!(
        [&metadata["context"], &metadata["custom_metadata"]["batch_size"]],
        [&json!("forward"), &json!(64)]
    );
}

#[test]
fn the_python_api_works_as_released() {
    assert_everything_works(&Home::new(), &[], "import stormlog_probe as probe");
}

#[test]
fn a_released_copy_works_beside_the_probe_that_run_loads() {
    let import = "assert 'stormlog_probe' in sys.modules\nfrom vendored import stormlog_probe as probe";
    assert_everything_works(&project_with_a_copy(), &[], import);
}

/// `-E` keeps today's probe out, so the copy starts the released one, which talks to the recorder.
#[test]
fn a_released_copy_works_by_itself() {
    let import = "assert 'stormlog_probe' not in sys.modules\nfrom vendored import stormlog_probe as probe";
    assert_everything_works(&project_with_a_copy(), &["-E"], import);
}

#[test]
fn the_printed_module_does_nothing_outside_run() {
    let home = Home::new();
    fs::write(home.path("stormlog_probe.py"), home.run(&["probe"]).stdout).unwrap();
    let script =
        format!("import os, sys, stormlog_probe as probe{USE_EVERYTHING}assert not alerts + cleanups");
    let mut python = Command::new("python3");
    python.args(["-c", &script]).current_dir(home.path("")).env_remove("STORMLOG_PROBE_SOCKET");
    let finished = Finished::from(python.output().unwrap());
    assert_eq!((finished.code, finished.stdout + &finished.stderr), (Some(0), String::new()));
}

/// Sends a stored conversation as this process's own, of this moment, and fails as that job did.
const REPLAY: &str = "import socket
path = os.environ['STORMLOG_PROBE_SOCKET']
link = socket.socket(socket.AF_UNIX)
link.connect(path)
for line in open(os.environ['CONVERSATION']):
    message = dict(json.loads(line), ts_ns=time.time_ns())
    if message['type'] == 'hello':
        message.update(pid=os.getpid(), ppid=os.getppid())
    for name in message.get('files', []):
        open(os.path.join(os.path.dirname(path), name), 'w').write('a snapshot')
    link.sendall(json.dumps(message).encode() + b'\\n')
sys.exit(1)";

/// `run` on a job that runs out of memory on its card 1, whose UUID is `b`. Bundles go to `oom`.
/// The job runs the Python of `first` before that.
pub fn replayed_job(home: &Home, first: &str) -> Command {
    let mut command = job(home, &["--oom-dir", "oom"], &["-E"], &format!("{first}\n{REPLAY}"));
    command.env("CONVERSATION", Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/probe-v1.jsonl"));
    command
}

#[test]
fn version_1_of_the_messages_gives_the_same_records_and_bundle() {
    let home = Home::new();
    assert_eq!(replayed_job(&home, "").output().unwrap().status.code(), Some(1));

    let report = home.run(&["report", "--json", "sink"]).json();
    let card = report["devices"].as_array().unwrap().iter().find(|device| device["device_id"] == 1).unwrap();
    assert_eq!([&card["rank"], &card["peak_allocated"], &card["peak_reserved"]], [1, 10_u64 << 30, 14 << 30]);
    let oom = &report["findings"][0];
    assert_eq!([&oom["kind"], &oom["cause"], &oom["phase"]], ["oom", "device", "train"], "{oom}");
    assert_eq!(oom["requested_bytes"], 80_u64 << 30);

    let mut of_the_card = records(&home.path("sink"));
    of_the_card.retain(|record| record["device_id"] == 1);
    assert_keeps("job-records", &by_type(&of_the_card));
    let folder = entries(&home.path("oom")).pop().unwrap();
    assert_eq!(fs::read_to_string(folder.join("cuda_allocator_snapshot.pickle")).unwrap(), "a snapshot");
    let mut bundle = json_files(&folder);
    assert_eq!(bundle["manifest"]["schema_version"], 2);
    bundle["events"].as_array_mut().unwrap().retain(|record| record["event_type"] == "error");
    assert_keeps("oom-bundle", [&bundle]);
}
