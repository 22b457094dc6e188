//! A made-up machine for the binary to measure.

use std::fmt::Display;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::sim::Sim;
use crate::support::{Finished, Home, Running, corpus, wait_for};

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// A 64 GiB host with 8 GiB in use, and no process but those that a test adds.
pub struct Machine {
    pub home: Home,
    pub sim: Option<Sim>,
    variables: Vec<(&'static str, String)>,
}

impl Machine {
    pub fn new() -> Self {
        let mut machine = Self { home: Home::new(), sim: None, variables: Vec::new() };
        for (name, folder) in
            [("STORMLOG_TUI_PROC", "proc"), ("STORMLOG_TUI_SYS", "sys"), ("STORMLOG_TUI_DEV", "dev")]
        {
            machine.set(name, machine.home.path(folder).display());
        }
        machine
            .write("proc/meminfo", "MemTotal: 67108864 kB\nMemFree: 50331648 kB\nMemAvailable: 58720256 kB");
        machine.link("proc/self/ns/pid", "pid:[4026531836]");
        machine
    }

    /// One of the simulator's scenarios with its clock stopped, and ranks with the pids 100 to 107.
    pub fn scenario(name: &str) -> Self {
        let mut machine = Self::new();
        machine.sim = Some(Sim::scenario(&machine.home, name));
        // The simulator drops a `$N` whose pid is not alive on the real machine.
        let scenario =
            std::fs::read_to_string(machine.home.path("gpus.txt")).unwrap().replace("pid=$", "pid=10");
        machine.write("gpus.txt", format!("{scenario}system time=0"));
        for pid in 100..108 {
            machine.process(pid, 1, "python train.py", &format!("RANK={}", pid - 100));
        }
        machine
    }

    /// Cards described in the simulator's own words.
    pub fn cards(scenario: &str) -> Self {
        let mut machine = Self::new();
        machine.sim = Some(Sim::of(&machine.home, scenario));
        machine
    }

    /// Shows it this machine's own processes and RAM.
    pub fn with_real_processes(mut self) -> Self {
        self.variables.retain(|(name, _)| *name != "STORMLOG_TUI_PROC");
        self
    }

    pub fn set(&mut self, name: &'static str, value: impl Display) {
        self.variables.push((name, format!("{value}")));
    }

    /// Changes the scenario.
    pub fn append(&self, line: &str) {
        self.sim.as_ref().unwrap().append(line);
    }

    /// Replaces a file at one stroke, since the binary may be reading it.
    pub fn write(&self, path: &str, text: impl Display) {
        std::fs::write(self.place("draft"), format!("{text}\n")).unwrap();
        std::fs::rename(self.place("draft"), self.place(path)).unwrap();
    }

    pub fn link(&self, path: &str, target: &str) {
        std::fs::remove_file(self.place(path)).ok();
        std::os::unix::fs::symlink(target, self.place(path)).unwrap();
    }

    pub fn enter_container(&self) {
        self.link("proc/self/ns/pid", "pid:[4026532999]");
    }

    /// A process with 1,000 resident pages, whose words are parted by spaces.
    pub fn process(&self, pid: u32, parent: u32, command: &str, environment: &str) {
        let name = command.split(' ').next().unwrap();
        self.write(
            &format!("proc/{pid}/stat"),
            format!("{pid} ({name}) S {parent} 0 0 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 {pid} 0 1000"),
        );
        self.write(&format!("proc/{pid}/statm"), "2000 1000 200");
        self.write(&format!("proc/{pid}/status"), "Uid:\t0\t0\t0\t0");
        for (file, words) in [("cmdline", command), ("environ", environment)] {
            std::fs::write(self.place(&format!("proc/{pid}/{file}")), words.replace(' ', "\0") + "\0")
                .unwrap();
        }
        self.open(pid, 0, "/dev/null", "pos:\t0");
    }

    pub fn open(&self, pid: u32, descriptor: u32, file: &str, fdinfo: &str) {
        self.link(&format!("proc/{pid}/fd/{descriptor}"), file);
        self.write(&format!("proc/{pid}/fdinfo/{descriptor}"), fdinfo);
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.home.command(arguments);
        command.envs(self.variables.iter().cloned());
        match &self.sim {
            Some(sim) => sim.attach(command),
            None => command,
        }
    }

    pub fn run(&self, arguments: &[&str]) -> Finished {
        self.command(arguments).output().unwrap().into()
    }

    /// What `status --json` prints.
    #[track_caller]
    pub fn status(&self, more: &[&str]) -> Value {
        let finished = self.run(&[&["status", "--json"], more].concat());
        assert_eq!((finished.code, finished.stderr.as_str()), (Some(0), ""));
        finished.json()
    }

    /// Starts `record`, whose events [`Self::wait_for_events`] reads.
    pub fn record(&self, more: &[&str]) -> Running {
        let mut command = self.command(&[&["record", "--sink", "sink", "--interval", "50ms"], more].concat());
        Running(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    /// Every recorded event that is `wanted`, once there are `count` of them.
    #[track_caller]
    pub fn wait_for_events(&self, count: usize, wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        wait_for("events", || {
            let text = std::fs::read_to_string(self.home.path("sink/segment-000001.jsonl")).ok()?;
            let events = text.lines().filter_map(|line| serde_json::from_str(line).ok());
            Some(events.filter(&wanted).collect::<Vec<_>>()).filter(|events| events.len() >= count)
        })
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.home.path(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}

/// One field of each object in a list.
pub fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// Several fields of one object.
pub fn fields(object: &Value, names: &str) -> Value {
    names
        .split(' ')
        .map(|name| object.get(name).unwrap_or_else(|| panic!("no {name} in {object}")).clone())
        .collect()
}

/// A sample of the Python package's, with these figures in GiB.
pub fn torch_sample(allocated: u64, reserved: u64, inactive: u64) -> Value {
    let recording = std::fs::read_to_string(corpus("jsonl/cuda-phases.jsonl")).unwrap();
    let mut events = recording.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut sample = events.find(|event| event["event_type"] == "sample").unwrap();
    for (counter, gib) in
        [("allocated", allocated), ("active", allocated), ("reserved", reserved), ("inactive", inactive)]
    {
        sample[format!("allocator_{counter}_bytes")] = (gib * GIB).into();
    }
    sample
}
