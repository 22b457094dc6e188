//! A sink's writer among other people's files.

use super::{contents, lost, put, run, samples, shell, succeed};
use crate::recording::{Recorder, records, wait_for_records};
use crate::support::{Home, wait_for};

/// Records more than the sink `data` may hold, so that all that can be pruned is.
fn overfill(home: &Home) {
    put(home, "big.jsonl", samples(3, 0..200));
    let mut recorder = Recorder::start(home, &["-f", "big.jsonl", "--sink", "data", "--sink-max", "32KiB"]);
    wait_for("the last record", || {
        let last = "1790000199000000000";
        contents(&home.path("data")).values().any(|text| text.contains(last)).then_some(())
    });
    assert_eq!(recorder.stop(), Some(0), "{}", recorder.told());
}

#[test]
fn a_folder_that_uses_a_sink_s_names_for_something_else_is_refused_untouched() {
    let shards = "for n in 01 02 03; do yes '{\"text\": \"a line\"}' | head -n 70000 >segment-$n.jsonl; done";
    for (making, named) in [
        (format!("{shards}; echo '{{\"name\": \"corpus\", \"shards\": 3}}' >manifest.json"), "manifest.json"),
        (
            format!("{shards}; echo '{{\"segments\": [\"segment-01.jsonl\"]}}' >manifest.json"),
            "manifest.json",
        ),
        (format!("{shards}; echo 'three shards' >manifest.json"), "manifest.json"),
        (shards.to_owned(), "segment-01.jsonl"),
        ("echo '{\"text\": 1}' >segment-000001.jsonl".to_owned(), "segment-000001.jsonl"),
        ("echo '{\"text\": 1}' | gzip >segment-000001.jsonl.gz".to_owned(), "segment-000001.jsonl.gz"),
        ("echo 'held by the loader' >.lock".to_owned(), ".lock"),
        ("echo notes >../notes; ln -s ../notes .lock".to_owned(), ".lock"),
        ("cp -r $FIXTURES/run-v1/sink ../other; ln -s ../other/manifest.json .".to_owned(), "manifest.json"),
        ("cp $FIXTURES/run-v1/sink/* .; chmod a-w *".to_owned(), "manifest.json"),
    ] {
        let home = Home::new();
        shell(&home, &format!("mkdir data; cd data; {making}"));
        let before = contents(&home.path(""));
        let refused = run(&home, "record --backend cpu --duration 0 --sink data --sink-max 2MiB");
        assert!(refused.code == Some(1) && refused.stderr.contains(named), "{making}: {refused:?}");
        assert!(contents(&home.path("")) == before, "{making}");
    }
}

#[test]
fn pruning_takes_the_first_release_s_segments_and_no_one_else_s() {
    let home = Home::new();
    shell(
        &home,
        "cp -r $FIXTURES/b46bd50/shared data; chmod -R u+w data; cd data
         cp $CORPUS/sinks/cuda-rollover/segment-000003.jsonl .
         cp segment-000001.jsonl segment-000004.jsonl; chmod 444 segment-000004.jsonl
         cp segment-000001.jsonl ../moved.jsonl; ln -s ../moved.jsonl segment-000005.jsonl
         cp segment-000001.jsonl segment-6.jsonl
         echo '{\"text\": 1}' >segment-000007.jsonl
         echo notes >../notes; ln -s ../notes manifest.tmp",
    );
    succeed(&home, "export moved.jsonl -o data/segment-000008.jsonl");
    let before = contents(&home.path(""));
    overfill(&home);
    let ours = [".lock", "manifest.json", "segment-000001.jsonl", "segment-000002.jsonl"];
    assert_eq!(lost(&before), ours.map(|name| home.path("data").join(name)).each_ref());
}

#[test]
fn a_sink_of_the_package_keeps_its_segments_and_its_sessions() {
    let home = Home::new();
    shell(&home, "cp -r $CORPUS/sinks/cpu-three-sessions data; chmod -R u+w data");
    let (before, sessions) = (contents(&home.path("data")), succeed(&home, "report --json data").json());
    overfill(&home);
    assert_eq!(lost(&before), [&home.path("data/manifest.json")]);
    let after = succeed(&home, "report --json data").json();
    // The package's last session was still running, and reopening ends it.
    let ended = sessions["sessions"].to_string().replace("running", "interrupted");
    assert!(after["sessions"].to_string().contains(ended.trim_matches(['[', ']'])), "{after}");
}

#[test]
fn what_a_crash_left_of_our_own_sink_is_taken_up_again() {
    for damage in [
        ": >manifest.json",
        "head -c 9 ../whole >manifest.json",
        "rm manifest.json",
        "head -c 99 /dev/zero >.lock",
    ] {
        let home = Home::new();
        succeed(&home, "record --backend cpu --duration 0 --sink data");
        let first = records(&home.path("data"));
        shell(&home, &format!("cd data; cp manifest.json ../whole; {damage}"));
        succeed(&home, "record --backend cpu --duration 0 --sink data");
        assert!(records(&home.path("data")).starts_with(&first), "{damage}");
    }
}

#[test]
fn a_segment_that_is_replaced_under_its_writer_is_no_silent_loss() {
    let home = Home::new();
    let recorder = Recorder::start(&home, &["--backend", "cpu", "--interval", "20ms", "--sink", "data"]);
    wait_for_records(&home.path("data"), 2);
    shell(&home, "cp data/segment-000001.jsonl copy; mv copy data/segment-000001.jsonl");
    assert!(recorder.wait_to_tell("recording to data is off").contains("replaced"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_session_is_marked_incomplete_on_a_disk_with_no_room_for_a_new_manifest() {
    let home = Home::new();
    let script = "mount -t tmpfs -o size=64k none disk
        \"$0\" record --backend cpu --interval 10ms --duration 60 --sink disk/data 2>told &
        while kill -0 $! && ! grep -qs 'is off' told; do sleep 0.05; done
        kill $!; wait
        cp -r disk/data data";
    put(&home, "disk/.keep", "");
    let mut command = std::process::Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(crate::support::binary());
    let output =
        command.current_dir(home.path("")).env("XDG_CONFIG_HOME", home.path("config")).output().unwrap();
    assert!(output.status.success(), "this test needs user namespaces: {output:?}");
    assert_eq!(crate::recording::statuses(&home.path("data")), ["incomplete"]);
    assert!(records(&home.path("data")).len() > 20);
}
