"""A plan's shardings as code that needs no shardfold."""

import ast
import re
import subprocess
import sys
import types
from pathlib import Path

import jax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardfold
from benchmarks.xla_judge import measure
from shardfold.passes.planning.code.patterns import NAME_PART, patterns_for
from support import small_model
from support.hostile_names import HOSTILE_MODULE

ROOT = Path(__file__).parents[2]
WITHOUT_SHARDFOLD = """
import sys
sys.modules["shardfold"] = None  # importing it now fails
sys.path.append(sys.argv[1])
import jax, numpy as np, rules
from support.small_model import arrays, step

mesh, (params, batch) = rules.make_mesh(), arrays()
inputs = rules.in_shardings(mesh, params=params, batch=batch)
outputs = rules.out_shardings(mesh, jax.eval_shape(step, params, batch))
sharded = jax.jit(step, in_shardings=inputs, out_shardings=outputs)
jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), sharded(params, batch), step(params, batch))
print(sharded.lower(params, batch).as_text())
"""


def executed(code):
    exec(code, names := {})
    return types.SimpleNamespace(**names)


def test_the_rules_run_without_shardfold_and_bring_what_was_said(tmp_path):
    plan = shardfold.jax.plan(small_model.step, *small_model.shapes(), hardware="ring", donate_argnums=0)
    (tmp_path / "rules.py").write_text(code := plan.code())
    command = [sys.executable, "-c", WITHOUT_SHARDFOLD, tmp_path]
    lowered = subprocess.run(command, cwd=ROOT / "test", check=True, stdout=subprocess.PIPE, text=True).stdout
    assert measure(lowered).step_seconds == pytest.approx(plan.record.boundary_only.step_seconds, rel=0.1)
    rules, (params, batch) = executed(code), small_model.shapes()
    assert len(rules.ARGUMENT_RULES) <= 6
    written = rules.in_shardings(plan.mesh, params=params, batch=batch)
    pairs = zip(*map(jax.tree.leaves, (written, plan.in_shardings, (params, batch))))
    assert all(one.is_equivalent_to(other, array.ndim) for one, other, array in pairs)
    with pytest.raises(KeyError, match="no rule matches other/w"):
        rules.in_shardings(plan.mesh, other={"w": batch})


def test_the_share_is_small_where_the_gain_is_inside():
    result = shardfold.optimize(shardfold.load(ROOT / "benchmarks/corpus/cases/top_p.mlir"), "ring", advice=False)
    assert result.speedup > 1.5 and result.record.boundary_share < 0.5


def test_one_rule_serves_all_layers_but_the_odd_one():
    named = [(f"p['layers_{n}'].{name}", name if n else "odd") for n in range(12) for name in ("up", "down")]
    assert patterns_for(named, "/") == [
        ("layers_0/up", "odd"),
        ("layers_0/down", "odd"),
        (r"layers_\d+/up", "up"),
        (r"layers_\d+/down", "down"),
    ]


@given(
    st.dictionaries(
        st.lists(st.text("a1(\\\n", min_size=1, max_size=2), min_size=1, max_size=3).map(".".join), st.integers(0, 2)
    )
)
def test_each_name_gets_its_value_from_the_first_rule_that_matches(named):
    rules = patterns_for(named.items(), ".")
    for name, value in named.items():
        path = ".".join(re.findall(NAME_PART, name))
        assert next(each for pattern, each in rules if re.search(rf"(^|\.){pattern}\Z", path)) == value


@pytest.mark.filterwarnings("ignore::shardfold.ShardfoldWarning")
@pytest.mark.parametrize("framework", ["jax", "torch-xla", "dtensor"])
def test_names_stay_text(framework, tmp_path):
    attack = '"""\nraise SystemExit #\\'
    (hardware := tmp_path / "chip.toml").write_text('base = "ring"\nname = "x\\nraise SystemExit"')
    result = shardfold.plan(shardfold.load(HOSTILE_MODULE), hardware)
    tree = ast.parse(result.code(framework, names=[attack]))
    assert "SystemExit" not in [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
    mesh = next(node.value for node in tree.body if isinstance(node, ast.Assign))
    assert ast.literal_eval(mesh) == {result.mesh.axes[0].name: 4}


@pytest.mark.filterwarnings("ignore::shardfold.ShardfoldWarning")
def test_mark_sharding_gets_a_full_spec_for_each_parameter(monkeypatch, tmp_path):
    """PyTorch/XLA is a stand-in here, which notes its calls."""
    source, plan, names = ROOT / "examples" / "mlp.mlir", tmp_path / "plan.json", tmp_path / "names.txt"
    result = shardfold.optimize(shardfold.load(source))
    result.save(plan)
    names.write_text("x\nup.weight\ndown.weight\n")
    command = ["shardfold", "code", plan, "--for", "torch-xla", "--names", names]
    code = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    calls = []
    spmd = types.SimpleNamespace(Mesh=lambda *given: given, mark_sharding=lambda *given: calls.append(given[1:]))
    for name in ("torch_xla", "torch_xla.distributed", "torch_xla.distributed.spmd"):
        monkeypatch.setitem(sys.modules, name, spmd)
    spmd.distributed = spmd.spmd = spmd
    rules, matrix = executed(code), types.SimpleNamespace(ndim=2)
    model = types.SimpleNamespace(named_parameters=lambda: [("up.weight", matrix), ("down.weight", matrix)])
    rules.shard_model(model, mesh := rules.make_mesh())
    assert mesh == (list(range(8)), (4, 2), ("data", "model"))
    assert calls == [(mesh, (None, "model")), (mesh, ("model", None))]
