//! What `export`, `report --html`, `diagnose` and the dashboard may write over.

use std::fs;

use super::{contents, put, run, samples, shell, succeed};
use crate::support::pty::Pty;
use crate::support::{Home, wait_for};

#[track_caller]
fn assert_refused(home: &Home, words: &str, why: &str) {
    let before = contents(&home.path(""));
    let refused = run(home, words);
    assert!(refused.code == Some(1) && refused.stderr.contains(why), "{words}: {refused:?}");
    assert!(contents(&home.path("")) == before, "{words}");
}

fn two_ranks() -> Home {
    let home = Home::new();
    put(&home, "both.jsonl", samples(0, 0..5) + &samples(1, 0..5));
    home
}

#[test]
fn an_input_that_a_search_reaches_through_a_link_is_not_replaced() {
    for linking in ["ln -s ../real e/run1", "mkdir e/run1; ln -s ../../real/x.jsonl e/run1"] {
        let home = two_ranks();
        shell(&home, &format!("mkdir e real; {linking}"));
        succeed(&home, "export both.jsonl -o real/x.jsonl");
        for output in ["e/run1/x.jsonl", "real/x.jsonl"] {
            assert_refused(&home, &format!("export e -o {output} --rank 1"), "among the inputs");
        }
    }
}

#[test]
fn a_forgotten_output_name_costs_no_file() {
    let home = two_ranks();
    for rank in 0..2 {
        put(&home, &format!("package{rank}.jsonl"), samples(rank, 0..5));
        let recorded = succeed(&home, "record --backend cpu --duration 0 --stdout").stdout;
        put(&home, &format!("recorded{rank}.jsonl"), recorded);
        for extension in ["jsonl", "csv", "json"] {
            succeed(&home, &format!("export both.jsonl --rank {rank} -o r{rank}.{extension}"));
        }
    }
    for pattern in ["package?.jsonl", "recorded?.jsonl", "r?.jsonl", "r?.csv", "r?.json"] {
        let words = format!("export -o {} {}", pattern.replace('?', "0"), pattern.replace('?', "1"));
        assert_refused(&home, &words, "was left alone");
    }
}

#[test]
fn an_export_replaces_nothing_but_an_export() {
    let home = two_ranks();
    put(&home, "recorded.jsonl", succeed(&home, "record --backend cpu --duration 0 --stdout").stdout);
    for name in ["protected.csv", "target.csv", "extended.jsonl"] {
        succeed(&home, &format!("export recorded.jsonl -o {name}"));
    }
    shell(
        &home,
        "chmod 444 protected.csv; ln -s target.csv link.csv; ln -s nowhere.csv dangling.csv
         cat recorded.jsonl >>extended.jsonl; echo 'epoch,loss' >losses.csv; echo '[]' >config.json
         cp $CORPUS/exports/cpu-v4.csv $CORPUS/exports/cuda-v4.json .
         cp -r $FIXTURES/run-v1/sink sink; cp -r sink copy; cp -r $FIXTURES/oom-v2/* bundle
         chmod -R u+w c*-v4.* sink bundle",
    );
    for (output, why) in [
        ("protected.csv", "read-only"),
        ("link.csv", "a link"),
        ("dangling.csv", "a link"),
        ("losses.csv", "did not write"),
        ("config.json", "did not write"),
        ("cpu-v4.csv", "did not write"),
        ("cuda-v4.json", "did not write"),
        ("recorded.jsonl", "records that the inputs do not"),
        ("extended.jsonl", "records that the inputs do not"),
        ("sink/segment-000001.jsonl", "part of a recording"),
        ("bundle/events.json", "part of a recording"),
    ] {
        assert_refused(&home, &format!("export copy -o {output}"), why);
    }
}

#[test]
fn an_earlier_export_or_page_is_replaced() {
    let home = two_ranks();
    put(&home, "other.jsonl", samples(2, 0..3));
    for output in ["all.csv", "all.json", "all.jsonl"] {
        put(&home, output, "");
        for (input, events) in [("both.jsonl", 10), ("other.jsonl", 3)] {
            succeed(&home, &format!("export -o {output} {input}"));
            assert_eq!(succeed(&home, &format!("report --json {output}")).json()["events"], events);
        }
    }
    // The first release's JSONL exports have no mark.
    shell(
        &home,
        "cp $FIXTURES/b46bd50/export.* .; cp -r $FIXTURES/b46bd50/sink .; sed 's/ $//' all.jsonl >old.jsonl",
    );
    for (input, output) in [
        ("sink", "export.jsonl"),
        ("both.jsonl", "old.jsonl"),
        ("both.jsonl", "export.csv"),
        ("both.jsonl", "export.json"),
    ] {
        succeed(&home, &format!("export {input} -o {output}"));
    }
    for input in ["both.jsonl", "other.jsonl"] {
        succeed(&home, &format!("report {input} --html page.html"));
        assert!(fs::read_to_string(home.path("page.html")).unwrap().contains(input));
    }
}

#[test]
fn a_page_replaces_nothing_but_a_page() {
    let home = two_ranks();
    succeed(&home, "report both.jsonl --html target.html");
    shell(
        &home,
        "cp target.html protected.html; chmod 444 protected.html; ln -s target.html link.html
         echo '<!doctype html><title>My site</title>' >index.html",
    );
    for (page, why) in
        [("protected.html", "read-only"), ("link.html", "a link"), ("index.html", "did not write")]
    {
        assert_refused(&home, &format!("report both.jsonl --html {page}"), why);
    }
}

#[test]
fn diagnose_puts_its_bundle_beside_what_is_there() {
    let home = two_ranks();
    shell(
        &home,
        "mkdir out; echo mine >out/manifest.json; ln -s out link; ln -s nowhere dangling; echo mine >file",
    );
    let before = contents(&home.path(""));
    for (output, code) in [("out", 0), ("link", 0), ("dangling", 1), ("file", 1)] {
        assert_eq!(
            run(&home, &format!("diagnose --follow both.jsonl -o {output}")).code,
            Some(code),
            "{output}"
        );
    }
    assert!(super::lost(&before).is_empty() && home.path("out").read_dir().unwrap().count() == 3);
}

#[test]
fn two_dashboards_that_offer_the_same_name_write_two_files() {
    let home = two_ranks();
    put(&home, "other.jsonl", samples(2, 0..3));
    let mut screens =
        ["both.jsonl", "other.jsonl"].map(|input| Pty::spawn(&home.command(&[input]), (120, 30)));
    for screen in &mut screens {
        screen.wait_for("10.0 GiB");
    }
    wait_for("both to offer one name", || {
        for screen in &mut screens {
            screen.send("e");
        }
        let names = screens.each_mut().map(|screen| {
            let shown = screen.wait_for(".csv");
            shown[..shown.find(".csv").unwrap()].rsplit_once("stormlog-").unwrap().1.to_owned()
        });
        for screen in screens.iter_mut().filter(|_| names[0] != names[1]) {
            screen.send("\x1b");
            screen.wait_until("the dialog to close", |shown| !shown.contains(".csv"));
        }
        (names[0] == names[1]).then_some(())
    });
    for screen in &mut screens {
        screen.send("\r");
    }
    screens[0].wait_for("exported 10 events");
    screens[1].wait_for("exported 3 events");
    let exports =
        contents(&home.path("")).into_keys().filter(|path| path.extension() == Some("csv".as_ref()));
    let mut rows: Vec<_> =
        exports.map(|path| fs::read_to_string(path).unwrap().lines().count() - 1).collect();
    rows.sort_unstable();
    assert_eq!(rows, [3, 10]);
}

#[test]
fn a_read_only_config_is_not_saved_to() {
    let (home, config) = (two_ranks(), "config/stormlog-tui/config.toml");
    put(&home, config, "warn = 70\n");
    shell(&home, &format!("chmod 444 {config}"));
    let mut screen = Pty::spawn(&home.command(&["both.jsonl"]), (160, 30));
    screen.wait_for("10.0 GiB");
    screen.send("t60\x13");
    let shown = screen.wait_for("thresholds applied");
    assert_eq!(fs::read_to_string(home.path(config)).unwrap(), "warn = 70\n");
    assert!(shown.contains("read-only"), "{shown}");
}
