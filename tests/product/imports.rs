//! Other tools' files. Those that PyTorch, W&B and TensorBoard write are in the second suite.

use std::fmt::Write as _;
use std::io::Write as _;

use serde_json::{Value, json};

use crate::support::pty::Pty;
use crate::support::{Finished, Home};

const MIB: u64 = 1 << 20;
const OOM: &str = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of \
    44.99 GiB of which 1.00 GiB is free. Including non-PyTorch memory, this process has 43.99 GiB memory in use. Of the \
    allocated memory 43.00 GiB is allocated by PyTorch, and 100.00 MiB is reserved by PyTorch but unallocated.";

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/imports/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn traceback(prefix: &str, error: &str) -> String {
    let lines = [
        "Traceback (most recent call last):",
        "  File \"/job/train.py\", line 41, in step",
        "    loss = model(batch)  # may run out of memory: error",
        "  File \"/venv/lib/python3.11/site-packages/torch/nn/modules/module.py\", line 7, in _call_impl",
        "    return forward_call(*args)",
        error,
    ];
    lines.iter().fold(String::new(), |text, line| text + prefix + line + "\n")
}

fn report(content: impl AsRef<[u8]>, flags: &[&str]) -> Finished {
    let home = Home::new();
    std::fs::write(home.path("file"), content).unwrap();
    home.run(&[&["report", "--json", "file"], flags].concat())
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

fn assert_refused(done: &Finished, part: &str) {
    assert!(done.code == Some(1) && done.stderr.contains(part), "no `{part}` in {}", done.stderr);
}

#[test]
fn every_sampler_s_form_of_the_same_readings_gives_the_same_peaks() {
    for name in ["query.csv", "table.log", "dmon.log", "dcgmi.log", "rocm.csv", "rocm.log"] {
        let text = String::from_utf8(fixture(&format!("sampler-{name}"))).unwrap();
        for text in [text.replace('\n', "\r\n"), format!("\u{feff}{text}"), text.replace(" MiB", "")] {
            let found = report(&text, &["--limit", "46068MiB"]).json();
            assert_eq!(
                column(&found["devices"], "peak_device_used"),
                json!([30000 * MIB, 100 * MIB]),
                "{text}"
            );
            assert_eq!(
                (&found["devices"][0]["peak_percent"], &found["skipped_lines"]),
                (&json!(65.12), &json!(0)),
                "{text}"
            );
            assert_eq!(found["verdict"], "clear", "{found}");
        }
    }
}

#[test]
fn a_sampler_s_csv_is_read_as_a_spreadsheet_saves_it_and_a_percentage_is_no_size() {
    let text = String::from_utf8(fixture("sampler-query.csv")).unwrap();
    let quoted: Vec<_> = text.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\""))).collect();
    for text in [quoted.concat(), text.replace("memory.", "MEMORY.")] {
        let found = report(&text, &[]).json();
        assert_eq!(column(&found["devices"], "peak_device_used"), json!([30000 * MIB, 100 * MIB]), "{text}");
    }
    assert_refused(&report("index, memory.used [%]\n0, 65\n", &[]), "no memory figure");
}

#[test]
fn an_export_on_one_line_that_quotes_a_log_is_still_an_export() {
    let context = "Traceback (most recent call last): memory allocated: 5 MiB, max mem: 7";
    let record = |second: u64| {
        json!({"context": context, "device_id": 0, "event_type": "sample", "memory_allocated": MIB,
               "timestamp": 1_790_000_000 + second})
    };
    for count in [2, 2000] {
        let found = report((0..count).map(record).collect::<Value>().to_string(), &[]).json();
        assert_eq!(found["event_types"], json!({"sample": count}));
    }
}

#[test]
fn what_a_sampler_s_file_lacks_is_asked_for() {
    let text = String::from_utf8(fixture("sampler-query.csv")).unwrap();
    let rows = text.split_once('\n').unwrap().1;
    assert_refused(&report(rows, &[]), "name its columns");
    assert_refused(&report(rows, &["--columns", "timestamp,memory.used"]), "do not match --columns");
    let found =
        report(&rows[..rows.len() - 7], &["--columns", "timestamp,a,name,b,memory.used,memory.total"]).json();
    assert_eq!(column(&found["devices"], "samples"), json!([2, 1]));
    assert!(found["warnings"][0].as_str().unwrap().contains("cut off"));
    assert_refused(&report("# gpu pwr sm mem\n# Idx W % %\n 0 70 3 1\n", &[]), "dmon -s m");
    assert_refused(&report("step 1\nstep 2\n", &[]), "2 lines of text, with no failure and no memory figure");
}

#[test]
fn the_first_real_failure_is_found_among_ranks_and_launchers() {
    let noticed = traceback("[rank0]: ", "RuntimeError: Connection closed by peer [10.0.0.2]");
    let launcher = traceback("", "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ");
    let interleaved: String = (traceback("[rank3]: ", OOM).lines().zip(noticed.lines()))
        .flat_map(|(a, b)| [b, "\n", a, "\n"])
        .collect();
    let steps = "step 7 loss 2.5\n".repeat(20);
    let slurm = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0. Some of the step tasks have been OOM Killed.\n";
    let cases = [
        (interleaved + &launcher, json!(["oom", 3, 41, "full", "risk"])),
        (traceback("\x1b[36m(Worker pid=7)\x1b[0m ", OOM), json!(["oom", 0, 41, "full", "risk"])),
        (traceback("ERROR 02-04 23:26:06 [core.py:7] ", OOM) + &steps, json!(["oom", 0, 41, "full", "risk"])),
        (
            traceback("", "OSError: no cache") + &steps + &traceback(" 2: ", OOM),
            json!(["oom", 2, 41, "full", "risk"]),
        ),
        (format!("caught {OOM}\n{steps}"), json!(["oom", 0, null, "full", "unknown"])),
        (noticed.clone() + slurm, json!(["oom", 0, null, "full", "risk"])),
        (
            noticed.clone() + &traceback("[rank1]: ", "KeyError: 'out of memory'") + &launcher,
            json!(["failed", 1, 41, null, "unknown"]),
        ),
        (
            noticed + "run.sh: line 3: 77 Killed                  python train.py\n",
            json!(["failed", 0, null, null, "unknown"]),
        ),
        (String::from_utf8(fixture("torchrun.log")).unwrap(), json!(["oom", 1, 22, "full", "risk"])),
    ];
    for (log, wanted) in cases {
        let done = report(&log, &["--check"]);
        let (found, is_risk) = (serde_json::from_str::<Value>(&done.stdout).unwrap(), wanted[4] == "risk");
        let [first] = &found["findings"].as_array().unwrap()[..] else { panic!("{log}\n{found}") };
        assert_eq!(
            json!([first["kind"], first["rank"], first["site"]["line"], first["reason"], found["verdict"]]),
            wanted,
            "{log}"
        );
        assert_eq!(done.code, Some(if is_risk { 2 } else { 0 }), "{log}");
    }
}

#[test]
fn printed_figures_become_a_series_for_each_rank() {
    let line = |rank, mib| {
        format!(
            "[Rank {rank}] (after 1 iterations) memory (MB) | allocated: {mib}.0 | max allocated: 9000.0 | reserved: 9500.0\n"
        )
    };
    let found = report(line(0, 4000) + &line(1, 5000) + &line(0, 4000), &[]).json();
    assert_eq!(column(&found["devices"], "peak_allocated"), json!([9000 * MIB, 9000 * MIB]));
    assert_eq!((column(&found["devices"], "rank"), &found["findings"]), (json!([0, 1]), &json!([])));
    assert!(found["warnings"][0].as_str().unwrap().contains("it has no times"));
}

#[test]
fn a_log_s_oom_is_placed_on_the_sampler_s_curve_and_survives_an_export() {
    let (home, mut samples) =
        (Home::new(), "timestamp, index, memory.used [MiB], memory.total [MiB]\n".to_owned());
    for second in 0..3000 {
        let time = format!("2026/01/05 10:{:02}:{:02}.000", second / 60, second % 60);
        writeln!(samples, "{time}, 0, 900, 46068\n{time}, 1, {}, 46068", 9000 + 12 * second).unwrap();
    }
    std::fs::create_dir(home.path("job")).unwrap();
    std::fs::write(home.path("job/gpu.csv"), samples).unwrap();
    std::fs::write(home.path("job/slurm-7.out"), traceback("", OOM) + "2026-01-05 10:50:01 exit\n").unwrap();
    assert_eq!(home.run(&["export", "job", "-o", "all.jsonl"]).code, Some(0));
    for paths in [&["job"][..], &["job/slurm-7.out", "job/gpu.csv"], &["all.jsonl"]] {
        let found = home.run(&[&["report", "--json"], paths].concat()).json();
        let oom = &found["findings"][0];
        assert_eq!(
            json!([oom["kind"], oom["device_id"], oom["reason"]]),
            json!(["oom", 1, "leak"]),
            "{paths:?}"
        );
    }
}

#[test]
fn the_dashboard_follows_a_log_and_a_sampler_as_they_grow() {
    let home = Home::new();
    let append = |name: &str, text: &str| {
        let mut file = std::fs::File::options().append(true).create(true).open(home.path(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    };
    append("job.out", "step 1\n");
    append("gpu.csv", "memory.used [MiB], memory.total [MiB]\n1024 MiB, 46068 MiB\n20");
    let mut log = Pty::spawn(&home.command(&["job.out"]), (100, 30));
    log.wait_for("aiting for the first record");
    append("job.out", &traceback("", OOM));
    assert!(log.wait_for("ran out of memory on cuda:0").contains("train.py:41"));
    let mut sampler = Pty::spawn(&home.command(&["gpu.csv"]), (100, 30));
    sampler.wait_for("1.0 GiB");
    append("gpu.csv", "480 MiB, 46068 MiB\n");
    sampler.wait_for("20.0 GiB");
}

#[test]
fn a_snapshot_is_only_data_and_a_cut_one_gives_its_segments() {
    let whole = fixture("snapshot.pickle");
    let found = report(&whole, &[]).json();
    let (snapshot, oom) = (&found["snapshots"][0], &found["findings"][0]);
    assert_eq!(
        (&snapshot["allocated_bytes"], &snapshot["peak_allocated"]),
        (&json!(2048 * MIB), &json!(3072 * MIB))
    );
    assert_eq!(
        (&snapshot["sites"][0]["line"], &oom["site"]["line"], &oom["kind"]),
        (&json!(3), &json!(6), &json!("oom"))
    );
    let cut = report(&whole[..whole.len() * 2 / 3], &[]).json();
    assert_eq!(cut["snapshots"][0]["allocated_bytes"], 2048 * MIB);
    assert!(cut["warnings"][0].as_str().unwrap().contains("cut off"));
    assert_refused(&report(b"\x80\x02cos\nsystem\nX\x04\0\0\0true\x85R.", &[]), "nothing in it was run");
    assert_refused(&report([&b"\x80\x04"[..], &b"](".repeat(200)].concat(), &[]), "nesting is deeper");
    assert_refused(&report(b"\x80\x04X\xff\xff\xff\x7f", &[]), "longer than the limit");
    assert_refused(&report(b"\x80\x04}\x8c\x04lossK\x01s.", &[]), "a dict with loss");
}
