//! The table of settings. A row is at once a flag, a config key and its help.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use super::Settings;
use crate::collect::backends;
use crate::model::{Bytes, Levels, parse_duration};

/// Settings that commands take or leave together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Devices,
    Identity,
    Ssh,
    Prometheus,
    Levels,
    Actions,
    Recording,
    Serving,
    Job,
    Screen,
}

impl Group {
    pub fn heading(self) -> &'static str {
        match self {
            Self::Devices => "Sampling",
            Self::Identity => "Place in a job",
            Self::Ssh | Self::Prometheus => "Other hosts",
            Self::Levels => "Alert levels",
            Self::Actions => "Hooks and watchdog",
            Self::Recording | Self::Serving => "Recording",
            Self::Job => "The job",
            Self::Screen => "Display",
        }
    }
}

type Apply<T> = fn(&mut T, &str) -> Result<(), String>;

/// One setting of a `T`.
pub struct Key<T> {
    pub group: Group,
    /// The flag without its dashes. The config key has `_` for `-`.
    pub name: &'static str,
    /// What the flag takes. Empty for a switch, which is applied with `true` or `false`.
    pub value: &'static str,
    help: &'static str,
    pub apply: Apply<T>,
}

impl<T> Key<T> {
    pub fn help(&self) -> String {
        self.help.replace("{backends}", &backend_list())
    }
}

const fn key<T>(
    group: Group,
    name: &'static str,
    value: &'static str,
    help: &'static str,
    apply: Apply<T>,
) -> Key<T> {
    Key { group, name, value, help, apply }
}

/// The settings that a single device can have of its own.
#[rustfmt::skip]
pub const LEVEL_KEYS: &[Key<Levels>] = &[
    key(Group::Levels, "warn", "LEVEL", "Warn over this share or size, as in 85% or 70GiB [default: 80%]",
        |levels, text| set(&mut levels.warn, text.parse())),
    key(Group::Levels, "critical", "LEVEL", "Raise a critical alert over this [default: 95%]",
        |levels, text| set(&mut levels.critical, text.parse())),
    key(Group::Levels, "time-to-oom", "T", "Alert when a leak will reach the limit within this time, or off [default: 10m]",
        |levels, text| set(&mut levels.time_to_oom, time_or_off(text))),
    key(Group::Levels, "fragmentation", "RATIO", "Warn over this PyTorch fragmentation [default: 0.3]",
        |levels, text| set(&mut levels.fragmentation, ratio(text))),
    key(Group::Levels, "fragmentation-jax", "RATIO", "Warn over this JAX fragmentation [default: 0.5]",
        |levels, text| set(&mut levels.fragmentation_jax, ratio(text))),
    key(Group::Levels, "silence", "T", "Warn when a rank sends nothing for this long, or off [default: 60s]",
        |levels, text| set(&mut levels.silence, time_or_off(text))),
];

/// Every other setting.
#[rustfmt::skip]
pub const KEYS: &[Key<Settings>] = &[
    key(Group::Devices, "pid", "PID", "Focus on this process and its descendants",
        |settings, text| set(&mut settings.pid, whole(text, 1).map(Some))),
    key(Group::Devices, "interval", "T", "Time between samples, as in 0.5, 500ms or 2m [default: 0.5]",
        |settings, text| set(&mut settings.interval, interval(text))),
    key(Group::Devices, "backend", "NAME", "One of {backends} [default: auto]",
        |settings, text| set(&mut settings.backend, backend(text))),
    key(Group::Devices, "device", "N,...", "Only these devices, by index",
        |settings, text| set(&mut settings.devices, text.split(',').map(|index| Ok(i32::from(whole::<u16>(index, 0)?))).collect())),

    key(Group::Identity, "job-id", "ID", "The job's id [default: from torchrun or Slurm]",
        |settings, text| set(&mut settings.identity.job_id, words(text))),
    key(Group::Identity, "rank", "N", "This process's rank [default: from torchrun, Open MPI or Slurm]",
        |settings, text| set(&mut settings.identity.rank, whole(text, 0))),
    key(Group::Identity, "local-rank", "N", "Its rank on this host",
        |settings, text| set(&mut settings.identity.local_rank, whole(text, 0))),
    key(Group::Identity, "world-size", "N", "The number of ranks",
        |settings, text| set(&mut settings.identity.world_size, whole(text, 1))),

    key(Group::Ssh, "ssh", "HOST,...", "Watch these hosts through ssh; also node[01-16] and @file",
        |settings, text| set(&mut settings.ssh, words(text))),
    key(Group::Ssh, "ssh-command", "COMMAND", "The ssh to use, with any options [default: ssh]",
        |settings, text| set(&mut settings.ssh_command, required(text))),
    key(Group::Ssh, "remote-binary", "PATH", "Where this program is on the hosts [default: stormlog-tui]",
        |settings, text| set(&mut settings.remote_binary, required(text))),
    key(Group::Prometheus, "prometheus", "URL", "Watch a fleet through this Prometheus server",
        |settings, text| set(&mut settings.prometheus, url(text))),
    key(Group::Prometheus, "selector", "LABELS", "Only series with these labels, as in job=\"train\"",
        |settings, text| set(&mut settings.selector, words(text))),
    key(Group::Prometheus, "token-file", "FILE", "A file that holds a bearer token for Prometheus",
        |settings, text| set(&mut settings.token_file, path(text))),
    key(Group::Prometheus, "ca-file", "FILE", "Trust these PEM certificates for Prometheus, in place of the system's",
        |settings, text| set(&mut settings.ca_file, path(text))),
    key(Group::Prometheus, "backfill", "T", "How much history to fetch at start [default: 1h]",
        |settings, text| set(&mut settings.backfill, time_or_off(text))),

    key(Group::Actions, "on-alert", "COMMAND", "Run this through sh on each change of alert state",
        |settings, text| set(&mut settings.on_alert, words(text))),
    key(Group::Actions, "webhook", "URL", "Post each change of alert state here",
        |settings, text| set(&mut settings.webhook, url(text))),
    key(Group::Actions, "auto-cleanup", "", "Let the watchdog clean up by itself",
        |settings, text| set(&mut settings.thresholds.auto_cleanup, switch(text))),
    key(Group::Actions, "cleanup-at", "LEVEL", "Clean up over this, at most every 30 s [default: the warning level]",
        |settings, text| set(&mut settings.thresholds.cleanup_at, text.parse().map(Some))),
    key(Group::Actions, "max-memory", "LEVEL", "Clean up at every check over this [default: the critical level]",
        |settings, text| set(&mut settings.thresholds.max_memory, text.parse().map(Some))),
    key(Group::Actions, "on-cleanup", "COMMAND", "Run this through sh for each cleanup",
        |settings, text| set(&mut settings.on_cleanup, words(text))),

    key(Group::Recording, "sink", "DIR", "Record to this folder; it may hold {host}, {rank} and {job_id}",
        |settings, text| set(&mut settings.sink, path(text))),
    key(Group::Recording, "sink-max", "SIZE", "Delete the sink's oldest segments past this [default: 2GiB]",
        |settings, text| set(&mut settings.sink_max, size(text, Bytes::kib(16)))),
    key(Group::Recording, "history", "SIZE", "Memory for the chart's history; older detail is thinned [default: 128MiB]",
        |settings, text| set(&mut settings.history, size(text, Bytes::mib(1)))),
    key(Group::Recording, "max-events", "N", "How many routine events to keep whole [default: 10000]",
        |settings, text| set(&mut settings.event_capacity, whole(text, 1))),
    key(Group::Serving, "metrics", "ADDR", "Serve /metrics for Prometheus; a bare port binds loopback",
        |settings, text| set(&mut settings.metrics, address(text).map(Some))),

    key(Group::Job, "no-probe", "", "Leave the job's Python alone: driver and process figures only",
        |settings, text| set(&mut settings.no_probe, switch(text))),
    key(Group::Job, "trace-allocations", "", "Record which line allocates what; this slows the job",
        |settings, text| set(&mut settings.trace_allocations, switch(text))),
    key(Group::Job, "profile-on-stop", "", "Take a memory profile when the job ends cleanly",
        |settings, text| set(&mut settings.profile_on_stop, switch(text))),
    key(Group::Job, "oom-dir", "DIR", "Where OOM bundles go [default: the run's folder]",
        |settings, text| set(&mut settings.oom_dir, path(text))),
    key(Group::Job, "oom-events", "N", "How many events a bundle holds [default: 10000]",
        |settings, text| set(&mut settings.oom_events, whole(text, 1))),
    key(Group::Job, "oom-keep", "N", "How many bundles to keep [default: 5]",
        |settings, text| set(&mut settings.oom_keep, whole(text, 1))),
    key(Group::Job, "oom-max", "SIZE", "Delete the oldest bundles past this [default: 256MiB]",
        |settings, text| set(&mut settings.oom_max, size(text, Bytes::kib(1)))),
    key(Group::Job, "runs-max", "SIZE", "Delete the oldest ended runs past this [default: 4GiB]",
        |settings, text| set(&mut settings.runs_max, size(text, Bytes::kib(1)))),

    key(Group::Screen, "ascii", "", "Draw with ASCII characters only",
        |settings, text| set(&mut settings.ascii, switch(text))),
    key(Group::Screen, "no-mouse", "", "Leave the mouse to the terminal",
        |settings, text| set(&mut settings.no_mouse, switch(text))),
    key(Group::Screen, "no-bell", "", "Neither ring nor notify through the terminal on an alert",
        |settings, text| set(&mut settings.no_bell, switch(text))),
];

fn set<T>(slot: &mut T, value: Result<T, String>) -> Result<(), String> {
    *slot = value?;
    Ok(())
}

fn switch(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "on" | "yes" | "1" => Ok(true),
        "false" | "off" | "no" | "0" => Ok(false),
        _ => Err(format!("`{text}` is neither true nor false")),
    }
}

fn whole<T: TryFrom<u32>>(text: &str, least: u32) -> Result<T, String> {
    let number = text.trim().parse::<u32>().ok().filter(|number| *number >= least);
    number
        .and_then(|number| number.try_into().ok())
        .ok_or_else(|| format!("`{text}` is not a whole number from {least} up"))
}

/// Empty text unsets, so that a flag can undo the config file.
#[expect(clippy::unnecessary_wraps, reason = "it has the shape of every other reader here")]
fn words(text: &str) -> Result<Option<String>, String> {
    Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
}

fn required(text: &str) -> Result<String, String> {
    words(text)?.ok_or_else(|| "the value is empty".to_owned())
}

/// No shell has expanded a `~` in the config file.
fn path(text: &str) -> Result<Option<PathBuf>, String> {
    let in_home = text.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    Ok(words(text)?.map(|_| in_home.unwrap_or_else(|| text.into())))
}

fn url(text: &str) -> Result<Option<String>, String> {
    match words(text)? {
        Some(url) if !url.starts_with("http://") && !url.starts_with("https://") => {
            Err("the address must begin with http:// or https://".to_owned())
        }
        url => Ok(url),
    }
}

fn size(text: &str, least: Bytes) -> Result<Bytes, String> {
    let size = text.parse()?;
    if size < least { Err(format!("{size} is too small; the least is {least}")) } else { Ok(size) }
}

fn interval(text: &str) -> Result<Duration, String> {
    let interval = parse_duration(text)?;
    if (Duration::from_millis(10)..=Duration::from_hours(24)).contains(&interval) {
        Ok(interval)
    } else {
        Err(format!("`{text}` is not between 10ms and 24h"))
    }
}

fn time_or_off(text: &str) -> Result<Duration, String> {
    if switch(text) == Ok(false) { Ok(Duration::ZERO) } else { parse_duration(text) }
}

fn ratio(text: &str) -> Result<f64, String> {
    let (digits, scale) = text.trim().strip_suffix('%').map_or((text, 1.0), |digits| (digits, 100.0));
    let ratio = digits.trim().replace(',', ".").parse::<f64>().map(|number| number / scale);
    ratio
        .ok()
        .filter(|ratio| *ratio > 0.0 && *ratio <= 1.0)
        .ok_or_else(|| format!("`{text}` is not a ratio above 0 and up to 1, such as 0.3"))
}

fn backend_list() -> String {
    backends().collect::<Vec<_>>().join(", ")
}

fn backend(text: &str) -> Result<&'static str, String> {
    let found = backends().find(|name| name.eq_ignore_ascii_case(text.trim()));
    found.ok_or_else(|| format!("`{text}` is not one of {}", backend_list()))
}

fn address(text: &str) -> Result<SocketAddr, String> {
    match text.trim().trim_start_matches(':').parse::<u16>() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => (text.trim().to_socket_addrs().ok().and_then(|mut found| found.next()))
            .ok_or_else(|| format!("`{text}` is neither a port (9464) nor an address (0.0.0.0:9464)")),
    }
}
