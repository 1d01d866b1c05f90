"""`partition` through its interfaces, and the islands of `optimize`."""

import re
import subprocess
from importlib.metadata import version
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import NamedSharding

import shardfold
from benchmarks.xla_judge import measure
from support.jax_programs import array, constrain, lower, mesh_of, spec

REPORTED = Path(__file__).parents[2] / "benchmarks" / "corpus" / "reported"
follows_xla = pytest.mark.skipif(version("jaxlib") != "0.12.2", reason="the model follows the XLA of jaxlib 0.12.2")


def partitioned(lowered, **options):
    shardfold.partition(module := shardfold.load(lowered), **options)
    return module


def branching_loop(x, w):
    def trip(carry, row):
        total, scale = carry
        scale = lax.cond(row.sum() > 0, lambda s: constrain(s * 2, "y"), jnp.flip, scale)
        return (total + 0.5 * (row.T @ jnp.tanh(row @ w)).T, scale), row.max()

    return lax.scan(trip, (jnp.ones((8, 16)), w[:, 0]), x)


LOOP = (array((4, 256, 16), ",xy"), array((16, 8), "y"))


def test_check_runs_a_local_program():
    lowered = lower(branching_loop, *LOOP, out="")
    text = str(partitioned(lowered))
    assert "sdy" not in text
    assert shardfold.check(shardfold.load(text), shardfold.load(lowered))


def test_a_loop_sums_its_accumulator_and_gathers_its_weight_once():
    report = shardfold.report(partitioned(lower(branching_loop, *LOOP, out=""), emit="xla"), hardware="ring")
    by_size = {(each.kind, each.tensor.type): each.times for each in report.collectives}
    assert by_size["all-reduce", "f32[8,16]"] == 1
    assert by_size["all-gather", "f32[16,8]"] == 1


@follows_xla
def test_the_trace_has_the_bytes_of_the_compiled_program():
    def shifting(x):
        return jnp.cumsum(jnp.roll(constrain(x[:-3], ",xy"), 5, 1), 1).T @ jnp.pad(x, ((1, 0), (0, 0)))[:61]

    module = partitioned(lower(shifting, array((64, 32), "x,y"), out="y"), emit="xla")
    assert shardfold.report(module, hardware="ring").sent_bytes == measure(module).sent_bytes > 0


def kernel(x):
    return jax.ffi.ffi_call("kernel", jax.ShapeDtypeStruct(x.shape, x.dtype))(x)


def test_a_kernel_runs_on_pieces_only_with_a_rule():
    lowered = lower(kernel, array((64, 32), "x"), out="x")
    with pytest.warns(shardfold.ShardfoldWarning, match="@kernel runs unsplit on every device: it has no rule"):
        assert re.search(r"@kernel.*\(tensor<64x32xf32>\)", str(partitioned(lowered)))
    assert re.search(r"@kernel.*\(tensor<16x32xf32>\)", str(partitioned(lowered, rules={"kernel": "ij -> ij"})))


def test_a_kernel_is_never_given_padding():
    lowered = lower(lambda x: constrain(kernel(constrain(x, "x")), "x"), array((9, 3)), out="")
    with pytest.warns(shardfold.ShardfoldWarning, match="@kernel runs unsplit"):
        assert re.search(r"@kernel.*\(tensor<9x3xf32>\)", str(partitioned(lowered, rules={"kernel": "ij -> ij"})))


def test_an_unknown_form_is_refused():
    with pytest.raises(shardfold.ShardfoldError, match="no form 'sdy'; give local or xla"):
        partitioned(lower(jnp.sin, array((8,), "x")), emit="sdy")


def test_the_command_keeps_the_signature_for_xla():
    text = str(shardfold.load(lower(jnp.sin, array((8,), "x"))))
    run = subprocess.run(["shardfold", "partition", "-", "--emit", "xla"], input=text, text=True, capture_output=True)
    assert re.search(r"@main\(%arg0: tensor<8xf32>.*\n.*sdy.manual_computation.*tensor<2xf32>", run.stdout), run.stderr


@follows_xla
@pytest.mark.parametrize("case", sorted(path.name.split(".")[0] for path in REPORTED.glob("*.better.mlir")))
def test_optimize_is_level_with_a_twin_written_with_shard_map(case):
    hardware = next(REPORTED.glob(f"{case}.toml"), "ring")
    module, twin = (shardfold.load(REPORTED / f"{case}{ending}.mlir") for ending in ("", ".better"))
    shardfold.optimize(module, hardware, advice=False)
    if hardware == "ring":
        ours, theirs = measure(shardfold.export(module)), measure(twin)
    else:  # that judge knows no slow links
        ours, theirs = (shardfold.report(each, hardware=hardware) for each in (module, twin))
    assert ours.step_seconds <= 1.02 * theirs.step_seconds


def test_propagate_makes_no_islands():
    shardfold.propagate(module := shardfold.load(REPORTED / "vocab_top_k.mlir"))
    assert "manual_computation" not in str(module)


@follows_xla
def test_an_island_takes_its_operands_at_the_end_of_their_routes():
    mesh = mesh_of(x=2, y=2, z=2)

    def write_rows(table, rows, updates):
        written = table.at[rows].add(updates, mode="clip").reshape(-1, 1024)
        return lax.with_sharding_constraint(written, NamedSharding(mesh, spec("x,yz")))

    table, updates = array((16, 256, 1024), "xyz", mesh=mesh), array((8, 256, 1024), "x", mesh=mesh)
    module = shardfold.load(lower(write_rows, table, array((8,), "xyz", jnp.int32, mesh), updates, out="x,yz"))
    result = shardfold.optimize(module, "ring", advice=False)
    assert "manual_computation" in str(module)
    assert measure(shardfold.export(module)).step_seconds == pytest.approx(result.after.step_seconds, rel=0.01)
