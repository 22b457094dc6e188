"""`report --html` in a real browser."""

import html
import json
import re
import subprocess
from pathlib import Path

import pytest
from PIL import Image

CORPUS = Path(__file__).resolve().parents[1] / "corpus"

# Appended to a copy of the page: points at the first chart, and writes down what came of it.
LOOK = """<script>
const plot = document.querySelector(".plot"), box = plot.getBoundingClientRect();
const overflow = document.documentElement.scrollWidth - document.documentElement.clientWidth;
plot.dispatchEvent(new PointerEvent("pointermove", { clientX: box.left + box.width / 2 }));
document.body.dataset.seen = JSON.stringify({
  overflow,
  title: document.title,
  text: document.querySelector("main").innerText,
  readout: document.querySelector(".cursor").innerText,
  lines: [...document.querySelectorAll(".line")].map((line) => line.getBBox().width),
  outside: [...document.querySelectorAll("[src], [href]")]
    .map((node) => node.getAttribute("src") ?? node.getAttribute("href"))
    .filter((target) => !/^(#|data:)/.test(target)),
});
</script>"""


def chromium(page, *flags):
    """With every name unresolvable, so that the page and the browser are offline."""
    command = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--enable-logging=stderr"]
    command += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command += [f"--user-data-dir={Path('profile').resolve()}", *flags, page.resolve().as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=180)
    assert ":CONSOLE" not in done.stderr
    return done.stdout


def page_of(binary, path):
    subprocess.run([binary, "report", path, "--html", "page.html"], check=True, capture_output=True)
    return Path("page.html")


def look_at(page, width):
    copy = Path("looked-at.html")
    copy.write_text(page.read_text() + LOOK)
    dom = chromium(copy, f"--window-size={width},900", "--dump-dom")
    return json.loads(html.unescape(re.search(r'data-seen="([^"]*)"', dom)[1]))


@pytest.mark.parametrize("width", [500, 1300])
def test_the_page_draws_each_rank_and_reads_out_values(binary, width):
    seen = look_at(page_of(binary, CORPUS / "runs/leak-ddp"), width)
    assert (seen["outside"], seen["overflow"]) == ([], 0)
    assert len(seen["lines"]) == 6 and min(seen["lines"]) > 750
    assert len(re.findall(r"rank \d \d+\.\d MiB", seen["readout"])) == 3
    assert "leaking" in seen["text"] and "log_metrics" in seen["text"]


def test_markup_in_a_recording_is_shown_and_not_run(binary):
    markup = "</script><img src=x onerror=\"document.title='run'\">"
    lines = (CORPUS / "jsonl/cuda-phases.jsonl").read_text()
    for name in ("gpu-node-01", "forward", '"cuda'):
        lines = lines.replace(name, name + json.dumps(markup)[1:-1])
    Path("run.jsonl").write_text(lines)
    seen = look_at(page_of(binary, "run.jsonl"), 1300)
    assert seen["title"].startswith("run.jsonl") and seen["outside"] == []
    assert markup in seen["text"]


def test_the_page_follows_the_colour_scheme(binary):
    page, brightness = page_of(binary, CORPUS / "oom/cuda"), []
    for dark_or_light in (0, 1):
        scheme = f"--blink-settings=preferredColorScheme={dark_or_light}"
        chromium(page, scheme, f"--screenshot={Path('shot.png').resolve()}")
        brightness.append(Image.open("shot.png").convert("L").getpixel((2, 2)))
    assert brightness[0] < 40 < 220 < brightness[1]
