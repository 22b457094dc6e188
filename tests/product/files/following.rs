//! `--follow` on a real terminal.

use std::fs::File;
use std::io::Write;

use super::{jsonl, put, record};
use crate::support::Home;
use crate::support::pty::Pty;

#[test]
fn a_path_that_appears_later_is_awaited_and_drawn_as_it_grows() {
    let home = Home::new();
    let mut screen = Pty::spawn(&home.command(&["--follow", "runs/tonight"]), (120, 30));
    screen.wait_for("runs/tonight to appear");
    put(&home, "runs/tonight/segment-000001.jsonl", jsonl([record(0, 123)]));
    screen.wait_for("123 MiB");
    put(&home, "runs/tonight/segment-000002.jsonl", format!("oops\n{}", jsonl([record(1, 456)])));
    screen.wait_for("456 MiB");
    screen.wait_for("1 line skipped");
}

#[test]
fn records_come_from_standard_input_while_keys_come_from_the_terminal() {
    let home = Home::new();
    assert!(std::process::Command::new("mkfifo").arg(home.path("pipe")).status().unwrap().success());
    let mut pipe = File::options().read(true).write(true).open(home.path("pipe")).unwrap();
    let dashboard = home.command(&[]);
    let mut shell = std::process::Command::new("sh");
    shell
        .args(["-c", "exec \"$0\" --follow - < pipe"])
        .arg(dashboard.get_program())
        .current_dir(home.path(""));
    shell.envs(dashboard.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut screen = Pty::spawn(&shell, (120, 30));
    for (second, mib) in [(0, 123), (1, 456)] {
        pipe.write_all(jsonl([record(second, mib)]).as_bytes()).unwrap();
        screen.wait_for(&format!("{mib} MiB"));
    }
    screen.send("q");
    assert!(screen.wait_exit().success());
}
