//! The `ssh` command line, and what its ending means.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::{Command, Stdio};

use rustix::io::Errno;

use super::error::{ConnectionError, SshError};
use crate::config::Settings;
use crate::system::detached;

/// They follow the user's own, which win, since ssh keeps the first value of each.
const OPTIONS: [&str; 5] = [
    "BatchMode=yes",
    // A terminal or a fixed command from the user's config would spoil the stream.
    "RequestTTY=no",
    "RemoteCommand=none",
    // Their forwarded ports are for their own logins.
    "ClearAllForwardings=yes",
    "ForwardX11=no",
];

pub struct Launcher {
    /// Whether the hosts follow paths rather than sample their devices.
    pub follows: bool,
    ssh: Vec<String>,
    binary: String,
    /// One line for the host's shell.
    remote: OsString,
}

impl Launcher {
    pub fn new(settings: &Settings) -> Result<Self, SshError> {
        let ssh = shlex::split(&settings.ssh_command).filter(|words| !words.is_empty());
        let ssh = ssh.ok_or(SshError::Command)?;
        let mut remote = path_word(settings.remote_binary.as_bytes())?;
        remote.extend(
            format!(" record --stdout --relay --interval {}", settings.interval.as_secs_f64()).bytes(),
        );
        if settings.backend != crate::collect::AUTO {
            remote.extend(format!(" --backend {}", settings.backend).bytes());
        }
        if !settings.devices.is_empty() {
            let devices: Vec<_> = settings.devices.iter().map(i32::to_string).collect();
            remote.extend(format!(" --device {}", devices.join(",")).bytes());
        }
        for path in &settings.follow {
            if path.as_os_str() == "-" {
                return Err(SshError::StandardInput);
            }
            remote.extend(b" --follow ");
            remote.extend(path_word(path.as_os_str().as_bytes())?);
        }
        let (follows, binary) = (!settings.follow.is_empty(), settings.remote_binary.clone());
        Ok(Self { follows, ssh, binary, remote: OsString::from_vec(remote) })
    }

    pub fn command(&self, host: &str) -> Command {
        let mut command = detached::command(&self.ssh[0]);
        command.args(&self.ssh[1..]).args(OPTIONS.into_iter().flat_map(|option| ["-o", option]));
        command.arg("--").arg(destination(host)).arg(&self.remote);
        // BatchMode does not reach the ssh that connects to a jump host.
        command.env("SSH_ASKPASS_REQUIRE", "force").env("SSH_ASKPASS", "false");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// The cause and the way out, from ssh's exit code and the end of its standard error.
    pub fn explain(&self, host: &str, code: Option<i32>, stderr: &str) -> String {
        let is_news = |line: &&str| !line.is_empty() && !line.starts_with("Warning: Permanently added");
        let lines: Vec<_> = stderr.lines().map(str::trim).filter(is_news).collect();
        let stderr_tail: String =
            lines[lines.len().saturating_sub(3)..].join(" ").chars().take(400).collect();
        let (stderr_tail, ssh, binary) = (stderr_tail.trim_end_matches('.'), &self.ssh[0], &self.binary);
        match code {
            _ if stderr_tail.starts_with("setsid:") => {
                self.cannot_start(&io::Error::other(stderr_tail.rsplit(": ").next().unwrap_or(stderr_tail)))
            }
            _ if code == Some(127) || stderr_tail.ends_with("Command not found") => format!(
                "{binary} was not found there; install it (copy the binary, or pip install its wheel), or point to it with --remote-binary PATH"
            ),
            Some(64) => ConnectionError::OtherVersion.to_string(),
            Some(255) if stderr_tail.contains("Host key verification failed") => {
                format!("{stderr_tail}; check its key once with `{ssh} {host}`")
            }
            Some(255) if stderr_tail.contains("Permission denied") => {
                format!("{stderr_tail}; nothing is asked here, so load a key with ssh-add")
            }
            _ if stderr_tail.is_empty() => "the connection was closed".to_owned(),
            _ => stderr_tail.to_owned(),
        }
    }

    pub fn cannot_start(&self, error: &io::Error) -> String {
        let way_out = match Errno::from_io_error(error) {
            Some(Errno::MFILE) => "raise `ulimit -n`, or watch fewer hosts",
            Some(Errno::AGAIN) => "raise `ulimit -u`, or watch fewer hosts",
            Some(Errno::NFILE | Errno::NOMEM) => "watch fewer hosts",
            _ => "install OpenSSH's client, or name it with --ssh-command",
        };
        format!("cannot start {}: {error}; {way_out}", self.ssh[0])
    }
}

/// ssh takes a port only in a URL.
fn destination(host: &str) -> String {
    match host.split_once(':') {
        Some((_, port)) if port.parse::<u16>().is_ok() => format!("ssh://{host}"),
        _ => host.to_owned(),
    }
}

/// A path as one word of the host's shell, and never an option. Only a leading `~/` is expanded.
fn path_word(path: &[u8]) -> Result<Vec<u8>, SshError> {
    let (start, rest): (&[u8], _) = match path {
        [b'~', b'/', rest @ ..] => (b"~/", rest),
        [b'-', ..] => (b"./", path),
        _ => (b"", path),
    };
    let quoted = shlex::bytes::try_quote(rest).map_err(|_| SshError::NulInPath)?;
    Ok([start, &quoted].concat())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_port_makes_a_url_and_an_ipv6_address_does_not() {
        assert_eq!(
            ["me@a:2222", "fe80::1", "ssh://a:22"].map(destination),
            ["ssh://me@a:2222", "fe80::1", "ssh://a:22"]
        );
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn a_shell_reads_any_path_back_as_it_was(path in "[a-z/][-a ;'\"`$(){}*?!#~\\\\\n\té=]{0,12}") {
            let line = [b"printf %s. ", &path_word(path.as_bytes()).unwrap()[..]].concat();
            let folder = tempfile::tempdir().unwrap();
            let output = Command::new("sh").arg("-c").arg(OsString::from_vec(line)).current_dir(&folder).output().unwrap();
            prop_assert_eq!(String::from_utf8_lossy(&output.stdout), path + ".");
        }
    }
}
