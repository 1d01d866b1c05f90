"""What XLA does with each way of writing a sharding, which is why the `xla` form exists."""

import re
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import jax.numpy as jnp
import pytest

import shardfold
from benchmarks.xla_judge import measure
from shardfold.api.xla import compile_module
from support.jax_programs import array, constrain, lower

ROWS, COLUMNS = '<@mesh, [{"x"}, {}]>', '<@mesh, [{}, {"x"}]>'
TYPE = "tensor<8x8xf32>"
ON_OP = f"{{sdy.sharding = #sdy.sharding_per_value<[{COLUMNS}]>}}"
LOOP = f"""%n = stablehlo.constant dense<true> : tensor<i1>
  %r:2 = stablehlo.while(%c = %0, %go = %n) : {TYPE}, tensor<i1>
    attributes {{sdy.sharding = #sdy.sharding_per_value<[{COLUMNS}, <@mesh, []>]>}}
  cond {{ stablehlo.return %go : tensor<i1> }} do {{
    %t = stablehlo.tanh %c : {TYPE}
    %stop = stablehlo.not %go : tensor<i1>
    stablehlo.return %t, %stop : {TYPE}, tensor<i1>
  }}
  %1 = stablehlo.abs %r#0"""

newest_only = pytest.mark.skipif(version("jaxlib") != "0.12.2", reason="seen with jaxlib 0.12.2")


def program(middle, result=ROWS):
    return f"""module attributes {{mhlo.num_partitions = 4 : i32}} {{
sdy.mesh @mesh = <["x"=4]>
func.func @main(%a: {TYPE} {{sdy.sharding = #sdy.sharding{ROWS}}})
    -> ({TYPE} {{sdy.sharding = #sdy.sharding{result}}}) {{
  %0 = stablehlo.sine %a : {TYPE}
  {middle} : {TYPE}
  %2 = stablehlo.cosine %1 : {TYPE}
  return %2 : {TYPE}
}}}}"""


def all_to_alls(source):
    return len(re.findall(r" all-to-all\(", compile_module(shardfold.load(source), 4).hlo))


def exported(text, form="xla"):
    return shardfold.export(shardfold.load(text), form)


def compiled_in_a_process(text, devices=4):
    """It prints "loaded" before it compiles, so that a failure to get that far cannot pass for XLA's."""
    code = f"""import shardfold, shardfold.api.xla
module = shardfold.load(open(0).read())
print("loaded", flush=True)
shardfold.api.xla.compile_module(module, {devices})"""
    child = subprocess.run([sys.executable, "-c", code], input=text, text=True, capture_output=True)
    assert child.stdout == "loaded\n", child.stderr
    return child


def test_boundaries_and_constraints_are_honoured():
    assert all_to_alls(program("%1 = stablehlo.abs %0")) == 0
    assert all_to_alls(program("%1 = stablehlo.abs %0", result=COLUMNS)) == 1
    assert all_to_alls(program(f"%1 = sdy.sharding_constraint %0 {COLUMNS}")) == 2


@newest_only
def test_a_sharding_on_an_op_is_ignored():
    assert all_to_alls(program(f"%1 = stablehlo.abs %0 {ON_OP}")) == 0


@newest_only
def test_a_reshard_does_not_compile():
    with pytest.raises(shardfold.ShardfoldError, match=r"XLA cannot compile the module: (?s:.*)sdy\.reshard"):
        compile_module(shardfold.load(program(f"%1 = sdy.reshard %0 {COLUMNS}")), 4)


@newest_only
def test_a_sharding_on_a_loop_crashes_the_process():
    module = shardfold.load(Path(__file__).parents[2] / "benchmarks/corpus/cases/microbatch_scan.mlir")
    shardfold.propagate(module)
    assert "sdy.reshard" not in str(module)
    assert compiled_in_a_process(str(module), 8).returncode == -signal.SIGSEGV
    compile_module(shardfold.export(module), 8)


@pytest.mark.parametrize("form", ["xla", "gspmd"])
@pytest.mark.parametrize(
    "middle", [f"%1 = stablehlo.abs %0 {ON_OP}", f"%1 = sdy.reshard %0 {COLUMNS}", LOOP], ids=["op", "reshard", "loop"]
)
def test_each_is_honoured_once_exported(middle, form):
    assert all_to_alls(exported(program(middle), form)) == 2


def test_a_gspmd_sharding_on_an_op_is_honoured():
    text = str(exported(program("%1 = stablehlo.abs %0"), "gspmd"))
    assert all_to_alls(text.replace("abs %0", 'abs %0 {mhlo.sharding = "{devices=[1,4]<=[4]}"}')) == 2


def test_xla_propagates_through_chlo():
    text = program(f"%e = chlo.erf %0 : {TYPE} -> {TYPE}\n%1 = stablehlo.abs %e")
    assert "all-gather" not in compile_module(shardfold.load(text), 4).hlo


def test_each_link_of_a_chain_of_reshards_is_followed():
    chain = f"%m = sdy.reshard %0 {COLUMNS} : {TYPE}\n%1 = sdy.reshard %m {ROWS}"
    assert all_to_alls(exported(program(chain))) == 2


def test_one_intermediate_sharding_changes_the_collectives_through_the_command():
    def run(*arguments, text):
        command = ["shardfold", "propagate", "-", *arguments]
        return subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout

    annotated = run("--emit", "sdy", text=program("%1 = stablehlo.abs %0"))
    edited, count = re.subn(r"(stablehlo\.abs .*)" + re.escape(ROWS), lambda match: match[1] + COLUMNS, annotated)
    assert count == 1
    assert [all_to_alls(run(text=text)) for text in (annotated, edited)] == [0, 2]


def test_gspmd_splits_a_scatter_into_zeros_as_shardy_does():
    def scatter(rows, order):
        return jnp.zeros_like(rows).at[order].add(constrain(rows, ",xy"))

    lowered = lower(scatter, array((64, 64), "xy"), array((64,), dtype="int32"), out="xy")
    module = shardfold.load(lowered)
    shardfold.propagate(module)
    assert measure(shardfold.export(module, "gspmd")).sent_bytes == measure(shardfold.load(lowered)).sent_bytes
