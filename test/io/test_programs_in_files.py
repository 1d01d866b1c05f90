"""Vendors' dialects, modules with several programs, and symbolic shapes, through the API and the commands."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import shardfold
from shardfold.tools.cli.run import run

INPUTS = Path(__file__).parents[1] / "Inputs"
SEVERAL = """
sdy.mesh @mesh = <["x"=2]>
func.func @main(%a: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = stablehlo.dot %a, %a : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}
func.func @twice(%a: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> tensor<4x4xf32> {
  %0 = call @main(%a) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %1 = call @main(%0) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return %1 : tensor<4x4xf32>
}
func.func @other() { return }
"""


@pytest.mark.parametrize("verb", ["propagate", "optimize", "plan"])
@pytest.mark.parametrize(("name", "kept"), [("vendor_attribute", "#acme.kind<weight>"), ("vendor_op", '"acme.matmul"')])
def test_a_vendors_dialect_goes_through_each_rewrite(tmp_path, verb, name, kept):
    output = tmp_path / "out.mlir"
    assert not run([verb, str(INPUTS / f"{name}.mlir"), "-o", str(output), "--rules", str(INPUTS / "vendor_op.rules")])
    assert kept in output.read_text()


def test_a_vendors_op_is_explained_by_its_rule():
    explanation = shardfold.explain(INPUTS / "vendor_op.mlir", "%1", rules=INPUTS / "vendor_op.rules")
    assert explanation.accounts[0].sharding == '[{"x"}, {}]'


def test_check_runs_a_vendors_attribute_but_not_its_op():
    assert shardfold.check(shardfold.load(INPUTS / "vendor_attribute.mlir"))
    with pytest.raises(shardfold.ShardfoldError, match=r":3:8: error: XLA cannot run 'acme\.matmul'"):
        shardfold.check(shardfold.load(INPUTS / "vendor_op.mlir"))


def test_a_vendors_own_syntax_gets_a_way_out():
    with pytest.raises(shardfold.ShardfoldError, match=r"'acme\.halt' is unknown; print it in the generic form"):
        shardfold.load("func.func @main() { acme.halt\n return }")


def test_the_entry_becomes_main_and_keeps_what_it_calls():
    module = shardfold.load(SEVERAL, entry="@twice")
    assert re.findall(r"func\.func (\w+) @(\w+)", str(module)) == [("private", "main_0"), ("public", "main")]
    assert shardfold.report(module).flops == shardfold.report(SEVERAL).flops  # twice the work, on two devices
    assert shardfold.explain(module, "@twice:%1").accounts[0].sharding == '[{"x"}, {}]'
    assert str(shardfold.load(module, entry="twice")) == str(module)


@pytest.mark.parametrize("entry", ["a", "a::main", "@a::@main"])
def test_an_entry_may_be_in_a_nested_module(entry, capsys):
    assert not run(["report", str(INPUTS / "gspmd_two_modules.mlir"), "--entry", entry])
    assert "on 2 devices" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "entry", "message"),
    [
        (SEVERAL, "thrice", "@thrice is not defined; the module has @main, @twice, @other"),
        (SEVERAL.replace("@main", "@once"), None, "which of @once, @other, @twice is the program; choose with --entry"),
        (INPUTS / "gspmd_two_modules.mlir", None, r"nested modules \(@a, @b\); choose with --entry"),
        (INPUTS / "gspmd_two_modules.mlir", "main", "means several functions; the module has @a::main, @b::main"),
    ],
)
def test_an_unclear_entry_lists_the_functions(text, entry, message):
    with pytest.raises(shardfold.ShardfoldError, match=message):
        shardfold.report(shardfold.load(text, entry=entry))


@pytest.fixture(scope="module")
def exported():
    rows, inner = jax.export.symbolic_shape("2*batch, inner")
    shapes = {"x": jax.ShapeDtypeStruct((rows, inner), "f4"), "w": jax.ShapeDtypeStruct((inner, 4), "f4")}
    return jax.export.export(jax.jit(lambda tree: jnp.tanh(tree["x"] @ tree["w"]).reshape(-1) + 1))(shapes)


@pytest.mark.parametrize(
    "shapes", [{"batch": 3, "inner": 5}, {"batch": 3, "?": 5}, {"arg0": (5, 4), "arg1": [6, 5]}], ids=str
)
def test_symbolic_sizes_are_bound(exported, shapes):
    module = shardfold.load(exported, shapes=shapes)
    assert "?" not in str(module)
    assert shardfold.report(module).flops == 2 * 6 * 5 * 4


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, r"test_programs_in_files\.py:\d+:\d+: error: %arg0 .* give --shape batch=SIZE,inner=SIZE"),
        ({"inner": 5}, "still symbolic; give batch too"),
        ({"bach": 3}, "'bach' is no symbol or argument of the program; give sizes to batch, inner"),
        ({"?": 0}, "at least 1"),
        ({"?": 2, "arg0": (2, 5)}, r"cannot have the shape \[2, 5\]"),
        ({"arg0": (5, 4), "arg1": (6, 7)}, "the shapes do not fit the program"),
    ],
)
def test_sizes_that_are_missing_or_wrong_are_refused(exported, shapes, message):
    with pytest.raises(shardfold.ShardfoldError, match=message):
        shardfold.propagate(shardfold.load(exported, shapes=shapes))


def test_the_commands_bind_shapes(tmp_path, capsys):
    path = tmp_path / "MODEL.MLIR"
    path.write_text("""sdy.mesh @mesh = <["x"=2]>
    func.func @f(%a: tensor<?x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> tensor<?x4xf32> {
      %0 = stablehlo.negate %a : tensor<?x4xf32> loc("model.py":9:1)
      return %0 : tensor<?x4xf32>
    }""")
    assert not run(["explain", str(path), "3", "--shape", "arg0=6x4", "--entry", "f"])
    assert 'f32[6,4], stablehlo.negate at model.py:9\n  sharding: [{"x"}, {}]' in capsys.readouterr().out


def test_an_empty_file_is_remarked_on(tmp_path, capsys):
    (path := tmp_path / "model.mlir").touch()
    assert not run(["propagate", str(path), "-o", str(tmp_path / "out.mlir")])
    assert "model.mlir' is empty" in capsys.readouterr().err
