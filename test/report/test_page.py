"""Opens the page in headless Chromium, and uses it."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from benchmarks.harness import CORPUS
from support.hostile_names import HOSTILE_MODULE, MARKUP

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,1000",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
BEFORE = "<script>const errors = []; addEventListener('error', (event) => errors.push(event.message));</script>"
AFTER = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const text = (selector) => document.querySelector(selector).textContent;
const point = (selector, across, down) => {
  const element = document.querySelector(selector), box = element.getBoundingClientRect();
  const at = { clientX: box.left + across * box.width, clientY: box.top + down * box.height };
  element.dispatchEvent(new PointerEvent("pointermove", at));
};
document.documentElement.dataset.answer = JSON.stringify({ seen: (() => { ACTIONS })(), errors });
</script>"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")


def visit(folder, module, actions):
    """What `actions`, the body of a JavaScript function, returns on the module's page."""
    page = folder / "report.html"
    subprocess.run(["shardfold", "report", "-", "--html", page], input=module.encode(), capture_output=True, check=True)
    probed = page.read_text("utf-8").replace("<body>", "<body>" + BEFORE, 1) + AFTER.replace("ACTIONS", actions)
    page.write_text(probed, "utf-8")
    command = [CHROMIUM, *FLAGS, f"--user-data-dir={folder / 'profile'}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    answer = json.loads(html.unescape(re.search(r'data-answer="([^"]*)"', dom)[1]))
    assert answer["errors"] == []
    return answer["seen"]


def test_sorting_plot_and_choice_of_tensor(tmp_path):
    seen = visit(
        tmp_path,
        (CORPUS / "cases" / "tied_embedding.mlir").read_text(),
        """
        const table = document.querySelector("table");
        const sortedBy = (column) => {
          table.tHead.rows[0].cells[column].click();
          const cells = [...table.tBodies[0].rows].map((row) => row.cells[column]);
          return cells.map((cell) => cell.dataset.amount ?? cell.innerText);
        };
        const seen = { down: sortedBy(1), up: sortedBy(1), kinds: sortedBy(3), peak: text("#memory-readout") };
        point("#memory", 0, 0.5);
        table.tBodies[0].rows[0].click();
        return { ...seen, start: text("#memory-readout"), finding: text("summary"), header: text("header"),
          chosen: text("option:checked"), clicked: table.tBodies[0].rows[0].cells[6].innerText,
          fetched: all("[src], [href]").length + performance.getEntriesByType("resource").length };
        """,
    )
    sent = list(map(float, seen["down"]))
    assert sent == sorted(sent, reverse=True) != sorted(sent) == list(map(float, seen["up"]))
    assert seen["kinds"] == sorted(seen["kinds"])
    assert "stablehlo.gather" in seen["finding"]
    assert "tpu-v5p" in seen["header"]
    assert " MB at " in seen["peak"]
    assert " kB at " in seen["start"]
    assert seen["clicked"] in seen["chosen"]
    assert seen["fetched"] == 0


def test_picture_of_a_large_mesh(tmp_path):
    module = """
    sdy.mesh @mesh = <["x"=16, "y"=64]>
    func.func @main(%a: tensor<640x32xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y":(1)8}, {"x"}]>}) { return }
    """
    actions = """
        const caption = text("#placement-readout");
        point("#devices", 21.5 / 64, 3.5 / 16);
        const { data } = devices.getContext("2d").getImageData(0, 0, devices.width, devices.height);
        return [caption, text("#placement-readout"), data.some(Boolean)];
    """
    assert visit(tmp_path, module, actions) == [
        "Shards of 640 B; 8 devices hold each.",
        "Shard 35 is [160:240, 6:8], on the device at x=3, y=21.",
        True,
    ]


def test_names_stay_text(tmp_path):
    actions = 'return [all("img").length, text("summary b"), text("select"), text("#devices + figcaption")];'
    images, *texts = visit(tmp_path, HOSTILE_MODULE, actions)
    assert images == 0
    assert all(MARKUP in text for text in texts)


def test_empty_module(tmp_path):
    assert "Nothing stands out" in visit(tmp_path, "module {}", 'return text("#findings");')
