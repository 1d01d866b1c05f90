import random

import numpy as np
import pytest

import shardfold
from shardfold.api.xla import compile_module
from shardfold.dialect.axes import merged
from shardfold.dialect.mesh import Mesh
from shardfold.passes.cost.hardware import find_hardware
from shardfold.passes.partitioning.collectives import Tensor
from shardfold.passes.partitioning.router import find_route, least_sent_bytes

MESH = Mesh.of_sizes("mesh", [("x", 4), ("y", 3), ("z", 2)])


def dealt(chance, count):
    x, *others = MESH.axes
    parts = [*chance.choice([[x], [x.major(2), x.minor(2)]]), *others]
    chance.shuffle(parts)
    homes = [chance.randrange(count + 1) for _ in parts]
    return tuple(merged(part for part, home in zip(parts, homes) if home == index) for index in range(count))


def test_no_route_sends_less_than_the_bound():
    chance, ring, tight = random.Random(0), find_hardware("ring"), 0
    for _ in range(600):
        tensor = Tensor(tuple(chance.choice([1, 5, 24, 48, 50]) for _ in range(2)), 4)
        (*source, partial), target = dealt(chance, 3), dealt(chance, 2)
        move = (tensor, tuple(source), partial, target)
        sent = sum(each.sent_bytes for each in find_route(*move, MESH, ring).collectives)
        assert least_sent_bytes(*move) <= sent * (1 + 1e-9), move
        tight += least_sent_bytes(*move) > sent / 2
    assert tight > 100


@pytest.mark.parametrize(("source", "target"), [('{"z", "y"}, {}', '{"y"}, {"z"}'), ('{"y", "z"}, {}', '{"z"}, {"y"}')])
def test_a_major_axis_changes_dimension_past_one_of_another_size(source, target):
    module = shardfold.load(f"""
        sdy.mesh @mesh = <["y"=3, "z"=2]>
        func.func @main(%x: tensor<12x6xi32> {{sdy.sharding = #sdy.sharding<@mesh, [{source}]>}})
            -> (tensor<12x6xi32> {{sdy.sharding = #sdy.sharding<@mesh, [{target}]>}}) {{
          return %x : tensor<12x6xi32>
        }}""")
    shardfold.partition(module, emit="xla")
    executable, x = compile_module(module, 6), np.arange(72, dtype=np.int32).reshape(12, 6)
    np.testing.assert_array_equal(executable.run([x])[0], x)
