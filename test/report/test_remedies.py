"""The constraint that a finding offers. Its gain is judged by what XLA's partitioner emits once it is pasted."""

import json

import jax
import jax.numpy as jnp
import pytest

import shardfold
from benchmarks.harness import CORPUS
from benchmarks.xla_judge import measure
from support.engines import needs_reference
from support.jax_programs import MESH, array, lower, spec


def lookup(paste):
    def loss(table, weight, ids):
        x = paste(jnp.take(table, ids, axis=0))
        return jnp.tanh(jnp.tanh(x @ weight) @ weight.T).sum()

    arguments = array((4096, 256), ",x"), array((256, 512), ",x"), array((8192,), "x", jnp.int32)
    return lower(jax.grad(loss, (0, 1)), *arguments)


def sorted_rows(paste):
    return lower(lambda a: paste(jnp.sort(a, axis=1)).max(), array((64, 4096), ",x"))


def pasted(line):
    def paste(x):
        names = {"jax": jax, "P": jax.P, "x": x}
        with jax.sharding.use_abstract_mesh(MESH):
            exec(line, names)
        return names["x"]

    return paste


@needs_reference
@pytest.mark.parametrize(("program", "kind"), [(lookup, "lost-axis"), (sorted_rows, "gathered-dimension")])
def test_the_pasted_line_settles_the_finding(program, kind):
    before = program(lambda x: x)
    report = shardfold.report(before, hardware="ring")
    finding = json.loads(report.to_json())["findings"][0]
    line = finding["remedy"]["constraint"]
    assert finding["kind"] == kind
    assert line in str(report)
    after = program(pasted(line))
    saved = report.step_seconds - shardfold.report(after, hardware="ring").step_seconds
    assert saved >= 0.9 * finding["remedy"]["saved_seconds"] > 0
    assert measure(shardfold.load(after)).sent_bytes < 0.6 * measure(shardfold.load(before)).sent_bytes


def test_none_is_offered_where_no_other_dimension_divides():
    (finding,) = shardfold.report(lower(lambda a: jnp.sort(a, axis=1), array((3, 4096), ",x"))).findings
    assert (finding.kind, finding.remedy) == ("gathered-dimension", None)


def test_none_is_offered_that_gains_little():
    first = shardfold.report(CORPUS / "cases" / "segment_mask.mlir").findings[0]
    assert (first.kind, first.remedy) == ("lost-axis", None)  # it takes one on an argument


def test_none_is_offered_in_a_shard_map():
    function = jax.shard_map(
        lambda a: jnp.sort(a, axis=1), mesh=MESH, in_specs=spec("y"), out_specs=spec("y"), axis_names={"y"}
    )
    findings = shardfold.report(lower(function, array((64, 4096), "y,x"))).findings
    assert [(each.kind, each.remedy) for each in findings] == [("gathered-dimension", None)]
