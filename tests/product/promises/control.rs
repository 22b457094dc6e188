//! The recorder's control socket. It has no version, and a recorder outlives an upgrade, so either
//! end may be the released one. `control.json` holds that release's questions and answers.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::mpsc;

use serde_json::{Value, json};

use super::fields::{assert_keeps, changed_values};
use super::{entries, job, json_file, released};
use crate::support::pty::Pty;
use crate::support::sim::Sim;
use crate::support::{DEADLINE, Home, Running, wait_for};

/// `None` if the other end only looked whether the socket is there.
fn receive(stream: &UnixStream) -> Option<Value> {
    let mut line = String::new();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    BufReader::new(stream).read_line(&mut line).ok()?;
    line.parse().ok()
}

fn ask(socket: &Path, question: &Value) -> Value {
    let mut stream = UnixStream::connect(socket).unwrap();
    stream.write_all(format!("{question}\n").as_bytes()).unwrap();
    receive(&stream).unwrap_or_else(|| panic!("no answer to {question}"))
}

#[test]
fn a_recorder_answers_the_released_questions() {
    let (home, exchanges) = (Home::new(), json_file(&released("control.json")));
    let sim = Sim::of(&home, "gpu 0");
    let script = "held = bytearray(8 << 20); touch('ready'); wait('go')";
    let mut command = sim.attach(job(&home, &["--trace-allocations"], &[], script));
    let mut recorder = Running(command.env("RANK", "0").spawn().unwrap());
    wait_for("the job", || home.path("ready").exists().then_some(()));
    let run = wait_for("the run", || {
        let run = home.run(&["runs", "--json"]).json()["runs"][0]["folder"]
            .as_str()
            .map(|folder| home.path(folder))?;
        Some(json_file(&run.join("run.json"))).filter(|run| run["job_pid"] != 0)
    });
    sim.append(&format!("proc gpu=0 pid={} used=1G", run["job_pid"]));
    let socket = Path::new(run["private"].as_str().unwrap()).join("control");
    let answer = |name: &str| ask(&socket, &exchanges[name]["question"]);
    wait_for("the probe and the process", || {
        let (status, job) = (answer("status"), "/processes/0");
        let known = |field: &str| status.pointer(&format!("{job}/{field}")).is_some_and(|it| !it.is_null());
        (status["unreachable"].is_null() && known("devices/0") && known("pss")).then_some(())
    });

    let mut answers: Value = ["clean_up", "snapshot", "thresholds", "status"]
        .map(|name| (name, answer(name)))
        .into_iter()
        .collect();
    let sent = &exchanges["thresholds"]["question"]["thresholds"];
    assert_eq!(changed_values("", sent, &answers["status"]["thresholds"]), [""; 0]);
    // The released reader takes exactly three elements.
    let [bundle, sites, _note] = &answers["snapshot"]["Ok"].as_array().unwrap().clone()[..] else {
        panic!("{answers}")
    };
    assert!(home.path(bundle.as_str().unwrap()).join("manifest.json").exists());
    answers["snapshot"]["Ok"] = sites.clone();
    // These come and go with time.
    answers["status"]["processes"][0]["growth"].take();
    answers["status"]["note"].take();
    answers["status"]["warnings"].as_array_mut().unwrap().clear();
    assert_keeps("control-answers", [&answers]);
    fs::write(home.path("go"), "").unwrap();
    assert!(recorder.0.wait().unwrap().success());
}

/// Makes a stored run a live one of this host, behind which the released answers are replayed.
fn released_recorder(home: &Home) -> mpsc::Receiver<Value> {
    super::stored::install_runs(home);
    let (folder, private) =
        (&entries(&home.path("state/stormlog-tui/runs"))[0], home.path("stormlog-tui-live"));
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let live = json!({
        "host": host, "private": private, "state": "running", "ended_at_ns": null, "verdict": null,
        "recorder_pid": std::process::id(), "job_pid": std::process::id(),
    });
    let mut run = json_file(&folder.join("run.json"));
    run.as_object_mut().unwrap().extend(live.as_object().unwrap().clone());
    fs::write(folder.join("run.json"), run.to_string()).unwrap();
    fs::create_dir(&private).unwrap();

    let (listener, (sender, questions)) =
        (UnixListener::bind(private.join("control")).unwrap(), mpsc::channel());
    let exchanges = json_file(&released("control.json"));
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let Some(question) = receive(&stream) else { continue };
            let name = question.as_str().or_else(|| Some(question.as_object()?.keys().next()?)).unwrap();
            // The release hangs up on a question that it does not know.
            if let Some(exchange) = exchanges.get(name) {
                stream.write_all(format!("{}\n", exchange["answer"]).as_bytes()).ok();
                sender.send(question).ok();
            }
        }
    });
    questions
}

#[test]
fn a_dashboard_drives_a_released_recorder() {
    let home = Home::new();
    let questions = released_recorder(&home);
    let asked = |screen: &mut Pty, name: &str| {
        wait_for(name, || {
            // A dashboard whose output nobody reads takes no keys.
            screen.text();
            questions.try_iter().find(|question| *question == name || question.get(name).is_some())
        })
    };
    let mut screen = Pty::spawn(&home.command(&["attach"]), (160, 48));
    screen.wait_for("train.py");
    screen.send("3");
    screen.wait_for("python3 train.py --hold");

    screen.send("c");
    assert_eq!(asked(&mut screen, "clean_up"), json!({"clean_up": "standard"}));
    screen.wait_for("freed 4.");
    screen.send("t61\r");
    let mut expected = json_file(&released("control.json"))["status"]["answer"]["thresholds"].take();
    // The editor opens on the charted card, which has levels of its own.
    expected["devices"]["node-a/0/cuda:0"]["warn"] = json!({"percent": 61.0});
    assert_eq!(changed_values("", &expected, &asked(&mut screen, "thresholds")["thresholds"]), [""; 0]);
    screen.send("m");
    asked(&mut screen, "snapshot");
    screen.wait_until("the call site", |text| {
        text.lines().any(|line| line.contains("train.py:") && line.contains("GiB"))
    });
}
