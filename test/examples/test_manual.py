"""Runs the manual's examples, and holds its references to the code."""

import re
import shutil
import subprocess
import sys
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path

import click
import pytest

import shardfold
from shardfold.passes.pipeline.registry import PASSES
from shardfold.tools.cli.run import shardfold as cli
from shardfold.tools.opt.reference import reference_text

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks_of(page):
    """The language, the mark after it, and the text of each block that is no sketch."""
    blocks = re.findall(r"(?ms)^```(\w+) ?(\S*)\n(.*?)^```$", page.read_text("utf-8"))
    return [block for block in blocks if block[1] in ("", "output")]


def run(command, folder):
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def has_examples(page):
    return any(language in ("sh", "python") for language, _, _ in blocks_of(page))


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.name)
def test_examples(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    blocks, printed = blocks_of(page), ""
    for language, mark, text in blocks:
        if language == "sh":
            printed = run(["bash", "-ec", text], tmp_path)
        elif mark == "output" and version("jaxlib") == "0.12.2":  # older JAX numbers its values differently
            assert [part for part in text.split("...\n") if part not in printed] == [], printed
    run([sys.executable, "-c", "\n".join(text for language, _, text in blocks if language == "python")], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def missing_from(page, names):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return [name for name in names if not re.search(rf"`(--)?{re.escape(name)}\b", text)]


def test_the_pass_reference_is_current():
    page = (ROOT / "docs" / "passes.md").read_text("utf-8")
    assert page == reference_text(), "run: python -m shardfold.tools.opt.reference > docs/passes.md"
    options = [field.name.replace("_", "-") for declared in PASSES.values() for field in fields(declared)]
    assert missing_from("passes.md", [*PASSES, *options]) == []


@pytest.mark.parametrize("verb", ["propagate", "optimize", "plan", "report", "explain", "check"])
def test_every_option_of_a_verb_is_described(verb):
    parameters = cli.get_command(click.Context(cli), verb).params
    flags = [each.opts[-1].removeprefix("--") for each in parameters if isinstance(each, click.Option)]
    assert missing_from(f"{verb}.md" if (ROOT / "docs" / f"{verb}.md").exists() else "commands.md", flags) == []


def test_every_public_name_is_described():
    assert missing_from("api.md", shardfold.__all__) == []
