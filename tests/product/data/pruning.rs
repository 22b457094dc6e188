//! Old runs and bundles go, unless they are someone else's or the user has made them theirs.

use std::path::PathBuf;

use super::{contents, lost, put, shell, succeed};
use crate::support::{Home, wait_for};

const RUNS: &str = "state/stormlog-tui/runs";

fn folders(home: &Home, parent: &str) -> Vec<PathBuf> {
    home.path(parent).read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

/// Runs a job that runs out of memory.
fn fail(home: &Home, flags: &str) {
    put(home, "job.py", "bytearray(1 << 60)");
    assert_eq!(super::run(home, &format!("run --headless {flags} -- python3 job.py")).code, Some(1));
}

/// Starts runs until all of `old` have been pruned.
fn prune_runs(home: &Home, old: &[PathBuf]) {
    wait_for("the old runs to go", || {
        succeed(home, "run --headless --runs-max 1MiB -- true");
        old.iter().all(|run| !run.exists()).then_some(())
    });
}

#[test]
fn a_run_that_the_user_has_moved_copied_or_added_to_is_kept() {
    let home = Home::new();
    let changes = [
        "cp -r $run keep-this",
        "mv $run ../../../moved; ln -s ../../../moved $run",
        "mv $run $run.baseline",
        "mv $run/sink ../../../sink; ln -s ../../../../sink $run/sink",
        "echo 'the good one' >$run/notes.txt",
        "echo '{}' >$run/sink/results.jsonl",
        "gzip $run/sink/*.jsonl",
        "chmod -R a-w $run/sink",
    ];
    let mut unchanged = Vec::new();
    for change in changes {
        let earlier = folders(&home, RUNS);
        succeed(&home, "run --headless -- true");
        let run = folders(&home, RUNS).into_iter().find(|run| !earlier.contains(run)).unwrap();
        shell(&home, &format!("cd {RUNS}; run={}; {change}", run.file_name().unwrap().display()));
        unchanged.extend(change.starts_with("cp").then_some(run));
    }
    let mut before = contents(&home.path(""));
    before.retain(|path, _| !path.starts_with(&unchanged[0]));
    // Pruning reaches the oldest run last.
    prune_runs(&home, &unchanged);
    assert_eq!(lost(&before), Vec::<&PathBuf>::new());
    shell(&home, "chmod -R u+w state");
}

#[test]
fn a_run_with_a_bundle_and_the_runs_of_the_first_release_are_pruned() {
    let home = Home::new();
    fail(&home, "");
    // Dates in the past, whatever this machine's clock says.
    let dated =
        "for run in *; do sed 's/_ns\": 17/_ns\": 16/' $run/run.json >new; mv new $run/run.json; done";
    shell(
        &home,
        &format!(
            "cd {RUNS}; ls */oom/*/events.json; cp -r $FIXTURES/b46bd50/runs/* .; chmod -R u+w .; {dated}"
        ),
    );
    prune_runs(&home, &folders(&home, RUNS));
}

#[test]
fn only_our_own_bundles_are_pruned() {
    let home = Home::new();
    shell(
        &home,
        "mkdir oom; cp -r $CORPUS/oom/*/oom_dump_* oom; chmod -R u+w oom
         echo 'batch 48' >$(ls -d oom/*cuda*)/notes.txt",
    );
    for change in [
        "echo 'batch 64' >$new/notes.txt",
        "chmod a-w $new/events.json",
        "mv $new .; ln -s ../${new#oom/} oom",
    ] {
        fail(&home, "--oom-dir oom --oom-keep 100");
        shell(&home, &format!("new=oom/$(ls -t oom | head -n 1); {change}"));
    }
    let (others, mut before) = (folders(&home, "oom").len(), contents(&home.path("")));
    before.retain(|path, _| !path.starts_with(home.path("state")));
    shell(&home, "cp -r $FIXTURES/oom-v2/* oom; chmod -R u+w oom/*_15637_*");
    for _ in 0..3 {
        fail(&home, "--oom-dir oom --oom-keep 2");
    }
    assert_eq!(lost(&before), Vec::<&PathBuf>::new());
    assert_eq!(folders(&home, "oom").len(), others + 2);
    assert!(!home.path("oom/oom_dump_20261225T062907Z_15637_cuda_1").exists());
}
