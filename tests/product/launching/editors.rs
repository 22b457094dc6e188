//! The threshold editor applies and saves only what was changed in it.

use std::fs::Permissions;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use super::{Job, SIZE, dashboard, folder_of};
use crate::support::pty::Pty;
use crate::support::wait_for;

const CONFIG: &str = "config/stormlog-tui/config.toml";

/// A dashboard of the machine, started with this config file.
fn with_config(text: &str, flags: &str) -> (Job, Pty) {
    let job = Job::new("");
    job.write(CONFIG, text);
    let mut screen = Pty::spawn(&job.tool(&format!("--backend cpu {flags}")), SIZE);
    screen.wait_for("● live");
    (job, screen)
}

/// The warning and critical levels of the latest run's recorder.
fn recorder_levels(job: &Job) -> Value {
    let record = std::fs::read(folder_of(&job.wait_for_run("running")).join("run.json")).unwrap();
    let record: Value = serde_json::from_slice(&record).unwrap();
    let mut socket = UnixStream::connect(format!("{}/control", record["private"].as_str().unwrap())).unwrap();
    socket.write_all(b"\"status\"\n").unwrap();
    let status: Value = BufReader::new(socket).lines().next().unwrap().unwrap().parse().unwrap();
    let level = |name: &str| {
        status["thresholds"]["levels"][name]
            .to_string()
            .replace(|c: char| !c.is_ascii_digit() && c != '.', "")
    };
    json!([level("warn").parse::<f64>().unwrap(), level("critical").parse::<f64>().unwrap()])
}

#[test]
fn two_editors_on_one_run_each_keep_their_change() {
    let job = Job::new("wait('go')");
    let mut screens = [dashboard(&job.launch("")), dashboard(&job.tool("attach"))];
    for (screen, keys) in screens.iter_mut().zip(["t71", "t\t91"]) {
        screen.send(keys);
        screen.wait_for("Thresholds for");
    }
    let wait_for_levels = |screens: &mut [Pty; 2], levels: Value| {
        wait_for("both changes", || {
            // A dashboard whose terminal is not read takes no keys.
            for screen in &mut *screens {
                screen.text();
            }
            (recorder_levels(&job) == levels).then_some(())
        });
    };
    screens[0].send("\r");
    wait_for_levels(&mut screens, json!([71.0, 95.0]));
    screens[1].wait_for("warning         71%");
    screens[1].send("\r");
    wait_for_levels(&mut screens, json!([71.0, 91.0]));

    // Now neither has time to hear of the other.
    screens[0].send("t72\r");
    screens[1].send("t\t92\r");
    wait_for_levels(&mut screens, json!([72.0, 92.0]));
}

#[test]
fn saving_keeps_an_edit_by_hand_and_comments() {
    let by_hand = "# Mine\nwarn = 60 # by hand\n# Why\ncleanup_at = 50 # since May\nsilence = '2m'\n";
    for (keys, saved) in [
        ("t\x13", by_hand),
        ("t\t97\x13", &format!("{by_hand}critical = \"97%\"\n")),
        ("t\t\t\x15\x13", "# Mine\nwarn = 60 # by hand\n# Why\n# since May\nsilence = '2m'\n"),
    ] {
        let (job, mut screen) = with_config("warn = 70\ncleanup_at = 50\n", "");
        job.write(CONFIG, by_hand);
        screen.send(keys);
        screen.wait_for("config.toml");
        assert_eq!(job.read(CONFIG), saved);
    }
}

#[test]
fn with_no_edit_saving_keeps_the_levels_that_flags_gave() {
    let (job, mut screen) = with_config("warn = 70\n", "--critical 90");
    screen.send("t\x13");
    screen.wait_for("saved to");
    assert_eq!(job.read(CONFIG), "warn = 70\ncritical = \"90%\"\n");
}

#[test]
fn a_read_only_file_is_refused_and_the_edit_can_be_saved_later() {
    let (job, mut screen) = with_config("warn = 70\n", "");
    for (mode, keys, answer, saved) in
        [(0o444, "t75\x13", "read-only", "warn = 70\n"), (0o644, "t\x13", "saved to", "warn = \"75%\"\n")]
    {
        std::fs::set_permissions(job.path(CONFIG), Permissions::from_mode(mode)).unwrap();
        screen.send(keys);
        screen.wait_for(answer);
        assert_eq!(job.read(CONFIG), saved);
    }
}

#[test]
fn pasted_or_typed_text_is_read_whole_or_refused() {
    let paste = |text: &str| format!("\x1b[200~{text}\x1b[201~");
    let padded = format!("{}75%", " ".repeat(23));
    for (keys, answer, saved) in [
        (paste(&padded), "saved to", "warn = \"75%\"\n"),
        (padded.clone(), "saved to", "warn = \"75%\"\n"),
        (paste("\t75 %\r\n"), "saved to", "warn = \"75%\"\n"),
        (paste(&format!("{}75%", "0".repeat(23))), "too long", ""),
        (paste("7\n5"), "✕ warning", ""),
    ] {
        let (job, mut screen) = with_config("", "");
        screen.send(&format!("t{keys}\x13"));
        screen.wait_for(answer);
        assert_eq!(job.read(CONFIG), saved, "{keys:?}");
    }
}
