"""The dashboard inside a real tmux."""

import subprocess

from termlab import Terminal


def test_a_threshold_typed_slowly_inside_tmux_fires_and_reaches_the_outer_terminal(
    binary, tmp_path, wait_for
):
    (tmp_path / "tmux.conf").write_text("set -g allow-passthrough on\n")
    tmux = ["tmux", "-S", "tmux.socket", "-f", "tmux.conf"]
    try:
        with Terminal([*tmux, "new-session", f"{binary} --backend cpu"], (100, 30)) as terminal:
            assert terminal.wait_for("allocated", 60), terminal.text()
            for key, shown in [("t", "Thresholds"), ("1", "warning +1"), ("M", "warning 1.0 MiB")]:
                terminal.send(key)
                assert terminal.wait_for(shown, 60), terminal.text()
            terminal.send("\r")
            notification = b"\x1b]9;stormlog-tui warning: cpu passed 1.0 MiB"
            wait_for("the notification", lambda: terminal.pump(0.1) or notification in terminal.raw)
            terminal.send("q")
            assert terminal.wait_exit(60) == 0
    finally:
        subprocess.run([*tmux, "kill-server"], check=False, capture_output=True)
