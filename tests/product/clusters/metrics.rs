use std::io::{Read, Write};
use std::net::TcpStream;

use crate::recording::Recorder;
use crate::support::sim::Sim;
use crate::support::{DEADLINE, Home, wait_for};

/// A recorder of simulated cards, and the address that it serves on.
fn exporter(home: &Home, sim: &Sim) -> (Recorder, String) {
    let command = home.command(&["record", "--metrics", "0", "--interval", "50ms", "--job-id", "j\"1"]);
    let recorder = Recorder::spawn(home, sim.attach(command));
    let address = recorder.wait_to_tell("serving http://").split('/').nth(2).unwrap().to_owned();
    (recorder, address)
}

fn request(address: &str, line: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.write_all(format!("{line} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

fn gauge(address: &str, name: &str, device: &str) -> Option<f64> {
    let labels = format!(r#"device="{device}",rank="0",job_id="j\"1"}} "#);
    let page = request(address, "GET /metrics");
    let mut lines = page.lines().filter(|line| line.starts_with(&format!("stormlog_{name}{{host=")));
    lines.find_map(|line| line.split_once(&labels)?.1.parse().ok())
}

#[test]
fn gauges_follow_the_card_and_unknown_ones_are_absent() {
    let home = Home::new();
    let sim = Sim::of(&home, "gpu 0 total=16G used=4G\ngpu 1 total=16G used=15.5G");
    let (_recorder, address) = exporter(&home, &sim);
    assert!(address.starts_with("127.0.0.1:"));
    let wait =
        |name, device, value| wait_for(name, || (gauge(&address, name, device) == value).then_some(()));
    wait("memory_used_bytes", "cuda:0", Some(4_294_967_296.0));
    wait("memory_limit_bytes", "cuda:0", Some(17_179_869_184.0));
    wait("alert_state", "cuda:1", Some(2.0));
    for unknown in ["memory_allocated_bytes", "memory_reserved_bytes", "time_to_oom_seconds"] {
        assert_eq!(gauge(&address, unknown, "cuda:0"), None);
    }
    sim.append("gpu 0 fault=lost");
    wait("collector_health", "cuda:0", Some(2.0));
    assert_eq!(gauge(&address, "memory_used_bytes", "cuda:0"), None);
}

#[test]
fn it_takes_no_commands_and_outlasts_idle_clients() {
    let home = Home::new();
    let (_recorder, address) = exporter(&home, &Sim::of(&home, "gpu 0\nproc gpu=0 pid=$self used=1G"));
    let idle = |_| {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.write_all(b"GET /metr").unwrap();
        stream
    };
    let _held: Vec<_> = (0..100).map(idle).collect();
    wait_for("figures", || gauge(&address, "memory_used_bytes", "cuda:0"));
    assert!(!request(&address, "GET /metrics?x=1").contains("--metrics"));
    assert!(request(&address, "POST /metrics").starts_with("HTTP/1.1 405"));
    assert!(request(&address, "GET /quit").starts_with("HTTP/1.1 404"));

    let second = home.run(&["record", "--metrics", &address]);
    assert!(second.code == Some(1) && second.stderr.contains("in use"), "{second:?}");
}
