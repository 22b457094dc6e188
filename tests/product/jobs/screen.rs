//! A job under `run`, through the dashboard.

use rustix::process::Signal;

use super::{Job, assert_has, finish, signal};
use crate::support::pty::Pty;
use crate::support::{Running, wait_for};

const SIZE: (u16, u16) = (160, 48);

fn number_after(text: &str, lead: &str) -> Option<f64> {
    text.split_once(lead)?.1.split_whitespace().next()?.parse().ok()
}

#[test]
fn a_hang_up_stops_neither_the_job_nor_its_recording() {
    let job = Job::new("touch('ready'); wait('go'); print('still here')");
    let mut screen = Pty::spawn(&job.launch(""), SIZE);
    screen.wait_for("job.py");
    screen.hang_up();
    screen.wait_exit();
    let before = job.records("sample").len();
    wait_for("more samples", || (job.records("sample").len() > before + 3).then_some(()));
    job.write("go", "");
    let run = job.wait_for_run("ended");
    assert_eq!(run["exit_status"], 0);
    let output = std::path::Path::new(run["folder"].as_str().unwrap()).join("output.log");
    assert_eq!(std::fs::read_to_string(output).unwrap(), "still here\n");
}

#[test]
fn quitting_says_how_to_come_back_and_attach_shows_output_and_the_post_mortem() {
    let job =
        Job::new("print('\\x1b[32mepoch one\\x1b[0m'); wait('go'); sys.exit('CUDA error: out of memory')");
    let mut first = Pty::spawn(&job.launch("--no-probe"), SIZE);
    first.wait_for("job.py");
    first.send("q");
    let id = job.wait_for_run("running")["id"].as_str().unwrap().to_owned();
    first.wait_for_bytes(&format!("stormlog-tui attach {id}"));
    assert!(first.wait_exit().success());

    let mut second = Pty::spawn(&job.tool(&format!("attach {}", &id[id.len() - 4..])), SIZE);
    second.wait_for("job.py");
    second.send("6");
    second.wait_for("epoch one");
    job.write("go", "");
    second.wait_for("the job ran out of device memory");
    job.wait_for_run("ended");
}

#[test]
fn pressing_c_gives_back_500_mib_of_garbage_and_shows_the_amount() {
    let job = Job::new(
        "import gc
gc.disable()
garbage = [b'x' * (64 << 10) + bytes(n % 2) for n in range(8000)]
garbage.append(garbage); del garbage
live = b'y' * (1 << 20)
touch('ready'); wait('go')
sys.exit(live.count(b'y') != 1 << 20)",
    );
    let mut screen = Pty::spawn(&job.launch(""), SIZE);
    job.wait_for_file("ready");
    screen.wait_for("Probe connected");
    screen.send("c");
    let shown = screen.wait_until("the amount freed", |text| number_after(text, "freed ").is_some());
    assert!((490.0..520.0).contains(&number_after(&shown, "freed ").unwrap()), "{shown}");
    job.write("go", "");
    assert_eq!(job.wait_for_run("ended")["exit_status"], 0);
}

#[test]
fn pressing_m_lists_the_lines_that_hold_memory_and_their_growth() {
    let job = Job::new(
        "held = []
for name in ('first', 'second'):
    held.append(bytearray(24 << 20))
    touch(name); wait('go ' + name)",
    );
    let mut screen = Pty::spawn(&job.launch("--trace-allocations --oom-dir oom"), SIZE);
    screen.wait_for("Probe connected");
    for (name, sizes) in [("first", &["24.0 MiB"][..]), ("second", &["48.0 MiB", "+24.0 MiB"])] {
        job.wait_for_file(name);
        screen.send("m");
        screen.wait_until(name, |text| {
            text.lines()
                .any(|line| line.contains("job.py:18") && sizes.iter().all(|size| line.contains(size)))
        });
        screen.send("\x1b");
        screen.wait_until("the list to close", |text| !text.contains("job.py:18"));
        job.write(&format!("go {name}"), "");
    }
    job.wait_for_run("ended");
    assert_eq!(job.bundles().len(), 2);
    assert!(job.endings(&job.bundles()[0]).is_empty());
}

#[test]
fn a_plain_dashboard_picks_up_a_later_job_and_tunes_its_recorder() {
    let job = Job::new(
        "import torch, stormlog_probe
stormlog_probe.on_alert(lambda alert: alert['device'] == 'cuda:1' and touch('alerted'))
torch.hold(1, 60); wait('alerted')",
    );
    let mut screen = Pty::spawn(&job.tool(""), SIZE);
    screen.wait_for("cpu");
    let mut recorder = Running(job.launch("--headless").spawn().unwrap());
    screen.wait_until("the job", |text| text.contains("60.0 GiB"));
    screen.send("t70\r");
    job.wait_for_file("alerted");
    assert!(recorder.0.wait().unwrap().success());
}

#[test]
fn a_killed_recorder_is_reported_and_its_job_goes_on() {
    let job = Job::new("wait('go'); print('carried on'); touch('done')");
    let mut screen = Pty::spawn(&job.launch(""), SIZE);
    screen.wait_for("job.py");
    signal(job.wait_for_run("running")["recorder_pid"].as_u64().unwrap() as u32, Signal::KILL);
    screen.wait_for("the recorder has gone");
    job.write("go", "");
    screen.send("6");
    screen.wait_for("carried on");
    assert_has(&finish(job.tool("runs")).stdout, &["recorder lost"]);
}

#[test]
fn an_earlier_run_s_oom_in_the_same_sink_is_not_this_run_s() {
    let job = Job::new("if not os.path.exists('second'): raise MemoryError\nwait('go')");
    assert_eq!(job.finish("").code, Some(1));
    job.write("second", "");
    let mut screen = Pty::spawn(&job.launch(""), SIZE);
    let pid = format!("pid {}", job.wait_for_run("running")["job_pid"]);
    screen.wait_for(&pid);
    screen.send("4");
    let events = screen.wait_for("tracking started");
    assert!(!events.contains("OOM") && !events.contains("ran out"), "{events}");
    job.write("go", "");
    job.wait_for_run("ended");
}

#[test]
fn a_terminated_recorder_closes_its_recording_and_tells_of_a_job_that_ends_with_it() {
    for job_too in [false, true] {
        let job = Job::new("wait('go'); touch('done')");
        let mut screen = Pty::spawn(&job.launch(""), SIZE);
        screen.wait_for("Probe connected");
        let run = job.wait_for_run("running");
        for name in &["recorder_pid", "job_pid"][..=usize::from(job_too)] {
            signal(run[name].as_u64().unwrap() as u32, Signal::TERM);
        }
        let run = job.wait_for_run(if job_too { "ended" } else { "lost" });
        assert_eq!(run["verdict"].is_string(), job_too, "{run}");
        assert!(job_too || run["assessment"] == "unknown", "{run}");
        assert_eq!(job.records("stop").len(), job.records("start").len());
        let record = std::fs::read(format!("{}/run.json", run["folder"].as_str().unwrap())).unwrap();
        let record: serde_json::Value = serde_json::from_slice(&record).unwrap();
        let private = std::path::Path::new(record["private"].as_str().unwrap());
        wait_for("its sockets to go", || (!private.exists()).then_some(()));
        if !job_too {
            job.write("go", "");
            job.wait_for_file("done");
        }
    }
}

#[test]
fn a_hook_that_the_recorder_has_too_is_not_called_again_by_a_plain_dashboard() {
    for (own, callers) in [("", "recorder\n"), ("--on-alert true", "dashboard\n")] {
        let job = Job::new("import torch\ntorch.hold(1, 1); wait('seen'); torch.hold(1, 70); wait('go')");
        let hook = "on_alert = 'grep -q cuda:1 && echo $WHO >>calls; true'";
        job.write("config/stormlog-tui/config.toml", hook);
        let mut screen = Pty::spawn(job.tool("").env("WHO", "dashboard"), SIZE);
        let mut recorder = Running(job.launch(own).env("WHO", "recorder").spawn().unwrap());
        screen.wait_for("cuda:1");
        job.write("seen", "");
        screen.wait_for("70.0 GiB");
        job.wait_for_file("calls");
        job.write("go", "");
        recorder.0.wait().unwrap();
        screen.send("q");
        screen.wait_exit();
        assert_eq!(std::fs::read_to_string(job.path("calls")).unwrap(), callers);
    }
}

#[test]
fn two_runs_in_one_sink_are_each_relayed_once() {
    let job = Job::new(
        "import stormlog_probe
def relayed(text): until(lambda: text in open('relayed').read())
relayed(f'pid {os.getpid()}')
with stormlog_probe.phase(f'in {os.getpid()}'): relayed(f'in {os.getpid()}')",
    );
    let mut relay = job.tool("record --stdout --relay --backend cpu");
    let _relay = Running(relay.stdout(std::fs::File::create(job.path("relayed")).unwrap()).spawn().unwrap());
    for _ in 0..2 {
        assert_eq!(job.finish("").code, Some(0));
    }
    // Runs are picked up in order, so once this one is relayed, both of the others are followed.
    assert_eq!(finish(job.tool("run --interval 0.05 -- python3 job.py")).code, Some(0));
    let relayed = |kind: &str| {
        std::fs::read_to_string(job.path("relayed")).unwrap().matches(&format!(":\"{kind}\"")).count()
    };
    wait_for("every end", || (relayed("stop") >= 3).then_some(()));
    assert_eq!(relayed("phase_enter"), 3);
}

#[test]
fn the_dashboard_opens_on_a_run_that_the_state_folder_has_no_room_for() {
    let job = Job::new("wait('go')");
    job.write("state", "a file in the way");
    let mut screen = Pty::spawn(&job.launch(""), SIZE);
    screen.wait_for("Probe connected");
    job.write("go", "");
    screen.wait_for("finished");
    screen.send("q");
    screen.wait_for_bytes("stormlog-tui attach /");
}

#[test]
fn a_plain_dashboard_keeps_its_levels_when_a_run_starts() {
    let job = Job::new("import torch\ntorch.hold(1, 60); wait('go')");
    let mut screen = Pty::spawn(&job.tool(""), SIZE);
    screen.wait_for("cpu");
    screen.send("t96\t98\r");
    screen.wait_for("thresholds applied");
    let _recorder = Running(job.launch("--headless").spawn().unwrap());
    screen.wait_for("60.0 GiB");
    // The tab comes with the recorder's first answer, which has its levels.
    screen.wait_for("6 Output");
    screen.send("t");
    assert_has(&screen.wait_for("Thresholds for"), &["warning 96%", "critical 98%"]);
    job.write("go", "");
}

#[test]
fn a_plain_dashboard_stays_the_machine_s_monitor_when_a_run_dies() {
    let job = Job::new(
        "import torch
if os.path.exists('second'): torch.hold(1, 70); wait('end')
else: torch.hold(0, 60); wait('go'); raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')",
    );
    let mut screen = Pty::spawn(&job.tool(""), SIZE);
    screen.wait_for("cpu");
    let mut first = Running(job.launch("--headless").stderr(std::process::Stdio::null()).spawn().unwrap());
    screen.wait_for("60.0 GiB");
    job.write("go", "");
    first.0.wait().unwrap();
    let shown =
        screen.wait_until("the end", |text| text.contains("ended run") && text.contains("ran out of"));
    let lines: Vec<_> = shown.lines().collect();
    assert!(lines[0].contains("● live") && lines[1].contains("Nothing that runs now is at risk"), "{shown}");
    assert!(shown.contains("Devices") && !shown.contains("Post-mortem"), "{shown}");

    job.write("second", "");
    let _second = Running(job.tool("run --headless --interval 0.05 -- python3 job.py").spawn().unwrap());
    screen.wait_until("the live risk first", |text| {
        text.lines().nth(1).unwrap().contains("cuda:1 is over 80 %")
    });
    screen.send("5");
    screen.wait_for("Post-mortem");
    job.write("end", "");
}

#[test]
fn runs_escapes_what_a_terminal_would_act_on() {
    let (job, argument) = (Job::new(""), "a\u{9b}2J\u{202e}b");
    assert_eq!(job.run(&["run", "--no-probe", "--", "true", argument]).code, Some(0));
    let listed = job.run(&["runs", "--json"]);
    assert!(listed.stdout.is_ascii(), "{listed:?}");
    assert!(listed.json()["runs"][0]["command"].as_str().unwrap().contains(argument));
}
