"""A layout as JAX's users write it."""

from collections.abc import Mapping

from shardfold.dialect.axes import Axis
from shardfold.dialect.sharding import Layout


def partition_spec(layout: Layout, pieces: Mapping[Axis, str]) -> str:
    """Such as `P('data', None)`. `pieces` names the parts of axes, if any are used."""
    entries = []
    for axes in layout:
        names = [name for axis in axes for name in [n for p, n in pieces.items() if axis.contains(p)] or [axis.name]]
        entries.append(repr(tuple(names) if len(names) > 1 else next(iter(names), None)))
    return f"P({', '.join(entries)})"
