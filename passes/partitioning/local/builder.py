"""Writes fragments. Methods whose result would equal their input write nothing."""

import math
from collections.abc import Iterable, Mapping, Sequence

from shardfold.dialect import ops
from shardfold.dialect.axes import Axes, total_size
from shardfold.dialect.factors import Shape
from shardfold.dialect.value_type import element_bytes
from shardfold.passes.partitioning.collectives import Collective, CollectiveKind
from shardfold.passes.partitioning.local.combiners import identity, literal
from shardfold.passes.partitioning.local.fragments import POSITION, Fragment, Instruction, Local

Index = int | Local
"""A row number: the same on every device, or a scalar."""


def array(numbers: Iterable[int]) -> str:
    listed = ", ".join(map(str, numbers))
    return f"array<i64: {listed}>" if listed else "array<i64>"


def tensor_type(shape: Shape, element: str) -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def resized(shape: Shape, dim: int, size: int) -> Shape:
    return (*shape[:dim], size, *shape[dim + 1 :])


class Builder:
    def __init__(self, inputs: Iterable[tuple[Shape, str]], longest_dimension: int) -> None:
        self.inputs = [Local(number, *type) for number, type in enumerate(inputs)]
        self.index_type = "i32" if longest_dimension < 1 << 29 else "i64"  # sums of a few sizes must fit
        self._count = len(self.inputs)
        self._instructions: list[Instruction] = []
        self._collectives: list[Collective] = []
        self._written: dict[tuple[object, ...], tuple[Local, ...]] = {}

    def finish(self, outputs: Sequence[Local]) -> Fragment:
        return Fragment(tuple(self._instructions), tuple(outputs), tuple(self._collectives))

    def instruction(
        self,
        name: str,
        inputs: Sequence[Local],
        types: Sequence[tuple[Shape, str]],
        attributes: Mapping[str, str] | None = None,
        *,
        combiner: str | None = None,
        axes: Axes = (),
        pairs: tuple[tuple[int, int], ...] = (),
    ) -> tuple[Local, ...]:
        attributes = attributes or {}
        key = (name, *inputs, *types, *attributes.items(), combiner, axes, pairs)
        if key not in self._written:
            outputs = tuple([Local(number, *type) for number, type in enumerate(types, self._count)])
            self._count += len(outputs)
            self._instructions.append(Instruction(name, tuple(inputs), outputs, attributes, combiner, axes, pairs))
            self._written[key] = outputs
        return self._written[key]

    def op(self, name: str, inputs: Sequence[Local], shape: Shape, element: str, **attributes: str) -> Local:
        return self.instruction(name, inputs, [(shape, element)], attributes)[0]

    def collective(
        self,
        kind: CollectiveKind,
        x: Local,
        axes: Axes,
        shape: Shape,
        *,
        combiner: str | None = None,
        pairs: tuple[tuple[int, int], ...] = (),
        **numbers: int,
    ) -> Local:
        name, attributes = "stablehlo." + kind.replace("-", "_"), {key: f"{n} : i64" for key, n in numbers.items()}
        known = len(self._instructions)
        (y,) = self.instruction(name, [x], [(shape, x.element)], attributes, combiner=combiner, axes=axes, pairs=pairs)
        if len(self._instructions) > known:
            self._collectives.append(Collective(kind, axes, math.prod(shape) * element_bytes(x.element)))
        return y

    def all_gather(self, x: Local, dim: int, axes: Axes) -> Local:
        shape = resized(x.shape, dim, x.shape[dim] * total_size(axes))
        return self.collective(CollectiveKind.ALL_GATHER, x, axes, shape, all_gather_dim=dim)

    def all_reduce(self, x: Local, axes: Axes, combiner: str) -> Local:
        return self.collective(CollectiveKind.ALL_REDUCE, x, axes, x.shape, combiner=combiner) if axes else x

    def permute(self, x: Local, axes: Axes, pairs: Iterable[tuple[int, int]]) -> Local:
        return self.collective(CollectiveKind.PERMUTE, x, axes, x.shape, pairs=tuple(pairs))

    # Scalars and indices

    def constant(self, text: str, element: str, shape: Shape = ()) -> Local:
        return self.op(ops.CONSTANT, [], shape, element, value=f"dense<{text}> : {tensor_type(shape, element)}")

    def number(self, number: int, element: str) -> Local:
        return self.constant(literal(number, element), element)

    def identity(self, combiner: str, element: str) -> Local:
        return self.constant(identity(combiner, element), element)

    def nothing(self, element: str) -> Local:
        """What a device adds to a sum that another supplies. A positive zero would turn a negative one."""
        return self.constant("-0.0", element) if element in ("f16", "bf16", "f32", "f64") else self.number(0, element)

    def scalar(self, index: Index) -> Local:
        return self.number(index, self.index_type) if isinstance(index, int) else index

    def position(self, axes: Axes) -> Local:
        return self.instruction(POSITION, [], [((), self.index_type)], axes=axes)[0]

    def offset(self, axes: Axes, shard: int, first: int = 0) -> Index:
        """`first + position * shard`."""
        if not (axes and shard):
            return first
        scaled = self.position(axes) if shard == 1 else self.binary("multiply", self.position(axes), shard)
        return self.binary("add", scaled, first) if first else scaled

    def by_position(self, axes: Axes, values: Sequence[int | None]) -> Index:
        """Each device's entry. None is for a device to which it does not matter."""
        (start, first), *others = [(at, value) for at, value in enumerate(values) if value is not None]
        slope = (others[0][1] - first) // (others[0][0] - start) if others else 0
        if all(value == first + slope * (at - start) for at, value in others):
            return self.offset(axes, slope, first - slope * start)
        table = self.constant(str([value or 0 for value in values]), self.index_type, (len(values),))
        return self.reshape(self.rows(table, 0, self.position(axes), 1), ())

    def iota(self, shape: Shape, dim: int) -> Local:
        return self.op(ops.IOTA, [], shape, self.index_type, iota_dimension=f"{dim} : i64")

    # Elementwise ops, which spread scalars

    def spread(self, x: Index, shape: Shape, dims: Sequence[int] = (), element: str | None = None) -> Local:
        x = self.number(x, element or self.index_type) if isinstance(x, int) else x
        return (
            x if x.shape == shape else self.op(ops.BROADCAST, [x], shape, x.element, broadcast_dimensions=array(dims))
        )

    def binary(self, name: str, x: Local, y: Index) -> Local:
        name = name if "." in name else f"stablehlo.{name}"
        return self.op(name, [x, self.spread(y, x.shape, element=x.element)], x.shape, x.element)

    def clamp(self, x: Local, lowest: int, highest: int) -> Local:
        return self.binary("minimum", self.binary("maximum", x, lowest), highest)

    def compare(self, x: Local, direction: str, y: Index) -> Local:
        inputs = [x, self.spread(y, x.shape, element=x.element)]
        how = f"#stablehlo<comparison_direction {direction}>"
        return self.op("stablehlo.compare", inputs, x.shape, "i1", comparison_direction=how)

    def is_within(self, x: Local, start: Index, stop: Index) -> Local:
        return self.binary("and", self.compare(x, "GE", start), self.compare(x, "LT", stop))

    def select(self, mask: Local, x: Local, other: Local) -> Local:
        return self.op("stablehlo.select", [mask, x, self.spread(other, x.shape)], x.shape, x.element)

    def convert(self, x: Local, element: str) -> Local:
        return x if x.element == element else self.op("stablehlo.convert", [x], x.shape, element)

    def on_first(self, x: Local, axes: Axes, other: Local) -> Local:
        """`x` on the first device along the axes, and `other` on the rest."""
        return self.select(self.compare(self.position(axes), "EQ", 0), x, other) if axes else x

    def keep_rows(self, x: Local, dim: int, start: Index, stop: Index, other: Local) -> Local:
        """`x` in those rows, and `other` outside them."""
        if start == 0 and stop == x.shape[dim]:
            return x
        rows = self.iota((x.shape[dim],), 0)
        mask = self.compare(rows, "LT", stop) if start == 0 else self.is_within(rows, start, stop)
        return self.select(self.spread(mask, x.shape, [dim]), x, other)

    def mask_padding(self, x: Local, dim: int, axes: Axes, size: int, fill: Local) -> Local:
        """The last shards of a dimension that does not divide end in rows that may hold anything."""
        if x.shape[dim] * total_size(axes) == size:
            return x
        return self.keep_rows(x, dim, 0, self.offset(axes, -x.shape[dim], size), fill)

    # Shapes

    def reshape(self, x: Local, shape: Shape) -> Local:
        return x if x.shape == shape else self.op(ops.RESHAPE, [x], shape, x.element)

    def reverse(self, x: Local, dim: int) -> Local:
        return self.op("stablehlo.reverse", [x], x.shape, x.element, dimensions=array([dim]))

    def slice(self, x: Local, dim: int, start: int, stop: int, step: int = 1) -> Local:
        shape, rank = resized(x.shape, dim, len(range(start, stop, step))), len(x.shape)
        if shape == x.shape:
            return x
        limits, strides = array(resized(x.shape, dim, stop)), array(resized((1,) * rank, dim, step))
        starts = array(resized((0,) * rank, dim, start))
        return self.op(ops.SLICE, [x], shape, x.element, start_indices=starts, limit_indices=limits, strides=strides)

    def pad(self, x: Local, dim: int, low: int, high: int, fill: Local | None = None, interior: int = 0) -> Local:
        if not (low or high or interior):
            return x
        size = x.shape[dim] + low + high + interior * max(0, x.shape[dim] - 1)
        amounts = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": interior}
        attributes = {key: array(resized((0,) * len(x.shape), dim, amount)) for key, amount in amounts.items()}
        inputs = [x, fill or self.number(0, x.element)]
        return self.op(ops.PAD, inputs, resized(x.shape, dim, size), x.element, **attributes)

    def concatenate(self, parts: Sequence[Local], dim: int) -> Local:
        if len(parts) == 1:
            return parts[0]
        shape = resized(parts[0].shape, dim, sum(part.shape[dim] for part in parts))
        return self.op(ops.CONCATENATE, parts, shape, parts[0].element, dimension=f"{dim} : i64")

    def window(self, x: Local, starts: Sequence[Index], shape: Shape) -> Local:
        """A start that is out of range is moved into it."""
        if shape == x.shape:
            return x
        inputs = [x, *map(self.scalar, starts)]
        return self.op("stablehlo.dynamic_slice", inputs, shape, x.element, slice_sizes=array(shape))

    def rows(self, x: Local, dim: int, start: Index, count: int) -> Local:
        if isinstance(start, int):
            return self.slice(x, dim, start, start + count)
        starts = [start if each == dim else 0 for each in range(len(x.shape))]
        return self.window(x, starts, resized(x.shape, dim, count))

    def rows_by_position(self, x: Local, dim: int, axes: Axes, starts: Sequence[int | None], count: int) -> Local:
        """Each device's own stretch of `x`. It may reach past either end, where it holds zeros."""
        known = [start for start in starts if start is not None]
        low = max(0, -min(known))
        padded = self.pad(x, dim, low, max(0, max(known) + count - x.shape[dim]))
        if padded.shape[dim] == count:
            return padded
        return self.rows(padded, dim, self.by_position(axes, [s if s is None else s + low for s in starts]), count)

    def reduce(self, x: Local, dims: Sequence[int], combiner: str) -> Local:
        shape = tuple(size for dim, size in enumerate(x.shape) if dim not in dims)
        inputs, attributes = [x, self.identity(combiner, x.element)], {"dimensions": array(dims)}
        return self.instruction("stablehlo.reduce", inputs, [(shape, x.element)], attributes, combiner=combiner)[0]
