import jax
import pytest
from jax.sharding import PartitionSpec as P

import shardfold
from shardfold.dialect.axes import Axis
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Sharding

MESH = Mesh.of_sizes("mesh", [("x", 4), ("y", 2)])
X, Y = MESH.axes


def starts(named, shape):
    indices = named.devices_indices_map(shape)
    return [tuple(part.start or 0 for part in indices[device]) for device in jax.devices()]


def test_whole_axes_keep_the_given_mesh():
    mesh = jax.make_mesh((4, 2), ("x", "y"))
    named = shardfold.jax.named_sharding(Sharding.of_layout(MESH, [(Y, X), ()]), mesh)
    assert named == jax.NamedSharding(mesh, P(("y", "x"), None))


def test_sub_axes_split_the_mesh():
    named = shardfold.jax.named_sharding(Sharding.of_layout(MESH, [(Axis("x", 2, 2, 4),), (Axis("x", 1, 2, 4), Y)]))
    assert named.spec == P("x.1", ("x.0", "y"))
    assert starts(named, (2, 4)) == [(0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (0, 3), (1, 2), (1, 3)]


def test_device_order():
    mesh = Mesh.of_sizes("mesh", [("x", 8)], reversed(range(8)))
    named = shardfold.jax.named_sharding(Sharding.of_layout(mesh, [mesh.axes]))
    assert starts(named, (8,)) == [(index,) for index in reversed(range(8))]


def test_meshes_that_do_not_fit():
    sharding = Sharding.of_layout(MESH, [(X,)])
    with pytest.raises(shardfold.ShardfoldError, match="needs 8 devices, and there are 2"):
        shardfold.jax.named_sharding(sharding, jax.devices()[:2])
    with pytest.raises(shardfold.ShardfoldError, match="is for a mesh of x=4 x y=2"):
        shardfold.jax.named_sharding(sharding, jax.make_mesh((8,), ("x",)))
