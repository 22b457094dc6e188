//! Input past a stated limit, and settings that would go unused: each names its cause.

use std::fs;

use crate::support::{Home, corpus};

fn read(item: &str) -> String {
    fs::read_to_string(corpus(item)).unwrap()
}

#[test]
fn a_file_too_deep_in_a_folder_is_named() {
    let (home, folder) = (Home::new(), format!("top{}", "/d".repeat(17)));
    fs::create_dir_all(home.path(&folder)).unwrap();
    fs::write(home.path(&format!("{folder}/run.jsonl")), read("jsonl/cpu-v4.jsonl")).unwrap();
    let refused = home.run(&["report", "top"]);
    assert_eq!(refused.code, Some(1));
    assert!(refused.stderr.contains("deeper than the limit of 16 folders"), "{refused:?}");
    assert_eq!(home.run(&["report", "top/d"]).code, Some(0));
}

#[test]
fn a_csv_row_just_over_the_limit_refuses_the_file() {
    let (home, table) = (Home::new(), read("exports/cpu-v4.csv"));
    for (more, tail) in [(100, ""), (100, ",x"), (1 << 20, "")] {
        let mut rows: Vec<_> = table.lines().map(str::to_owned).collect();
        rows[5].extend([&"x".repeat((8 << 20) + more), tail]);
        fs::write(home.path("long.csv"), rows.join("\n")).unwrap();
        let refused = home.run(&["report", "long.csv"]);
        assert!(refused.code == Some(1) && refused.stderr.contains("limit of 8.0 MiB"), "{refused:?}");
    }
}

#[test]
fn a_record_with_an_overlong_phase_name_is_skipped() {
    let home = Home::new();
    let text = read("jsonl/cuda-phases.jsonl");
    let count = text.lines().filter(|line| line.contains("\"forward\"")).count();
    fs::write(home.path("run.jsonl"), text.replace("\"forward\"", &format!("\"{}\"", "f".repeat(1 << 20))))
        .unwrap();
    let report = home.run(&["report", "run.jsonl", "--json"]).json();
    assert!(count > 0 && report["skipped_lines"] == count, "{}", report["skipped_lines"]);
    assert!(report["warnings"].to_string().contains("limit of 1024 bytes for a name"));
}

#[test]
fn levels_for_a_mistyped_device_give_a_warning_and_those_for_another_host_none() {
    let (home, path) = (Home::new(), corpus("jsonl/cuda-phases.jsonl"));
    let warnings = |key: &str| {
        fs::write(home.path("config.toml"), format!("[devices.\"{key}\"]\nwarn = 50")).unwrap();
        let arguments = ["report", "--json", "--config", "config.toml", path.to_str().unwrap()];
        home.run(&arguments).json()["warnings"].to_string()
    };
    assert!(
        warnings("cuda0").contains(
            "levels for `cuda0` are not used, since no device has that name; did you mean `cuda:0`?"
        )
    );
    for key in ["cdua:0", "gpu-node-01/cuda:0", "gpu-node-01/zero/cuda:0"] {
        assert!(warnings(key).contains("are not used"), "{key}");
    }
    for key in ["cuda:0", "cuda:7", "elsewhere/3/cuda:3", "host"] {
        assert_eq!(warnings(key), "[]", "{key}");
    }
}
