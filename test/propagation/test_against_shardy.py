"""Our passes give the very text that Shardy's do, without running them."""

import lzma

import pytest

from benchmarks.harness import CORPUS
from benchmarks.shapes import SHAPES
from shardfold.dialect.bindings import passmanager
from shardfold.passes.pipeline import sdy_passes
from support.engines import needs_reference, run_native, run_ours
from support.random_programs import random_program

PIPELINE = sdy_passes.PropagationPipeline()
EDGES = "sdy-add-data-flow-edges"


@needs_reference
@pytest.mark.parametrize("exotic", [False, True])
@pytest.mark.parametrize(
    ("before", "ours", "options"),
    [
        ([], PIPELINE, ""),
        ([], sdy_passes.PropagationPipeline(dedup_functions_fully=True), "dedup-functions-fully=true"),
        ([], sdy_passes.BasicPropagate(), ""),
        ([EDGES], sdy_passes.AggressivePropagate(conservative_propagation=True), "conservative-propagation=true"),
        ([EDGES], sdy_passes.OpPriorityPropagate(), ""),
        ([EDGES], sdy_passes.UserPriorityPropagate(), ""),
    ],
)
def test_random_programs(before, ours, options, exotic):
    compared = 0
    for seed in range(40):
        text = random_program(seed, exotic=exotic)
        if expected := run_native(text, *before, f"{ours.name}{{{options}}}"):
            assert run_ours(text, *before, ours) == expected, f"seed {seed}"
            compared += 1
    assert compared >= 30


@needs_reference
@pytest.mark.parametrize("path", sorted((CORPUS / "small").iterdir()), ids=lambda path: path.name.split(".")[0])
def test_real_models(path):
    text = lzma.decompress(path.read_bytes()).decode()
    assert run_ours(text, PIPELINE) == run_native(text, PIPELINE.name)


@needs_reference
@pytest.mark.parametrize("name", SHAPES)
def test_shapes_that_take_the_paths_for_long_lists(name):
    text = SHAPES[name][0](300)
    assert run_ours(text, PIPELINE) == run_native(text, PIPELINE.name)


@pytest.mark.parametrize("declared", sdy_passes.SDY_PASSES)
def test_no_native_pass_is_asked_for(declared, monkeypatch):
    def refuse(*arguments):
        pytest.fail(f"a pass manager was asked for {arguments[1:]}")

    # On the class itself, so that no way of importing it escapes. Native passes have no other entrance.
    for method in ("add", "parse", "run"):
        monkeypatch.setattr(passmanager.PassManager, method, refuse)
    for seed in range(10):
        text = random_program(seed)
        assert run_ours(text, declared()) != run_ours(text)
    with pytest.raises(pytest.fail.Exception):
        run_ours(text, "sdy-close-shardings")
