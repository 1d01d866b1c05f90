"""Opens the page in headless Chromium, and uses it."""

import html
import json
import os
import re
import shutil
import subprocess

import jax
import pytest

import shardfold
from benchmarks.harness import CORPUS
from support.hostile_names import HOSTILE_MODULE, MARKUP
from support.jax_programs import MESH, array, lower, spec

TIED_EMBEDDING = (CORPUS / "cases" / "tied_embedding.mlir").read_text()
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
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
const press = (key) => document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
document.documentElement.dataset.answer = JSON.stringify({ seen: (() => { ACTIONS })(), errors });
</script>"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")


def visit(folder, module, actions, *options, width=1366):
    """What `actions`, the body of a JavaScript function, returns on the module's page."""
    page = folder / "report.html"
    subprocess.run(["shardfold", "report", "-", "--html", page, *options], input=module.encode(), capture_output=True)
    probed = page.read_text("utf-8").replace("<body>", "<body>" + BEFORE, 1) + AFTER.replace("ACTIONS", actions)
    page.write_text(probed, "utf-8")
    command = [
        CHROMIUM,
        *FLAGS,
        f"--window-size={width},1000",
        f"--user-data-dir={folder / 'profile'}",
        "--dump-dom",
        page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    answer = json.loads(html.unescape(re.search(r'data-answer="([^"]*)"', dom)[1]))
    assert answer["errors"] == []
    return answer["seen"]


def test_sorting_plot_and_choice_of_tensor(tmp_path):
    seen = visit(
        tmp_path,
        TIED_EMBEDDING,
        """
        const table = document.querySelector("table");
        const sortedBy = (column) => {
          table.tHead.rows[0].cells[column].click();
          const cells = [...table.tBodies[0].rows].map((row) => row.cells[column]);
          return cells.map((cell) => cell.dataset.amount ?? cell.innerText);
        };
        const seen = { down: sortedBy(2), up: sortedBy(2), kinds: sortedBy(4), peak: text("#memory-readout") };
        point("#memory", 0, 0.5);
        table.tBodies[0].rows[0].click();
        return { ...seen, start: text("#memory-readout"), finding: text("summary"), header: text("header"),
          chosen: text("option:checked"), clicked: table.tBodies[0].rows[0].cells[7].innerText,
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


def test_the_timeline_marks_exposed_collectives(tmp_path):
    seen = visit(
        tmp_path,
        TIED_EMBEDDING,
        """
        const width = (kind) => all(`#timeline .${kind}`).reduce((sum, bar) => sum + bar.width.baseVal.value, 0);
        const resting = text("#timeline-readout");
        point("#timeline", 0.5, 0.1);
        const share = width("exposed") / (width("exposed") + width("kernel"));
        return { resting, above: text("#timeline-readout"), share };
        """,
    )
    report = shardfold.report(TIED_EMBEDDING)
    assert seen["share"] == pytest.approx(report.exposed_seconds / report.step_seconds, rel=1e-3)
    assert "of it exposed: reduce-scatter over data" in seen["resting"]
    assert "exposed" not in seen["above"]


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


def test_devices_in_a_shard_map_hold_values_of_their_own(tmp_path):
    function = jax.shard_map(lambda a: jax.lax.psum(a, "x"), mesh=MESH, in_specs=spec("xy"), out_specs=spec("y"))
    actions = """
        document.querySelector("tbody tr").click();
        const caption = text("#placement-readout");
        point("#devices", 0.99, 0.99);
        return [text("#shards + figcaption"), caption, text("#placement-readout")];
    """
    shards, caption, last = visit(tmp_path, lower(function, array((64, 8), "xy")).as_text(), actions)
    assert shards.startswith("Shards: 8\n")
    assert "each device along x*y has a value of its own" in caption
    assert last.startswith("Shard 7 is [:, :] of local value 7")


def test_keyboard_and_scrolling(tmp_path):
    actions = """
        const table = all("table").at(-1), rows = table.tBodies[0].rows, scroller = table.parentElement;
        scroller.style.maxHeight = "80px";
        table.querySelector("[tabindex]").focus();
        ["ArrowDown", "ArrowDown", "ArrowUp", "Enter"].forEach(press);
        const seen = { chosen: text("option:checked"), second: rows[1].cells[6].innerText };
        press("End");
        seen.scrolled = [scroller.scrollTop > 0];
        table.tHead.rows[0].cells[1].click();
        seen.scrolled.push(scroller.scrollTop > 0);
        seen.stops = [...table.querySelectorAll("[tabindex]")].map((row) => row.sectionRowIndex);
        memory.focus();
        return { ...seen, readouts: ["Tab", "Home", "End"].map((key) => (press(key), text("#memory-readout"))) };
    """
    seen = visit(tmp_path, TIED_EMBEDDING, actions)
    assert seen["chosen"].startswith(seen["second"] + " ")
    assert (seen["scrolled"], seen["stops"]) == ([True, False], [0])
    assert len(set(seen["readouts"])) == 3


@pytest.mark.parametrize(("width", "may_scroll"), [(1366, False), (500, True)])
def test_all_is_in_view_and_legible(tmp_path, width, may_scroll):
    path = "/a/rather/long/path/to/the/checkout/of/some/model/layers/attention.py"
    module = f"""
    sdy.mesh @mesh = <["fully_sharded_data"=4, "tensor_parallel"=2]>
    !t = tensor<512x512x512xf32>
    #given = #sdy.sharding<@mesh, [{{"fully_sharded_data", "tensor_parallel"}}, {{}}, {{}}]>
    func.func @main(%a: !t {{sdy.sharding = #given}}) -> !t {{
      %0 = sdy.sharding_constraint %a <@mesh, [{{}}, {{"tensor_parallel"}}, {{"fully_sharded_data"}}]> : !t
        loc("{path}":1234:5)
      return %0 : !t
    }}"""
    actions = """
        const overflows = (element) => element.scrollWidth > element.clientWidth;
        const boxes = all("#memory text").map((label) => label.getBoundingClientRect());
        const cross = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
        return { cut: all("html, #memory-readout").some(overflows), scrolls: all(".scroller").some(overflows),
          least: Math.min(...boxes.map((box) => box.height)),
          crossed: boxes.some((a) => boxes.some((b) => cross(a, b))),
          source: text("tbody td:last-child"), notices: all(".notice").map((notice) => notice.innerText),
          lines: all("#memory .budget").length };
    """
    seen = visit(tmp_path, module, actions, "--memory", "1kB", "--max-step-time", "1s", width=width)
    assert (seen["cut"], seen["crossed"], seen["scrolls"]) == (False, False, may_scroll)
    assert seen["least"] >= 12
    assert seen["source"] == f"{path}:1234"
    met, exceeded = seen["notices"]
    assert re.fullmatch(r"Budget met: the modelled step time .* within --max-step-time 1 s\.", met)
    assert re.fullmatch(r"Over budget: the estimated peak memory .* over --memory 1 kB\.", exceeded)
    assert seen["lines"] == 1


def test_gains_and_losses_differ_in_colour(tmp_path):
    actions = """
        const colour = (element) => getComputedStyle(element).color;
        const cells = [...document.querySelector("tbody").querySelectorAll("td:first-child")];
        const coloursOf = (sign) => [...new Set(cells.filter((cell) => cell.innerText[0] === sign).map(colour))];
        return [coloursOf("+"), coloursOf("-"), colour(all("dd")[1]), text(".remedy code")];
    """
    against = CORPUS / "cases" / "tied_embedding.better.mlir"
    (loss,), (gain,), step_time, constraint = visit(tmp_path, TIED_EMBEDDING, actions, "--against", against)
    assert gain != loss == step_time
    assert constraint == "x = jax.lax.with_sharding_constraint(x, P('data', None, None))"


def test_names_stay_text(tmp_path):
    actions = 'return [all("img").length, text("summary b"), text("select"), text("#devices + figcaption")];'
    images, *texts = visit(tmp_path, HOSTILE_MODULE, actions)
    assert images == 0
    assert all(MARKUP in text for text in texts)


def test_empty_module(tmp_path):
    assert "Nothing stands out" in visit(tmp_path, "module {}", 'return text("#findings");')
