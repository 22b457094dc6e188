"""`--ssh` through a real sshd on loopback, with keys and config made for the test."""

import getpass
import json
import os
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from termlab import Terminal

SERVER = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host
AuthorizedKeysFile {folder}/user.pub
PidFile none
StrictModes no
UsePAM no
PermitRootLogin yes
SetEnv XDG_CONFIG_HOME={folder}/config XDG_STATE_HOME={folder}/state
"""
# Every name leads to the test's own server, where `stranger` has only a password to offer.
CLIENT = """
Host jumped
  ProxyJump one
Host behind-stranger
  ProxyJump stranger
Host stranger
  PubkeyAuthentication no
Host mute
  ProxyCommand sleep 600
Host unknown
  HostKeyAlias never-seen
Host *
  HostName 127.0.0.1
  Port {port}
  User {user}
  IdentityFile {folder}/user
  IdentitiesOnly yes
  IdentityAgent none
  HostKeyAlias test
  UserKnownHostsFile {folder}/known
  GlobalKnownHostsFile /dev/null
  RequestTTY force
"""


@pytest.fixture
def ssh(binary, tmp_path, wait_for):
    """The flags that send `--ssh` to the test's server."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        values = {"port": spare.getsockname()[1], "folder": tmp_path, "user": getpass.getuser()}
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    Path("known").write_text("test " + Path("host.pub").read_text())
    Path("server").write_text(SERVER.format(**values))
    Path("client").write_text(CLIENT.format(**values))
    # The hosts run it under this name, by which the tests find their processes.
    Path("remote").symlink_to(binary)
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    with running("/usr/sbin/sshd", "-D", "-e", "-f", tmp_path / "server", log="sshd.log"):
        wait_for("sshd", lambda: "Server listening" in Path("sshd.log").read_text())
        command = f"ssh -F {tmp_path}/client"
        yield ["--ssh-command", command, "--remote-binary", f"{tmp_path}/remote", "--backend=cpu"]


@contextmanager
def running(*command, log="told"):
    with open(log, "w") as stderr, subprocess.Popen(command, stderr=stderr) as process:
        try:
            yield process
        finally:
            process.terminate()


def processes(beginning):
    """The pids of this test's processes whose command line begins so."""
    listed = subprocess.check_output(["ps", "-eww", "-o", "pid=,args="], text=True).splitlines()
    rows = (row.split(None, 1) for row in listed)
    return [int(pid) for pid, args in rows if args.startswith(beginning) and os.getcwd() in args]


def recorded(kind):
    lines = "".join(path.read_text() for path in Path("sink").glob("*.jsonl")).split("\n")[:-1]
    return [record for record in map(json.loads, lines) if record["event_type"] == kind]


def test_a_killed_connection_recovers_and_nothing_is_left(binary, ssh, wait_for):
    with running(binary, "record", "--ssh", "one,jumped", "--sink", "sink", *ssh):
        wait_for("both hosts", lambda: len({each["host"] for each in recorded("sample")}) == 2)
        first = processes(os.getcwd())
        assert len(first) == 2
        for client in processes("ssh -F"):
            os.kill(client, signal.SIGKILL)
        wait_for(
            "both back", lambda: len({e["host"] for e in recorded("collector_recovered")}) == 2
        )
        wait_for("the first relays to end", lambda: not set(first) & set(processes(os.getcwd())))
    assert not processes("ssh ")
    wait_for("the relays to end", lambda: not processes(os.getcwd()))
    assert len({each["session_id"] for each in recorded("sample")}) == 2


def test_a_killed_dashboard_leaves_nothing_behind_on_a_quiet_host(binary, ssh, wait_for):
    follow = ["--follow", f"{os.getcwd()}/not-yet"]
    with running(binary, "record", "--ssh", "one", *follow, *ssh) as dashboard:
        wait_for("the host's answer", lambda: "not-yet" in Path("told").read_text())
        assert processes("ssh ") and processes(os.getcwd())
        dashboard.kill()
    wait_for("ssh and the relay to end", lambda: not processes("ssh ") + processes(os.getcwd()))


def test_a_host_that_stops_answering_is_replaced(binary, ssh, wait_for):
    with running(binary, "record", "--ssh", "one", "--sink", "sink", *ssh):
        wait_for("figures", lambda: recorded("sample"))
        (client,) = processes("ssh -F")
        os.kill(client, signal.SIGSTOP)
        wait_for("a new connection", lambda: recorded("collector_recovered"))
        assert "one: no answer for 15 s" in Path("told").read_text()
        assert client not in processes("ssh -F")


def test_no_prompt_reaches_the_terminal_and_each_failure_has_its_reason(binary, ssh):
    hosts = "one,stranger,behind-stranger,unknown"
    command = [binary, "record", "--ssh", hosts, *ssh, "--remote-binary", "./missing"]
    with Terminal(command, (400, 40)) as terminal:
        for reason in (
            "one: ./missing was not found there; install it",
            ": stranger: .*Permission denied",
            "behind-stranger: .*Permission denied",
            "unknown: .*Host key verification failed",
        ):
            assert terminal.wait_for(reason, 60), terminal.text()
        assert b"assword:" not in terminal.raw and b"yes/no" not in terminal.raw
        terminal.send("\x03")
        assert terminal.wait_exit(30) == 1


def test_status_and_the_dashboard_show_each_host(binary, ssh):
    command = [binary, "status", "--json", "--ssh", "mute,one,two", *ssh]
    status = json.loads(subprocess.check_output(command))
    assert sorted(device["host"] for device in status["devices"]) == ["one", "two"]
    assert "mute: no answer for 8 s; still trying" in status["warnings"]
    with Terminal([binary, "--ssh", "first,second,stranger", *ssh], (160, 48)) as terminal:
        for shown in (r"first.*\d %", r"second.*\d %", "Permission denied"):
            assert terminal.wait_for(shown, 60), terminal.text()
        terminal.send("q")
        assert terminal.wait_exit(30) == 0
    assert not processes("ssh ")
