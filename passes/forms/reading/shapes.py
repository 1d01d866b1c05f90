"""Gives sizes to the symbolic dimensions of a program's arguments, and so to all its values."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from shardfold.dialect.bindings import ir, listed, passmanager, register_stablehlo_passes, xla_mlir
from shardfold.dialect.diagnostics import ShardfoldError, place_of
from shardfold.dialect.io.writing import to_bytecode
from shardfold.dialect.value_type import ValueType
from shardfold.passes.graph.ir_editing import functions_of, nested_ops, target_of
from shardfold.passes.graph.program import MAIN

Shapes = Mapping[str, int | Sequence[int]]
"""Sizes by `jax.export`'s symbols, whole shapes by `arg0`, `arg1` and so on, and under `?` the size of all others."""

_ANY = "?"
_SYMBOL = re.compile(r"[A-Za-z_]\w*\b(?!\()")
# jax.export keeps the symbols of the arguments only in the messages of its assertions.
_STATED_SHAPE = re.compile(r"\.shape = (\(.*?\))(?=,(?:kw)?args\b|\. |\.?$)")


def parse_shapes(texts: Sequence[str]) -> Shapes:
    """From `batch=8`, `batch=8,length=512` or `arg0=8x512`."""
    shapes: dict[str, int | Sequence[int]] = {}
    for text in (part for each in texts for part in each.split(",")):
        match = re.fullmatch(r"\s*%?(\w+|\?)\s*=\s*(\d{1,18}(?:[xX]\d{1,18})*)\s*", text)
        if match is None:
            raise ShardfoldError(f"cannot read {text!r} as a size or a shape; write batch=8 or arg0=8x512")
        sizes = list(map(int, match[2].lower().split("x")))
        shapes[match[1]] = sizes if len(sizes) > 1 else sizes[0]
    return shapes


def require_static_arguments(module: ir.Operation) -> None:
    """No cost can be told, and no rule applies, while a size is unknown."""
    if (main := _main_of(module)) and (symbolic := _symbolic_arguments(main)):
        index, type = next(iter(symbolic.items()))
        symbols = sorted({name for shape in _stated_shapes(main).values() for name in _SYMBOL.findall(shape)})
        example = ",".join(f"{name}=SIZE" for name in symbols) or f"arg{index}=" + "x".join(
            str(size) if size >= 0 else "SIZE" for size in type.shape or [-1]
        )
        raise ShardfoldError(
            f"%arg{index} has the symbolic shape {type.handle}; give --shape {example}, or shapes= to shardfold.load",
            _location_of(main),
        )


def with_shapes(module: ir.Module, shapes: Shapes) -> ir.Module:
    """Spends `module`, unless it has no symbolic argument."""
    main = _main_of(module.operation)
    if main is None or not (symbolic := _symbolic_arguments(main)):
        return module
    location = _location_of(main)
    types = list(main.attributes["function_type"].value.inputs)
    try:
        for index, shape in _bound(symbolic, _stated_shapes(main), shapes, len(types)).items():
            types[index] = ir.RankedTensorType.get(shape, types[index].element_type, loc=location)
    except ShardfoldError as error:
        raise ShardfoldError(error.args[0], location) from None
    register_stablehlo_passes()
    pipeline = f"builtin.module(stablehlo-refine-arguments{{types='{','.join(map(str, types))}'}})"
    try:
        passmanager.PassManager.parse(pipeline, module.context).run(module.operation)
        return ir.Module.parse(xla_mlir().refine_polymorphic_shapes(to_bytecode(module)), module.context)
    except ir.MLIRError as error:
        raise ShardfoldError.from_mlir(error) from None
    except (RuntimeError, ValueError) as error:
        reason = str(error).partition("\n")[0].partition(" Please see ")[0].rpartition("error: ")[2]
        raise ShardfoldError(f"the shapes do not fit the program: {reason}", location) from None


def _main_of(module: ir.Operation) -> Any:
    functions = functions_of(module)
    named = (function for function in functions if function.attributes["sym_name"].value == MAIN)
    return functions[0] if len(functions) == 1 else next(named, None)


def _location_of(main: Any) -> ir.Location:
    """jax.export gives `main` no place, but it does the ops of the function that it wraps."""
    located = (op.location for op in nested_ops(main.parent)[1:] if place_of(op.location))
    location: ir.Location = main.location if place_of(main.location) else next(located, main.location)
    return location


def _symbolic_arguments(main: Any) -> dict[int, ValueType]:
    inputs = enumerate(listed(main.attributes["function_type"].value.inputs))
    return {i: ValueType(type) for i, type in inputs if isinstance(type, ir.ShapedType) and not type.has_static_shape}


def _stated_shapes(main: Any) -> dict[int, str]:
    """Such as `(2*batch, 16)`, for each symbolic argument."""
    symbolic = _symbolic_arguments(main)
    for op in nested_ops(main):
        if target_of(op) == "shape_assertion" and "error_message" in op.attributes:
            stated = _STATED_SHAPE.findall(op.attributes["error_message"].value.partition("specifications: ")[2])
            if len(stated) == len(symbolic):
                return dict(zip(symbolic, stated))
    return {}


def _bound(symbolic: dict[int, ValueType], stated: dict[int, str], shapes: Shapes, count: int) -> dict[int, list[int]]:
    symbols = sorted({name for shape in stated.values() for name in _SYMBOL.findall(shape)})
    given = {name: list(sizes) if isinstance(sizes, Sequence) else [sizes] for name, sizes in shapes.items()}
    for name, sizes in given.items():
        is_argument = name not in symbols and name in [f"arg{index}" for index in range(count)]
        if not (is_argument or name in (*symbols, _ANY)):
            known = ", ".join([*symbols, *(f"arg{index}" for index in list(symbolic)[:8]), _ANY])
            raise ShardfoldError(f"{name!r} is no symbol or argument of the program; give sizes to {known}")
        if not all(isinstance(size, int) and 0 < size < 1 << 48 for size in sizes) or not (
            is_argument or len(sizes) == 1
        ):
            raise ShardfoldError(f"{name} cannot be {shapes[name]!r}: a size is one whole number, at least 1")
    bound = {}
    for index, type in symbolic.items():
        shape = given.get(f"arg{index}")
        names = _SYMBOL.findall(stated.get(index, ""))
        if shape is None and names and all(name in given or _ANY in given for name in names):
            shape = _evaluated(_SYMBOL.sub(lambda name: str((given.get(name[0]) or given[_ANY])[0]), stated[index]))
        elif shape is None and _ANY in given and type.rank:
            shape = [size if size >= 0 else given[_ANY][0] for size in type.shape]
        elif shape is None:
            missing = next((name for name in names if name not in given), f"arg{index}")
            raise ShardfoldError(f"%arg{index}, a {type.handle}, is still symbolic; give {missing} too")
        if type.rank and (len(shape) != type.rank or any(0 <= old != new for old, new in zip(type.shape, shape))):
            raise ShardfoldError(f"%arg{index} is a {type.handle}, and cannot have the shape {shape}")
        bound[index] = shape
    return bound


def _evaluated(shape: str) -> list[int]:
    from jax.export import symbolic_shape  # slow to import

    try:
        sizes = [int(size) for size in symbolic_shape(shape)]
    except (ValueError, ArithmeticError):
        sizes = [-1]
    if min(sizes) < 0:
        raise ShardfoldError(f"these sizes give an argument the shape {shape}")
    return sizes
