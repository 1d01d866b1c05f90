"""How messages name a value of the graph, and where in the user's source it comes from."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shardfold.dialect import ops
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import Place, places_of
from shardfold.passes.graph.nodes import Argument, Function, Graph, Op, Value

_INSTALLED = re.compile(r".*[/\\](site|dist)-packages[/\\]")
# What models are built from. Any other installed package may be the model itself.
_LIBRARIES = """absl aqt beartype chex distrax e3nn_jax einops einshape equinox flax haiku jax jaxlib jaxtyping jmp
    keras numpy optax orbax penzai qwix rlax shardfold tensorflow tensorflow_probability tokamax torch torch_xla
    torchax transformer_engine typeguard"""
_LIBRARY_FILE = re.compile(
    rf"(^|/)((site|dist)-packages/({'|'.join(_LIBRARIES.split())})|jax/_src|flax)/"
    r"|(^|/)lib/python3[.\d]*/(?!(site|dist)-packages/)|^<frozen "
)


class ValueNames:
    """Names values as MLIR prints them. They are read on demand, so the module must not have been written to."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._numberings: dict[str, ir.AsmState] = {}
        self._functions_by_result: dict[Value, Function] = {}

    def of(self, value: Value) -> str:
        """Such as `@main:%12` or `@main:result0`. A copy, an edge or an added reshard has its original's name."""
        value = original_of(value)
        if value.op is None and not isinstance(value, Argument):
            return f"@{self._function_returning(value).origin}:result{value.index}"
        # By way of the IR, as the graph may have inlined the op into another function.
        function = value.op.handle if value.op else value.block.owner.handle
        while function.name != ops.FUNCTION:
            function = function.parent
        name = function.attributes["sym_name"].value
        if name not in self._numberings:
            self._numberings[name] = ir.AsmState(function)
        return f"@{name}:{_handle_of(value).get_name(self._numberings[name])}"

    def argument_name(self, value: Value) -> str | None:
        """What the front end calls a function's argument, such as `params['w']`."""
        value = original_of(value)
        if not (isinstance(value, Argument) and isinstance(value.block.owner, Function) and value.block.handle):
            return None
        location: Any = ir.Location.from_attr(value.location.attr, value.location.context)
        return location.name_str if isinstance(location, ir.NameLoc) else None

    def _function_returning(self, result: Value) -> Function:
        if result not in self._functions_by_result:
            self._functions_by_result = {value: each for each in self._graph.functions for value in each.results}
        return self._functions_by_result[result]


def original_of(value: Value) -> Value:
    """Looks through the edges, constraints and reshards that only the graph has."""
    while (op := value.op) and len(op.operands) == 1 and _is_added(op):
        value = op.operands[0]
    return value


def _is_added(op: Op) -> bool:
    """Such an op borrows another's handle. A composite read as a call, or a constraint made a reshard, has its own."""
    names = {op.name, op.handle.name}
    return len(names) > 1 and op.name != ops.CALL and names != {ops.CONSTRAINT, ops.RESHARD}


def source_of(subject: Op | Value) -> Place | None:
    """The innermost frame that is the model's own, if any is. Without source locations, the place in the .mlir file."""
    if isinstance(subject, Value):
        subject = original_of(subject)
        if subject.op is None and not (isinstance(subject, Argument) and subject.block.handle):
            return None
    return next(model_frames(subject), None)


def model_frames(subject: Op | Value) -> Iterator[Place]:
    """The frames that are the model's own, innermost first. If none is, just the innermost."""
    innermost, is_in_model = None, False
    for place in _frames(subject):
        innermost = innermost or place
        if not _LIBRARY_FILE.search(place.file.replace("\\", "/")):
            is_in_model = True
            yield place
    if innermost and not is_in_model:
        yield innermost


def _frames(subject: Op | Value) -> Iterator[Place]:
    """JAX gives the ops of its own helpers, such as `jnp.take`, no frame of the user's. Their calls have one."""
    yield from places_of(subject.location)
    while call := inlined_call_of(subject):
        yield from places_of((subject := call).location)


def is_in_backward_pass(op: Op) -> bool:
    """JAX gives such an op the source line of the one that it differentiates, and says so in its name."""
    call = inlined_call_of(op)
    return "transpose(" in getattr(op.location, "name_str", "") or bool(call and is_in_backward_pass(call))


def inlined_call_of(subject: Op | Value) -> Op | None:
    op = subject if isinstance(subject, Op) else subject.op
    calls = (op.block.arena.inlined_calls.get(each) for each in (op, *op.ancestors())) if op else ()
    return next(filter(None, calls), None)


def shortened(place: Place) -> Place:
    """Relative to the working directory, or to the folder of installed packages."""
    return place._replace(file=_short_path(place.file, Path.cwd()))


@functools.lru_cache(maxsize=1024)
def _short_path(file: str, working_directory: Path) -> str:
    file = _INSTALLED.sub("", file)
    return str(Path(file).relative_to(working_directory)) if working_directory in Path(file).parents else file


def _handle_of(value: Value) -> Any:
    return value.op.handle.results[value.index] if value.op else value.block.handle.arguments[value.index]
