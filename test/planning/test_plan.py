"""Plans are judged by what XLA's partitioner emits."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardfold
from benchmarks import models
from benchmarks.xla_judge import measure
from shardfold.passes.planning.meshes import parse_mesh
from support.jax_programs import array, lower, mesh_of
from support.random_programs import random_program


def unannotated(function, *shapes):
    return jax.jit(function).lower(*(jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes))


def planned(source, memory=None, **options):
    return shardfold.plan(shardfold.load(source), "ring", memory, **options)


def verdict_on(result):
    return measure(shardfold.export(result.module))


def split_dimensions(sharding):
    return [dim for dim, axes in enumerate(sharding.layout) if axes]


def splits_by_name(result, pattern):
    """For each group of arguments with a name like that, the dimensions that are split."""
    return [split_dimensions(group.sharding) for group in result.parameters if re.match(pattern, group.names[0])]


def mlp(x, up, down):
    return jax.nn.relu(x @ up) @ down


def test_finds_megatrons_split_where_weights_outweigh_the_batch():
    step = jax.grad(lambda x, up, down: jnp.square(mlp(x, up, down)).sum(), argnums=(1, 2))
    result = planned(unannotated(step, (512, 8192), (8192, 65536), (65536, 8192)), mesh="model=8")
    assert list(map(split_dimensions, result.argument_shardings[1:])) == [[1], [0]]
    assert set(verdict_on(result).collectives) <= {"all-reduce", "reduce-scatter", "all-gather"}


def test_finds_gshards_dispatch():
    result = planned(models.transformer(experts=16, batch=64).lower(), mesh="x=16")
    assert splits_by_name(result, r"parameters.*'experts'\]\['(up|down)") == [[0], [0]]
    assert verdict_on(result).collectives["all-to-all"] >= 4


def test_finds_a_data_parallel_trunk_with_a_split_classifier():
    result = planned(models.resnet().lower(), mesh="x=16")
    assert splits_by_name(result, r"batch\['images") == [[0]]
    assert splits_by_name(result, r"parameters\['classifier") == [[1]]


@pytest.mark.parametrize(
    "shapes", [[(8192, 4096), (4096, 4096), (4096, 4096)], [(8, 4096), (4096, 65536), (65536, 64)]]
)
def test_equals_brute_force_over_every_tensors_layout(shapes):
    mesh = mesh_of(x=4)

    def step_seconds(layouts):
        def pinned(value, layout):
            return jax.lax.with_sharding_constraint(value, array(value.shape, layout, mesh=mesh).sharding)

        arguments = [array(shape, layout, mesh=mesh) for shape, layout in zip(shapes, layouts)]
        lowered = lower(lambda x, up, down: pinned(x @ up, layouts[3]) @ down, *arguments, out=layouts[4])
        return shardfold.report(lowered, hardware="ring").step_seconds

    least = min(map(step_seconds, itertools.product(["", "x", ",x"], repeat=5)))
    result = planned(unannotated(lambda x, up, down: x @ up @ down, *shapes), mesh="x=4")
    assert result.after.step_seconds == pytest.approx(least, rel=5e-3)  # near ties go to the plan that holds less


@pytest.mark.parametrize("is_tight", [False, True], ids=["loose", "tight"])
def test_keeps_up_with_the_standard_plans(is_tight):
    model, mesh = models.transformer(layers=1), {"data": 4, "model": 4}
    rivals = [model.lower(mesh, models.STANDARD_PLANS[name]) for name in ("FSDP", "Megatron", "FSDP + Megatron")]
    peaks = [shardfold.report(rival, hardware="ring").peak_memory_bytes for rival in rivals]
    limit = min(peaks) if is_tight else max(peaks)
    best = min(measure(shardfold.load(rival)).step_seconds for rival, peak in zip(rivals, peaks) if peak <= limit)
    result = planned(model.lower(), limit, mesh=mesh)
    assert result.after.peak_memory_bytes <= limit
    assert verdict_on(result).step_seconds <= 1.02 * best


def test_the_problem_is_the_same_size_at_any_depth():
    results = [planned(models.transformer(layers=layers).lower(), mesh="x=8") for layers in (8, 32, 128)]
    assert len({result.variable_count for result in results}) == 1
    assert [result.folded[0].repeats for result in results] == [8, 32, 128]


@pytest.mark.parametrize("options", [{"experts": 8}, {"has_encoder": True}, {"remat": True}], ids=str)
def test_other_kinds_of_model_fold(options):
    shallow, deep = (planned(models.transformer(layers=layers, **options).lower(), mesh="x=8") for layers in (6, 8))
    assert shallow.variable_count == deep.variable_count
    assert "Block 1: " in str(deep)


def test_state_comes_back_as_it_went_in():
    result = planned(models.transformer().lower(), mesh="data=4,model=2")
    state = result.result_shardings[:-1]  # all but the loss
    assert [each.layout for each in state] == [each.layout for each in result.argument_shardings[: len(state)]]
    assert any(map(split_dimensions, state))


def test_annotations_hold_unless_ignored():
    lowered = lower(mlp, array((65536, 1024), ",x"), array((1024, 1024)), array((1024, 1024)))
    assert split_dimensions(planned(lowered).argument_shardings[0]) == [1]
    assert split_dimensions(planned(lowered, ignore_annotations=True).argument_shardings[0]) == [0]


def test_chooses_the_shape_of_the_mesh():
    lowered = models.transformer(layers=1, batch=4, length=128).lower()
    result = planned(lowered, devices=32)
    assert result.mesh.device_count == 32
    assert result.after.step_seconds <= min(
        planned(lowered, mesh=mesh).after.step_seconds * 1.01 for mesh in ("x=32", "x=8,y=4")
    )


def test_when_nothing_fits_it_says_what_comes_closest():
    with pytest.raises(shardfold.ShardfoldError, match=r"(?s)lowest peak.*largest tensors.*f32\[32768,2048\]"):
        planned(models.transformer(layers=1, batch=8, length=8).lower(), "1kB", mesh="x=8")


@pytest.mark.parametrize("seed", range(30))
def test_random_programs_verify_and_can_be_fed_back(seed):
    module = shardfold.load(random_program(seed))
    shardfold.plan(module, "ring", ignore_annotations=seed % 2 == 0)
    planned(shardfold.export(module)).module.operation.verify()


@given(st.text('ab=,0128 -.\n"\\é', max_size=12))
def test_any_text_is_a_mesh_or_an_error(text):
    try:
        mesh = parse_mesh(text)
    except shardfold.ShardfoldError as error:
        assert re.search("mesh|axis", str(error))
    else:
        assert [axis.name for axis in mesh.axes] == [entry.split("=")[0].strip() for entry in text.split(",")]


def test_shardings_for_jax_give_the_results_of_one_device():
    def step(state, x):
        gradients = jax.grad(lambda weights: jnp.square(mlp(x, **weights)).mean())(state)
        return jax.tree.map(lambda weight, gradient: weight - gradient, state, gradients)

    random = np.random.default_rng(0)
    state = {"up": random.random((256, 1024), np.float32) / 99, "down": random.random((1024, 256), np.float32) / 99}
    x = random.random((64, 256), np.float32)
    plan = shardfold.jax.plan(step, state, x, donate_argnums=0)
    assert plan.out_shardings == plan.in_shardings[0]
    assert not plan.in_shardings[0]["up"].is_fully_replicated
    for jit in (jax.jit, shardfold.jax.jit):
        sharded = jit(step, in_shardings=plan.in_shardings, out_shardings=plan.out_shardings)
        updated = sharded(*jax.device_put((state, x), plan.in_shardings))
        jax.tree.map(lambda one, other: np.testing.assert_allclose(one, other, atol=1e-5), updated, step(state, x))
