"""One layout for the parameters of several programs."""

import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shardfold
from benchmarks.xla_judge import measure
from shardfold.jax import Program
from support import small_model
from support.jax_programs import array


def shaped(*shape):
    return jax.ShapeDtypeStruct(shape, "f4")


def two_towers(params, queries, documents):
    def tower(weights, x):
        return jnp.tanh(x @ weights["up"]) @ weights["down"]

    return tower(params["query"], queries), tower(params["document"], documents)


TOWERS = {name: {"up": shaped(4096, 16384), "down": shaped(16384, 4096)} for name in ("query", "document")}
FEW, MANY = (8, 4096), (12288, 4096)


def lowered(*inputs, params=TOWERS, names=True):
    arrays = [shaped(*each) for each in inputs]
    return jax.jit(two_towers).lower(params, *arrays).as_text(debug_info=names)


def test_the_joint_layout_beats_each_programs_own():
    """Each would split the tower that it hardly uses, to read less of it, and so slow the other's main work."""
    programs = {"index": lowered(FEW, MANY), "serve": lowered(MANY, FEW)}
    joint = shardfold.plan_together(programs, {"serve": 2}, mesh="x=8", hardware="h100")
    comparison = joint.comparison
    assert joint["index"].argument_shardings[:4] == joint["serve"].argument_shardings[:4]
    assert comparison.shared_count == 4
    least = min(map(comparison.weighted, comparison.with_layout_of.values()))
    assert comparison.weighted(comparison.seconds) < 0.95 * least


@pytest.mark.parametrize("frequent", ["rows", "columns"])
def test_the_program_that_runs_most_decides(frequent):
    def lower(fun, x):
        return jax.jit(fun, out_shardings=x.sharding).trace(shaped(4096, 4096), x).lower(lowering_platforms=("cpu",))

    programs = {
        "rows": lower(lambda w, a: a + jnp.sin(w), array((4096, 4096), "xy")),
        "columns": lower(lambda w, b: b * jnp.cos(w), array((4096, 4096), ",xy")),
    }
    joint = shardfold.plan_together(programs, {frequent: 10}, hardware="ring", memory="40MB")
    assert {name: result.after.sent_bytes == 0 for name, result in joint.items()} == {
        n: n == frequent for n in programs
    }


def test_init_train_and_eval_hand_over_their_parameters_in_jax(tmp_path):
    def init(key):
        return jax.tree.map(lambda each: 0.05 * jax.random.normal(key, each.shape), params)

    (params, batch), key = small_model.shapes(), jax.random.key(0)
    programs = {
        "init": Program(init, key, returns=params),
        "train": Program(small_model.step, params, batch, weight=1000, donate_argnums=0),
        "eval": Program(small_model.loss, params, shaped(1024, 256), weight=10),
    }
    jitted = {}
    for name, plan in shardfold.jax.plan_together(programs, hardware="ring").items():
        plan.save(tmp_path / name)
        jitted[name] = shardfold.jax.jit(programs[name].fun, plan=shardfold.jax.load_plan(tmp_path / name))
    data, test_data = small_model.arrays()[1], np.ones((1024, 256), "f4")
    # An argument that lay otherwise than a plan says would be refused.
    trained, _ = jitted["train"](jitted["init"](key), data)
    assert not trained["layers"][0]["up"].is_fully_replicated
    expected = small_model.loss(small_model.step(init(key), data)[0], test_data)
    np.testing.assert_allclose(jitted["eval"](trained, test_data), expected, rtol=1e-3)


def test_names_match_by_their_ends_and_results_count():
    def init():
        return jax.tree.map(lambda each: jnp.ones(each.shape), TOWERS), 0

    def serve(queries, state):
        return two_towers(state["params"], queries, queries)

    programs = {
        "init": jax.jit(init).lower(),
        "index": lowered(FEW, MANY),
        "serve": jax.jit(serve).lower(shaped(64, 4096), {"params": TOWERS}),
    }
    joint = shardfold.plan_together(programs, devices=4, hardware="ring")
    layouts = [
        joint["init"].result_shardings[:4],
        joint["index"].argument_shardings[:4],
        joint["serve"].argument_shardings[1:],
    ]
    assert joint.comparison.shared_count == 4 and layouts[0] == layouts[1] == layouts[2]


def test_annotations_hold_in_all_programs_or_are_an_error():
    def annotated(layout):
        params = jax.tree.map(lambda each: array(each.shape, layout), TOWERS)
        return jax.jit(two_towers).trace(params, shaped(*FEW), shaped(*MANY)).lower(lowering_platforms=("cpu",))

    joint = shardfold.plan_together({"a": annotated("y"), "b": lowered(MANY, FEW)}, mesh="x=4,y=2", hardware="ring")
    assert {str(each) for each in joint["b"].argument_shardings[:4]} == {'[{"y"}, {}]'}
    with pytest.raises(shardfold.ShardfoldError, match=r"annotates params\['document'\]\['down'\] as .*do not agree"):
        shardfold.plan_together({"a": annotated("y"), "b": annotated("x")}, hardware="ring")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"a": 0}}, "must be a positive number"),
        ({"weights": {"c": 1}}, "the programs are a, b"),
        ({"shared": 5}, r"argument 4 cannot be shared: it is f32\[8,4096\] and f32\[12288,4096\]"),
        ({"memory": "1MB"}, "no plan fits"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(shardfold.ShardfoldError, match=message):
        shardfold.plan_together({"a": lowered(FEW, MANY), "b": lowered(MANY, FEW)}, mesh="x=8", **options)


def test_the_command_writes_a_module_and_a_plan_for_each(tmp_path):
    for name, inputs in {"index": (FEW, MANY), "serve": (MANY, FEW)}.items():
        (tmp_path / f"{name}.mlir").write_text(lowered(*inputs, names=False))
    command = "shardfold plan-together index.mlir serve.mlir --weights 1,3 --devices 8 -o out"
    summary = subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True, text=True).stderr
    assert "The programs share 4 tensors" in summary
    plans = [shardfold.load_plan(tmp_path / "out" / f"{name}.plan.json") for name in ("index", "serve")]
    assert plans[0].record.arguments[:4] == plans[1].record.arguments[:4]
    shardfold.follow(module := shardfold.load(tmp_path / "serve.mlir"), plans[1])
    assert measure(shardfold.export(module)) == measure(tmp_path / "out" / "serve.planned.mlir")
