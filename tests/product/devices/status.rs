//! What `status` prints.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::json;

use super::fixture::{GIB, Machine, fields, torch_sample};
use crate::support::pty::Pty;
use crate::support::{Finished, Running, corpus, wait_for};

/// Without the first line, which names the host and the time.
fn body(table: &str) -> &str {
    table.split_once('\n').unwrap().1
}

#[test]
fn the_table_shows_devices_limits_jobs_and_faults() {
    let machine = Machine::scenario("lost-gpu");
    machine.process(99, 1, "torchrun train.py --hf-token hunter2", "");
    machine.process(100, 99, "python train.py", "RANK=0");
    machine.process(200, 100, "pt_data_worker", "RANK=0");
    machine.append("proc gpu=3 pid=4200001 used=33G");
    let table = machine.run(&["status"]).stdout;
    let rss = stormlog_tui::Bytes(1000 * rustix::param::page_size() as u64).to_string();
    insta::assert_snapshot!(body(&table).replace(&rss, "3.9 MiB"));
    assert_eq!(
        body(&machine.run(&[]).stdout),
        body(&table),
        "without a terminal the dashboard prints the same"
    );
}

#[test]
fn the_table_fits_a_narrow_terminal_and_keeps_the_figures() {
    let machine = Machine::scenario("h100x8");
    for columns in [50, 80] {
        let mut terminal = Pty::spawn(&machine.command(&["status"]), (columns, 40));
        assert!(terminal.wait_exit().success());
        let screen = terminal.text();
        let row = screen.lines().find(|line| line.starts_with("cuda:5")).unwrap();
        assert!(row.contains("93 %") && row.contains("74.0 GiB") && row.contains("critical"), "{screen}");
    }
}

#[test]
fn outside_text_stays_text_and_a_plain_locale_gets_ascii() {
    let machine = Machine::cards("gpu 0 name=\"é\x1b[2J\" temp=50\nproc gpu=0 pid=100 used=1G");
    machine.process(100, 1, "py)\x1b]0;x\x07\n\u{9b}thon 学習\r\t.py", "");
    for arguments in [&["status"][..], &["status", "--json"]] {
        let output = machine.command(arguments).env("LANG", "C").output().unwrap().stdout;
        assert!(output.iter().all(|byte| *byte == b'\n' || (b' '..0x7f).contains(byte)), "{output:?}");
        let output = machine.run(arguments).stdout;
        assert!(
            output.contains("thon") && !output.contains(|c: char| c.is_control() && c != '\n'),
            "{output:?}"
        );
    }
}

#[test]
fn watch_repeats_lines_until_nobody_reads_them() {
    let machine = Machine::cards("gpu 0 used=1G");
    for (more, before, after) in
        [(None, "1.0 GiB", "2.0 GiB"), (Some("--json"), ":1073741824,", ":2147483648,")]
    {
        machine.append("gpu 0 used=1G");
        let mut command = machine.command(&["status", "--watch", "50ms"]);
        let mut watcher = Running(command.args(more).stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(watcher.0.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.next().unwrap().contains(before));
        machine.append("gpu 0 used=2G");
        assert!(lines.take(1000).any(|line| line.contains(after)));
        assert!(wait_for("the watcher to end", || watcher.0.try_wait().unwrap()).success());
    }
}

#[test]
fn an_allocators_health_is_shown_where_the_source_has_it() {
    let (machine, mut peak, mut sample) = (Machine::new(), torch_sample(9, 10, 0), torch_sample(4, 10, 0));
    peak["metadata"]["stormlog_tui"] = json!({"cap": 10 * GIB});
    sample["timestamp_ns"] = (peak["timestamp_ns"].as_i64().unwrap() + 1_000_000_000).into();
    sample["metadata"]["stormlog_tui"] =
        json!({"cap": 10 * GIB, "allocations": 16, "largest_allocation": GIB, "largest_free": 3 * GIB});
    machine.write("job.jsonl", format!("{peak}\n{sample}"));
    assert_eq!(
        fields(
            &machine.status(&["-f", "job.jsonl"])["devices"][0],
            "pressure percent peak_percent allocations fragmentation allocation_efficiency"
        ),
        json!(["low", 40.0, 90.0, 16, 0.5, 0.25])
    );
    let file = corpus("jsonl/device-only.jsonl");
    let status = Machine::new().status(&["--follow", file.to_str().unwrap()]);
    assert_eq!(
        fields(&status["devices"][0], "allocated_bytes fragmentation allocations"),
        json!([null, null, null])
    );
}

#[test]
fn a_pipe_that_is_slow_to_begin_is_waited_for() {
    let machine = Machine::new();
    machine.write("job.jsonl", torch_sample(4, 10, 0));
    let mut writer = Command::new("sh");
    writer.current_dir(machine.home.path(""));
    let mut writer =
        Running(writer.args(["-c", "sleep 0.3; cat job.jsonl"]).stdout(Stdio::piped()).spawn().unwrap());
    let output =
        machine.command(&["status", "-f", "-"]).stdin(writer.0.stdout.take().unwrap()).output().unwrap();
    assert!(Finished::from(output).stdout.contains("4.0 GiB"));
}

#[test]
fn it_only_looks_whatever_the_config_file_says() {
    let machine = Machine::cards("gpu 0 total=10G used=10G");
    machine.write("config/stormlog-tui/config.toml", "sink = \"sink\"\non_alert = \"touch fired\"");
    assert_eq!(machine.status(&[])["devices"][0]["pressure"], "critical");
    assert!(!machine.home.path("sink").exists() && !machine.home.path("fired").exists());
}

#[test]
fn what_does_not_exist_is_refused_with_the_way_out() {
    let machine = Machine::scenario("h100x8");
    for (arguments, code, message) in [
        (["--pid", "4200001"], 1, "there is no process 4200001"),
        (["--device", "9"], 1, "the devices are 0 to 7"),
        (["--watch", "0"], 64, "the shortest is 10ms"),
    ] {
        let finished = machine.run(&[&["status"][..], &arguments].concat());
        assert!(finished.code == Some(code) && finished.stderr.contains(message), "{finished:?}");
    }
    assert!(machine.status(&["--device", "1,9"])["warnings"][0].as_str().unwrap().contains("no device 9"));
}

#[test]
fn levels_for_a_card_that_the_machine_lacks_give_a_warning() {
    let machine = Machine::cards("gpu 0 used=1G\ngpu 1 used=2G");
    let warnings = |key: &str, more: &[&str]| {
        std::fs::write(machine.home.path("config.toml"), format!("[devices.\"{key}\"]\nwarn = 50")).unwrap();
        let arguments = [&["status", "--json", "--config", "config.toml"], more].concat();
        String::from_utf8(machine.command(&arguments).output().unwrap().stdout).unwrap()
    };
    assert!(warnings("cuda:11", &[]).contains("levels for `cuda:11` are not used"));
    assert!(!warnings("cuda:1", &["--device", "0"]).contains("are not used"));
}
