"""What holds of every run, whatever Shardy would do."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import shardfold
from shardfold.dialect.axes import is_prefix
from shardfold.dialect.bindings import ir, make_context
from shardfold.dialect.diagnostics import ignore_warning
from shardfold.passes.graph.lifetime import reading
from shardfold.passes.graph.nodes import Op
from shardfold.passes.pipeline.sdy_passes import PropagationPipeline, UserPriorityPropagate
from support.engines import needs_reference, run_ours
from support.random_programs import random_program
from support.recorded_shardings import RECORD, by_shardy, record_of

PIPELINE = PropagationPipeline()
PROGRAMS = [random_program(seed, exotic=seed % 2 == 1) for seed in range(60)]


def boundary_of(text):
    with make_context():
        module = ir.Module.parse(text)
        with reading(module.operation) as graph:
            (main,) = graph.entry_functions()
            return [(value.sharding, value.type.shape) for value in (*main.body.arguments, *main.results)]


def test_every_output_verifies_and_can_be_fed_back():
    for text in PROGRAMS:
        once = run_ours(text, PIPELINE)
        for (before, _), (after, _) in zip(boundary_of(once), boundary_of(run_ours(once, PIPELINE)), strict=True):
            assert before in (None, after)


def test_annotations_are_kept():
    checked = 0
    for text in PROGRAMS:
        for (given, _), (final, _) in zip(boundary_of(text), boundary_of(run_ours(text, UserPriorityPropagate()))):
            for dim, axes in zip(given.dims, final.layout) if given else ():
                assert axes == dim.axes if dim.closed else is_prefix(dim.axes, axes)
                checked += 1
    assert checked > 200


def test_every_jaxlib_gives_the_same_shardings():
    ours = record_of(lambda text: run_ours(text, PIPELINE))
    assert [line for line in RECORD.read_text().splitlines() if line not in ours] == []


@needs_reference
def test_the_recorded_shardings_are_shardys():
    assert record_of(by_shardy) == RECORD.read_text().splitlines()


def test_the_hash_seed_changes_nothing():
    command = ["shardfold-opt", "--split-input-file", "--sdy-propagation-pipeline"]
    text = "\n// -----\n".join(PROGRAMS).encode()
    outputs = {
        subprocess.run(
            command, input=text, capture_output=True, check=True, env=os.environ | {"PYTHONHASHSEED": seed}
        ).stdout
        for seed in "123"
    }
    assert len(outputs) == 1


def test_threads_do_not_disturb_each_other():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as pool:
            together = list(pool.map(lambda text: run_ours(text, PIPELINE), PROGRAMS))
    finally:
        sys.setswitchinterval(interval)
    assert together == [run_ours(text, PIPELINE) for text in PROGRAMS]
    assert gc.isenabled()


@pytest.mark.parametrize("was_enabled", [False, True])
def test_the_collector_is_left_as_it_was(was_enabled):
    (gc.enable if was_enabled else gc.disable)()
    try:
        run_ours(PROGRAMS[0], PIPELINE)
        assert gc.isenabled() == was_enabled
    finally:
        gc.enable()


def test_the_graph_is_freed_without_the_collector():
    def count_ops():
        return sum(type(each) is Op for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = count_ops()
        for text in PROGRAMS:
            run_ours(text, PIPELINE)
        assert count_ops() == before
    finally:
        gc.enable()


def test_a_graph_may_be_collected_after_its_module():
    """Its handles dangle by then. Were freeing them to touch the IR, this would crash."""
    graphs = []
    for text in PROGRAMS:
        module = ir.Module.parse(text, make_context())
        with reading(module.operation) as graph:
            graphs.append(graph)
    del module, graph
    graphs.clear()
    assert gc.collect() > 0


def test_a_late_failure_leaves_the_module_as_it_was():
    """The import steps have split constants and copied callees by the time the dynamic shape is met."""
    flaw = "func.func @flawed(%a: tensor<?xf32>) { %0 = stablehlo.abs %a : tensor<?xf32>\n return }"
    for text in PROGRAMS[:20]:
        module = ir.Module.parse(f"{text}\n{flaw}", make_context())
        before = str(module)
        with pytest.raises(shardfold.ShardfoldError, match="non-static shapes"):
            PIPELINE.run(module.operation, ignore_warning)
        assert str(module) == before
        assert gc.isenabled()


def test_a_failure_in_a_nested_module_leaves_the_outer_one_as_it_was():
    flaw = "module { func.func @f(%a: tensor<?xf32>) { %0 = stablehlo.abs %a : tensor<?xf32>\n return } }"
    module = ir.Module.parse(f"{PROGRAMS[0]}\n{flaw}", make_context())
    before = str(module)
    with pytest.raises(shardfold.ShardfoldError, match="non-static shapes"):
        PIPELINE.run(module.operation, ignore_warning)
    assert str(module) == before
