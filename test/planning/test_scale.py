"""Many axes, high ranks, and the choice of a mesh and a cluster."""

import itertools
import re
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shardfold
from shardfold.dialect.mesh import Mesh
from shardfold.passes.cost.hardware import find_hardware
from shardfold.passes.partitioning.collectives import Tensor
from shardfold.passes.planning import budget, exploring
from shardfold.passes.planning.parts import Parts, arrangements
from shardfold.passes.planning.route_estimates import RouteEstimates
from shardfold.passes.planning.routes import RouteTable


def unannotated(function, *shapes):
    return jax.jit(function).lower(*(jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes))


def mlp(batch=4096, width=4096):
    return unannotated(lambda x, u, d: jnp.tanh(x @ u) @ d, (batch, width), (width, 4 * width), (4 * width, width))


def planned(source, hardware="ring", memory=None, **options):
    return shardfold.plan(shardfold.load(source), hardware, memory, **options)


@pytest.fixture
def small_budget(monkeypatch):
    for module in (budget, exploring):
        monkeypatch.setattr(module, "BUDGET", 200_000)


def test_twelve_axes_all_get_work(small_budget):
    with pytest.warns(shardfold.ShardfoldWarning, match=r"coarser.* of the mesh's 12 parts at a time"):
        result = planned(mlp(batch=1 << 20), mesh=dict.fromkeys("abcdefghijkl", 2))
    assert result.after.flops == result.before.flops / 4096


def test_a_coarser_search_comes_close_to_the_whole_one(request):
    whole = planned(mlp(), memory="200MB", mesh="a=2,b=2,c=2,d=2")
    request.getfixturevalue("small_budget")
    with pytest.warns(shardfold.ShardfoldWarning, match="coarser"):
        coarse = planned(mlp(), memory="200MB", mesh="a=2,b=2,c=2,d=2")
    assert not whole.notices
    assert coarse.after.step_seconds <= 1.1 * whole.after.step_seconds


def test_rank_seven_on_four_axes_gives_the_same_results(small_budget):
    def step(x, w):
        return (x @ w).transpose(6, 0, 3, 1, 5, 2, 4) + x

    lowered = unannotated(step, (4,) * 7, (4, 4))
    with pytest.warns(shardfold.ShardfoldWarning, match="coarser"):
        result = planned(lowered, memory="80kB", mesh="a=2,b=2,c=2,d=2")
    assert shardfold.check(result.module, shardfold.load(lowered))


def test_estimates_of_routes_are_near_the_table():
    mesh, tensor = Mesh.of_sizes("mesh", [("a", 2), ("b", 4), ("c", 2)]), Tensor((64, 64, 64), 4, "f32")
    parts, hardware = Parts(mesh, mesh.axes), find_hardware("ring")
    layouts = list(map(parts.layout, arrangements(((),) * 3, range(3), range(3), all_orders=False)))
    exact, estimated = (
        routes.seconds(tensor, numbers := np.array([routes.number(tensor, each) for each in layouts]), numbers)
        for routes in (RouteTable(parts, hardware, frozenset()), RouteEstimates(parts, hardware))
    )
    is_free = exact < 1e-4 * exact.max()
    assert np.array_equal(is_free, estimated == 0)
    assert np.percentile(np.abs(np.log(estimated[~is_free] / exact[~is_free])), 90) < np.log(1.5)


def test_the_best_meshes_are_listed_and_can_be_formed():
    result = planned(mlp(), "tpu-v5p", devices=64)
    times = [each.figures.step_seconds for each in result.meshes]
    assert len(times) > 1
    assert all(one <= 1.02 * other for one, other in itertools.pairwise(times))
    assert all(find_hardware("tpu-v5p").can_form(each.mesh) and 0 < each.peak_flops_share < 1 for each in result.meshes)
    assert re.search(r"of peak FLOPs\n +64 x tpu-v5p +data=", str(result))


def test_a_mesh_gets_further_axes_where_only_that_fits():
    result = planned(unannotated(jnp.tanh, (2, 2, 2, 2)), memory=8, devices=16)
    assert [axis.size for axis in result.mesh.axes] == [2, 2, 2, 2]


def test_of_several_clusters_the_smallest_that_fits_is_taken(tmp_path):
    result = planned(mlp(), ["a100", "h100"], "400MB", devices=[1, 4, 8])
    assert [(each.hardware, each.fits) for each in result.clusters[:3]] == [("a100", False), *[("a100", True)] * 2]
    assert (result.hardware, result.mesh.device_count) == ("h100", 4)
    result.save(tmp_path / "plan.json")
    assert "h100" in str(shardfold.load_plan(tmp_path / "plan.json"))


def test_when_nothing_fits_it_says_how_many_devices_would():
    with pytest.raises(shardfold.ShardfoldError, match=r"it fits on (\d+) devices") as error:
        planned(mlp(), memory="100MB", devices=2)
    enough = int(re.search(r"fits on (\d+)", str(error.value))[1])
    assert planned(mlp(), memory="100MB", devices=enough).after.peak_memory_bytes <= 100e6
    with pytest.raises(shardfold.ShardfoldError, match=rf"(?s)any of these.*does not fit.*fits on {enough} devices"):
        planned(mlp(), memory="100MB", devices=[2, enough // 2])


@pytest.mark.parametrize(("devices", "status", "said"), [("2,4", 0, "4 x h100"), ("2,,4", 2, "whole number")])
def test_the_command_takes_lists(devices, status, said):
    command = ["shardfold", "plan", "-", "--hardware", "a100,h100", "--devices", devices]
    run = subprocess.run(command, input=mlp().as_text(), capture_output=True, text=True)
    assert run.returncode == status
    assert said in run.stderr
