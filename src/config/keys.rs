//! The table of settings. A row is at once a flag, a config key and its help.

use super::Settings;
use super::values::{
    ValueError, address, backend, backend_list, interval, level, path, ratio, required, size, switch, tenant,
    time_or_off, tolerance, url, whole, words,
};
use crate::model::{Bytes, Levels};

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
    Comparison,
    Files,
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
            Self::Comparison => "Comparison",
            Self::Files => "What a file lacks",
        }
    }
}

type Apply<T> = fn(&mut T, &str) -> Result<(), ValueError>;

/// One setting of a `T`.
pub struct Setting<T> {
    pub group: Group,
    /// The flag without its dashes. The config key has `_` for `-`.
    pub name: &'static str,
    /// What the flag takes. Empty for a switch, which is applied with `true` or `false`.
    pub value: &'static str,
    help: &'static str,
    pub apply: Apply<T>,
}

impl<T> Setting<T> {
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
) -> Setting<T> {
    Setting { group, name, value, help, apply }
}

/// The settings that a single device can have of its own.
#[rustfmt::skip]
pub const LEVEL_KEYS: &[Setting<Levels>] = &[
    key(Group::Levels, "warn", "LEVEL", "Warn over this share or size, as in 85% or 70GiB [default: 80%]",
        |levels, text| set(&mut levels.warn, level(text))),
    key(Group::Levels, "critical", "LEVEL", "Raise a critical alert over this [default: 95%]",
        |levels, text| set(&mut levels.critical, level(text))),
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
pub const KEYS: &[Setting<Settings>] = &[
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
    key(Group::Prometheus, "tenant", "ID", "The tenant of a Mimir or Cortex server, sent as X-Scope-OrgID",
        |settings, text| set(&mut settings.tenant, tenant(text))),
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
        |settings, text| set(&mut settings.thresholds.cleanup_at, level(text).map(Some))),
    key(Group::Actions, "max-memory", "LEVEL", "Clean up at every check over this [default: the critical level]",
        |settings, text| set(&mut settings.thresholds.max_memory, level(text).map(Some))),
    key(Group::Actions, "on-cleanup", "COMMAND", "Run this through sh for each cleanup",
        |settings, text| set(&mut settings.on_cleanup, words(text))),

    key(Group::Recording, "sink", "DIR", "Record to this folder; it may hold {host}, {rank}, {job_id}, {job} and {step}",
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
    key(Group::Job, "no-census", "", "Do not look through the job's objects for what holds its memory",
        |settings, text| set(&mut settings.no_census, switch(text))),
    key(Group::Job, "trace-allocations", "", "Record which line allocates what; this slows the job",
        |settings, text| set(&mut settings.trace_allocations, switch(text))),
    key(Group::Job, "profile-on-stop", "", "Take a memory profile when the job ends cleanly",
        |settings, text| set(&mut settings.profile_on_stop, switch(text))),
    key(Group::Job, "stderr-warning", "on|off", "With --headless, write a line to standard error when a leak first appears [default: on under Slurm]",
        |settings, text| set(&mut settings.stderr_warning, switch(text).map(Some))),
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

    key(Group::Files, "limit", "SIZE", "The size of a device, for a file that gives none",
        |settings, text| set(&mut settings.import.limit, size(text, Bytes::mib(1)).map(Some))),
    key(Group::Files, "columns", "NAME,...", "The columns of an nvidia-smi log with no header, such as timestamp,index,memory.used",
        |settings, text| set(&mut settings.import.columns, words(text))),
    key(Group::Comparison, "tolerance", "LEVEL", "How far B's peak may be above A's: a share of A's, or a size [default: 5%]",
        |settings, text| set(&mut settings.tolerance, tolerance(text))),

    key(Group::Screen, "ascii", "", "Draw with ASCII characters only",
        |settings, text| set(&mut settings.ascii, switch(text))),
    key(Group::Screen, "no-mouse", "", "Leave the mouse to the terminal",
        |settings, text| set(&mut settings.no_mouse, switch(text))),
    key(Group::Screen, "no-bell", "", "Neither ring nor notify through the terminal on an alert",
        |settings, text| set(&mut settings.no_bell, switch(text))),
];

fn set<T>(slot: &mut T, value: Result<T, ValueError>) -> Result<(), ValueError> {
    *slot = value?;
    Ok(())
}
