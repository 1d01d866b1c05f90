"""Hardware and device order from JAX's devices, for which stand-ins with the same attributes serve."""

import itertools
import math
from dataclasses import dataclass

import jax
import pytest
from jax.experimental import mesh_utils

from shardfold import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.jax.devices import hardware_of
from shardfold.passes.cost.hardware.device_order import device_grid


@dataclass(frozen=True)
class Device:
    id: int
    device_kind: str
    platform: str
    slice_index: int
    coords: tuple = ()
    core_on_chip: int = 0
    process_index: int = 0


def tpus(kind, topology, slices=1, cores=1):
    places = itertools.product(range(slices), itertools.product(*map(range, topology)), range(cores))
    return [Device(id, kind, "tpu", *place) for id, place in enumerate(places)]


@pytest.mark.parametrize(
    ("devices", "expected"),
    [
        (tpus("TPU v5", (2, 4, 8)), ("tpu-v5p", (2, 4, 8), 1)),
        (tpus("TPU v6 lite", (4, 4, 1), slices=3), ("tpu-v6e", (4, 4), 3)),
        (tpus("TPU7x", (2, 2, 1), cores=2), ("tpu7x", (2, 2, 1), 1)),
        (tpus("TPU v4", (4, 4, 4))[:6], ("tpu-v4", (), 1)),
        ([Device(id, "NVIDIA A100-SXM4-40GB", "gpu", id // 16) for id in range(32)], ("a100-40gb", (), 2)),
        ([Device(id, "NVIDIA GB200", "gpu", id // 4) for id in range(8)], ("gb200", (), 2)),
    ],
)
def test_hardware_is_read_from_devices(devices, expected):
    hardware = hardware_of(devices)
    assert (hardware.name, hardware.topology, hardware.slices) == expected
    hardware.check(Mesh.of_sizes(None, [("x", len(devices))]))


@pytest.mark.parametrize("kind", ["NVIDIA L40S", "NVIDIA H100 PCIe", "NVIDIA GH200 480GB", "TPU v4 lite", "TPU9"])
def test_an_unknown_device_must_be_described(kind):
    devices = [Device(0, kind, "gpu", 0)]
    with pytest.raises(ShardfoldError, match=f"{kind}.*FILE.toml"):
        hardware_of(devices)
    assert hardware_of(devices, "l4").name == "l4"


@pytest.mark.parametrize(
    ("kind", "topology", "cores"),
    [("TPU v5", (4, 4, 4), 1), ("TPU v4", (2, 4, 8), 1), ("TPU v6 lite", (4, 8, 1), 1), ("TPU7x", (4, 4, 8), 2)],
)
def test_a_topology_forms_the_meshes_that_jax_makes(kind, topology, cores):
    if cores > 1 and jax.__version_info__ < (0, 12):
        pytest.skip("older JAX does not give a chip's cores to the last axis first")
    devices = tpus(kind, topology, cores=cores)
    hardware = hardware_of(devices)
    for shape in itertools.product([2**power for power in range(9)], repeat=3):
        if math.prod(shape) == len(devices):
            try:
                is_made = mesh_utils.create_device_mesh(shape, devices) is not None
            except NotImplementedError:
                is_made = False
            assert hardware.can_form(Mesh.of_sizes(None, zip("xyz", shape))) == is_made, shape


def test_meshes_get_the_device_order_of_jax():
    devices = tpus("TPU v5", (4, 4, 8))
    assert (device_grid([32, 4], devices) == mesh_utils.create_device_mesh([32, 4], devices)).all()
    grid = device_grid([8, 4], tpus("TPU v6 lite", (4, 4, 1), slices=2)[::-1])
    assert [{device.slice_index for device in row} for row in grid] == [{0}] * 4 + [{1}] * 4
