"""Lists a program's ops, one line each. A plan file refers to ops by these lines, and recognises its program by them.

The lines are part of version 1 of the file, so nothing here may change, nor follow a table that others extend. They are
made from the module as it was read, and leave out what does not bear on shardings or differs between front ends:
locations, annotations, the division into functions, scalars, and the values of constants.
"""

import re
from typing import NamedTuple

from shardfold.dialect.sharding import Sharding
from shardfold.dialect.signature import Signature
from shardfold.passes.graph.functions import check_expanded_size
from shardfold.passes.graph.nodes import Block, Call, Function, Graph, ManualComputation, Op, Value

Path = tuple[int, ...]
"""The positions in the module of the calls that lead to an op, and of the op."""

_ANNOTATIONS = frozenset({"sdy.sharding_constraint", "sdy.reshard", "sdy.propagation_barrier", "sdy.sharding_group"})
_SOURCES = frozenset({"stablehlo.constant", "sdy.constant", "arith.constant", "stablehlo.iota"})
_MAY_BE_IDLE = frozenset({"stablehlo.convert", "stablehlo.reshape"})
_BROADCAST = "stablehlo.broadcast_in_dim"
_LASTING_CALL = frozenset({"mhlo.frontend_attributes", "no_inline", "decomposition"})
_DIMENSIONS = (
    "broadcast_dimensions",
    "dimension",
    "dimension_numbers",
    "dimensions",
    "dot_dimension_numbers",
    "permutation",
    "scatter_dimension_numbers",
)
_UNLISTED = "_"


class Line(NamedTuple):
    text: str
    path: Path
    op: Op


def positions_in(graph: Graph) -> dict[int, tuple[int, str]]:
    """The position and name of each op as it was read, by the identity of its handle, which its copies share."""
    read = (op for function in graph.source_functions for op in function.source_ops)
    return {id(op.handle): (position, op.signature.name) for position, op in enumerate(read)}


def listing_of(graph: Graph, main: Function) -> list[Line]:
    """For a graph that is still as it was read."""
    check_expanded_size(graph)
    lister = _Lister(graph)
    names: dict[Value, str] = {value: f"%arg{value.index}" for value in main.body.arguments if value.type.rank}
    lister.list_ops(main.body.ops, names, (), is_in_call=False)
    return lister.lines


class _Lister:
    def __init__(self, graph: Graph) -> None:
        self.positions = positions_in(graph)
        self.lines: list[Line] = []
        self._endings: dict[Signature, str] = {}

    def list_ops(self, body: list[Op], names: dict[Value, str], calls: Path, *, is_in_call: bool) -> None:
        for op in body:
            signature, results = op.signature, op.results
            operands = [names.get(value, _UNLISTED) for value in op.operands]
            callee = op.callee.body if isinstance(op, Call) and op.callee.has_body else None
            if callee and not (is_in_call or _LASTING_CALL.intersection(signature.attributes)):
                inner: dict[Value, str] = dict(zip(callee.arguments, operands))
                self.list_ops(callee.ops[:-1], inner, self._path(calls, op), is_in_call=False)
                names.update(zip(results, [inner.get(value, _UNLISTED) for value in callee.returned]))
            elif signature.name in _ANNOTATIONS or (signature.name in _MAY_BE_IDLE and _keeps_type(op)):
                names.update(zip(results, operands))
            elif not (signature.name in _SOURCES or (signature.name == _BROADCAST and not op.operands[0].type.rank)):
                name = f"%{len(self.lines)}"
                if any(value.type.rank for value in (*results, *op.operands)):
                    self._add(op, name, operands, names, calls)
                for number, region in enumerate(op.regions):
                    _name_arguments(region, f"{name}.{number}", names)
                    self.list_ops(region.ops, names, calls, is_in_call=is_in_call)
                if callee:
                    inner = {}
                    _name_arguments(callee, name, inner)
                    self.list_ops(callee.ops, inner, self._path(calls, op), is_in_call=True)

    def _add(self, op: Op, name: str, operands: list[str], names: dict[Value, str], calls: Path) -> None:
        signature = op.signature
        if signature not in self._endings:
            self._endings[signature] = _ending(signature)
        manual = _manual_layouts(op) if isinstance(op, ManualComputation) else ""
        text = f"{name} = {signature.label}({', '.join(operands)}){manual}{self._endings[signature]}"
        self.lines.append(Line(text, self._path(calls, op), op))
        for value in op.results:
            if value.type.rank:
                names[value] = name if len(op.results) == 1 else f"{name}#{value.index}"

    def _path(self, calls: Path, op: Op) -> Path:
        return (*calls, self.positions[id(op.handle)][0])


def _keeps_type(op: Op) -> bool:
    return op.operands[0].type is op.results[0].type


def _name_arguments(block: Block, prefix: str, names: dict[Value, str]) -> None:
    names.update((value, f"{prefix}.arg{value.index}") for value in block.arguments if value.type.rank)


def _ending(signature: Signature) -> str:
    """Only the numbers in an attribute count, as the rest of its text is up to the version of MLIR."""
    texts = [str(signature.attributes[key]) for key in _DIMENSIONS if key in signature.attributes]
    numbers = ",".join(re.findall(r"\b\d+\b", " ".join(texts)))
    types = ", ".join(map(str, signature.result_types))
    return (f" [{numbers}]" if numbers else "") + (f" : {types}" if types else "")


def _manual_layouts(op: ManualComputation) -> str:
    """These are no annotations: they decide what the body computes."""

    def spelled(sharding: Sharding | None) -> str:
        dims = sharding.layout if sharding else ()
        return ",".join("*".join(a.name for a in axes if a.name in op.manual_axes and a.size > 1) for axes in dims)

    sides = op.in_shardings, [value.sharding for value in op.results]
    return " " + " -> ".join(" ".join(f"<{spelled(sharding)}>" for sharding in side) for side in sides)
