"""Sweeps the intricate rules over random shapes and dimension numbers."""

import math
import random

import pytest

from shardfold.passes.pipeline.sdy_passes import PopulateOpShardingRules
from support.engines import needs_reference, run_native, run_ours
from support.random_programs import tensor


def function(name, operands, result, op, region=""):
    arguments = ", ".join(f"%a{index}: {type}" for index, type in enumerate(operands))
    used = ", ".join(f"%a{index}" for index in range(len(operands)))
    return f"""func.func @f({arguments}) -> {result} {{
      %0 = "stablehlo.{name}"({used}) {op and f"<{{{op}}}>"} {region} : ({", ".join(operands)}) -> {result}
      return %0 : {result}
    }}"""


def array(numbers):
    return f"array<i64: {', '.join(map(str, numbers))}>" if numbers else "array<i64>"


def reshape(rng):
    primes = rng.choices([2, 2, 2, 3, 3, 5], k=rng.randint(0, 6))

    def shape():
        sizes = [1] * rng.randint(1, 4)
        for prime in primes:
            sizes[rng.randrange(len(sizes))] *= prime
        return tensor(sizes)

    return function("reshape", [shape()], shape(), "")


def convolution(rng):
    batch_groups, feature_groups = rng.choice([(1, 1), (1, 1), (2, 1), (1, 2), (1, 4)])
    batch, depth, features = (rng.choice([1, 2, 3]) for _ in range(3))
    features *= batch_groups * feature_groups
    windows, strides, dilations, paddings = (
        rng.choices(choices, k=2) for choices in ([1, 1, 2, 3, 8], [1, 1, 2, 3], [1, 1, 2], [0, 0, 1])
    )
    spans = [(window - 1) * dilation + 1 for window, dilation in zip(windows, dilations)]
    sizes = [span + rng.choice([0, 1, 4, 15]) for span in spans]
    outputs = [(size + 2 * pad - span) // step + 1 for size, pad, span, step in zip(sizes, paddings, spans, strides)]
    return function(
        "convolution",
        [tensor([batch * batch_groups, *sizes, depth * feature_groups]), tensor([*windows, depth, features])],
        tensor([batch, *outputs, features]),
        f"""dimension_numbers = #stablehlo.conv<[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]>,
        window_strides = {array(strides)}, rhs_dilation = {array(dilations)},
        padding = dense<{[[pad, pad] for pad in paddings]}> : tensor<2x2xi64>,
        batch_group_count = {batch_groups}, feature_group_count = {feature_groups}""",
    )


class Indexing:
    """Random dimension numbers, which suit a gather and its transpose, a scatter."""

    def __init__(self, rng):
        self.table = rng.choices([1, 4, 6], k=rng.randint(1, 4))
        roles = rng.choices(["window", "window", "collapsed", "batching"], k=len(self.table))
        windows, self.collapsed, self.batching = (
            [dim for dim, role in enumerate(roles) if role == wanted] for wanted in ("window", "collapsed", "batching")
        )
        self.slice = [
            rng.choice([1, size, math.ceil(size / 2)]) if dim in windows else 1 for dim, size in enumerate(self.table)
        ]
        self.indexed = [dim for dim in windows + self.collapsed if rng.random() < 0.7]
        batch = [*(self.table[dim] for dim in self.batching), *rng.choices([1, 5], k=rng.randrange(3))]
        self.vector_dim = rng.randint(0, len(batch))
        self.indices_batching = [dim + (dim >= self.vector_dim) for dim in range(len(self.batching))]
        indices = [*batch[: self.vector_dim], len(self.indexed), *batch[self.vector_dim :]]
        self.indices = tensor(indices).replace("f32", "i32")
        rank = len(batch) + len(windows)
        self.offsets = sorted(rng.sample(range(rank), len(windows)))
        self.slices = tensor(
            [self.slice[windows.pop(0)] if dim in self.offsets else batch.pop(0) for dim in range(rank)]
        )

    def numbers(self, *keys):
        lists = [self.offsets, self.collapsed, self.batching, self.indices_batching, self.indexed]
        return ", ".join(f"{key} = {dims}" for key, dims in zip((*keys, "index_vector_dim"), (*lists, self.vector_dim)))


def gather(rng):
    case = Indexing(rng)
    numbers = case.numbers(
        "offset_dims", "collapsed_slice_dims", "operand_batching_dims", "start_indices_batching_dims", "start_index_map"
    )
    op = f"dimension_numbers = #stablehlo.gather<{numbers}>, slice_sizes = {array(case.slice)}"
    return function("gather", [tensor(case.table), case.indices], case.slices, op)


def scatter(rng):
    case = Indexing(rng)
    numbers = case.numbers(
        "update_window_dims",
        "inserted_window_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
        "scatter_dims_to_operand_dims",
    )
    region = f"""({{ ^bb0(%x: tensor<f32>, %y: tensor<f32>):
      %z = stablehlo.{rng.choice(["add", "maximum", "subtract"])} %x, %y : tensor<f32>
      stablehlo.return {rng.choice(["%z", "%z", "%y"])} : tensor<f32> }})"""
    op = f"scatter_dimension_numbers = #stablehlo.scatter<{numbers}>"
    return function("scatter", [tensor(case.table), case.indices, case.slices], tensor(case.table), op, region)


@needs_reference
@pytest.mark.parametrize("conservative", [False, True])
@pytest.mark.parametrize("make", [reshape, convolution, gather, scatter])
def test_rule(make, conservative):
    rng = random.Random(0)
    text = "\n".join(make(rng).replace("@f", f"@f{index}") for index in range(500))
    ours = PopulateOpShardingRules(conservative_propagation=conservative)
    expected = run_native(text, f"func.func({ours.name}{{conservative-propagation={str(conservative).lower()}}})")
    for line, expected_line in zip(run_ours(text, ours).splitlines(), expected.splitlines(), strict=True):
        assert line == expected_line
