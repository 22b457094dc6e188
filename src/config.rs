//! Settings: the defaults, under the config file, under the flags.

mod error;
mod file;
mod keys;
mod save;
mod values;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

pub use error::ConfigError;
pub use file::load;
pub use keys::{Group, KEYS, LEVEL_KEYS, Setting};
pub use save::save_thresholds;

use crate::format::tools::ImportOptions;
use crate::model::{Bytes, Identity, Level, Thresholds};

/// Every setting. `keys.rs` says what each means.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a switch that the user sets on its own")]
pub struct Settings {
    pub pid: Option<u32>,
    pub interval: Duration,
    /// One of [`crate::collect::backends`].
    pub backend: &'static str,
    /// Empty means all.
    pub devices: Vec<i32>,
    pub identity: Identity,

    /// Paths to follow instead of devices; with `ssh`, on the remote hosts.
    pub follow: Vec<PathBuf>,
    pub import: ImportOptions,
    pub demo: bool,
    /// As typed: hosts, ranges and `@file`s, separated by commas.
    pub ssh: Option<String>,
    pub ssh_command: String,
    pub remote_binary: String,
    pub prometheus: Option<String>,
    pub selector: Option<String>,
    pub tenant: Option<String>,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub backfill: Duration,

    pub thresholds: Thresholds,
    pub on_alert: Option<String>,
    pub webhook: Option<String>,
    pub on_cleanup: Option<String>,

    /// May hold `{host}`, `{rank}`, `{job_id}`, `{job}` and `{step}`.
    pub sink: Option<PathBuf>,
    pub sink_max: Bytes,
    pub metrics: Option<SocketAddr>,
    pub history: Bytes,
    pub event_capacity: usize,

    pub no_probe: bool,
    pub no_census: bool,
    pub trace_allocations: bool,
    pub profile_on_stop: bool,
    /// `None` is on under Slurm alone.
    pub stderr_warning: Option<bool>,
    pub oom_dir: Option<PathBuf>,
    pub oom_events: usize,
    pub oom_keep: usize,
    pub oom_max: Bytes,
    pub runs_max: Bytes,

    pub tolerance: Level,

    pub ascii: bool,
    pub no_mouse: bool,
    pub no_bell: bool,

    /// The dashboard is the task of a Slurm step, which ends with it. No flag sets this.
    pub quitting_ends_job: bool,
    /// Where the threshold editor saves. It need not exist.
    pub config_file: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            pid: None,
            interval: Duration::from_millis(500),
            backend: crate::collect::AUTO,
            devices: Vec::new(),
            identity: Identity::from_launcher(|name| std::env::var(name).ok()),
            follow: Vec::new(),
            import: ImportOptions::default(),
            demo: false,
            ssh: None,
            ssh_command: "ssh".to_owned(),
            remote_binary: "stormlog-tui".to_owned(),
            prometheus: None,
            selector: None,
            tenant: None,
            token_file: None,
            ca_file: None,
            backfill: Duration::from_hours(1),
            thresholds: Thresholds::default(),
            on_alert: None,
            webhook: None,
            on_cleanup: None,
            sink: None,
            sink_max: Bytes::gib(2),
            metrics: None,
            history: Bytes::mib(128),
            event_capacity: 10_000,
            no_probe: false,
            no_census: false,
            trace_allocations: false,
            profile_on_stop: false,
            stderr_warning: None,
            oom_dir: None,
            oom_events: 10_000,
            oom_keep: 5,
            oom_max: Bytes::mib(256),
            runs_max: Bytes::gib(4),
            tolerance: Level::Percent(5.0),
            ascii: false,
            no_mouse: false,
            no_bell: false,
            quitting_ends_job: false,
            config_file: None,
        }
    }
}

/// Where `config.toml` is looked for.
pub fn default_file() -> Option<PathBuf> {
    Some(folder("XDG_CONFIG_HOME", |project| project.config_dir())?.join("config.toml"))
}

/// Where runs are kept.
pub fn state_folder() -> Option<PathBuf> {
    folder("XDG_STATE_HOME", |project| project.state_dir().unwrap_or_else(|| project.data_local_dir()))
}

/// `directories` honours the XDG variables on Linux alone.
fn folder(variable: &str, pick: fn(&directories::ProjectDirs) -> &std::path::Path) -> Option<PathBuf> {
    const NAME: &str = "stormlog-tui";
    match std::env::var_os(variable).map(PathBuf::from).filter(|base| base.is_absolute()) {
        Some(base) => Some(base.join(NAME)),
        None => Some(pick(&directories::ProjectDirs::from("", "", NAME)?).to_owned()),
    }
}
