"""One module that calls several programs, so that one search decides the parameters that they share."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardfold.dialect import ops
from shardfold.dialect.attributes import SHARDING
from shardfold.dialect.bindings import ir
from shardfold.dialect.io.reading import parse_module
from shardfold.dialect.io.sources import Source
from shardfold.dialect.io.writing import to_bytecode
from shardfold.passes.graph.ir_editing import boundary_of, functions_of, set_boundary
from shardfold.passes.graph.lifetime import rewriting
from shardfold.passes.graph.program import MAIN, main_function, symbol_name
from shardfold.passes.graph.reader import top_level_ops
from shardfold.passes.graph.trips import RUN_SHARE
from shardfold.passes.planning.explicit_axes import drop_type_constraints
from shardfold.passes.planning.sharing.parameters import Interface, Parameter, Slot
from shardfold.passes.shardy.importing.meshes import lift_meshes
from shardfold.passes.shardy.xla_view import inline_calls

_ALIAS, _DONOR = "tf.aliasing_output", "jax.buffer_donor"


def joined(
    modules: Mapping[str, ir.Module],
    interfaces: Mapping[str, Interface],
    parameters: Sequence[Parameter],
    shares: Mapping[str, float],
) -> ir.Module:
    """Its first arguments are the parameters. The `shares` of the runs add up to 1.

    So a reshard outside the calls, which counts in full, never costs less than it does inside.
    """
    first = next(iter(modules.values()))
    with first.context, ir.Location.unknown():
        module = ir.Module.create()
        main = _Main(len(parameters))
        # An argument can be the next value of one result only: that of the program that runs most.
        for number, name in enumerate(sorted(modules, key=lambda name: -shares[name])):
            copy = parse_module(Source(to_bytecode(modules[name]), is_trusted=True), first.context)
            callee = _prefixed(copy.operation, f"program{number}.")
            for op in top_level_ops(copy.operation):
                module.body.append(op)
            shared = {where[name]: index for index, where in enumerate(parameters) if name in where}
            main.add(callee, shared, interfaces[name].state, shares[name])
        main.write(module)
    return module


def _prefixed(module: ir.Operation, prefix: str) -> Any:
    """Gives all symbols names of their own, and returns the program's function, with its calls inlined."""
    with rewriting(module) as graph:
        drop_type_constraints(graph)
        inline_calls(graph)
        lift_meshes(graph)
        renamed = {mesh: mesh._replace(name=prefix + name) for name, mesh in graph.meshes.items()}
        graph.map_shardings(lambda sharding: sharding.replace(mesh=renamed[sharding.mesh]))
        graph.meshes = {mesh.name or "": mesh for mesh in renamed.values()}
        main = main_function(graph)
        assert main is not None
        entry = main.handle
    functions = functions_of(module)
    for function in functions:
        for user in functions:
            ir.SymbolTable.replace_all_symbol_uses(symbol_name(function), prefix + symbol_name(function), user)
        ir.SymbolTable.set_symbol_name(function, prefix + symbol_name(function))
        function.attributes["sym_visibility"] = ir.StringAttr.get("private")
    return entry


class _Main:
    def __init__(self, shared_count: int) -> None:
        self.types: list[Any] = [None] * shared_count
        self.arguments: list[dict[str, Any]] = [{} for _ in range(shared_count)]  # their attributes
        self.results: list[dict[str, Any]] = []
        self.calls: list[tuple[Any, list[int], float]] = []

    def add(self, callee: Any, shared: Mapping[Slot, int], state: Mapping[int, int], share: float) -> None:
        boundary, type = boundary_of(callee), callee.attributes["function_type"].value
        operands = []
        for position, (argument_type, attributes) in enumerate(zip(type.inputs, boundary["arg_attrs"])):
            if (index := shared.get(Slot(False, position), len(self.types))) == len(self.types):
                self.types.append(None)
                self.arguments.append({})
            self.types[index] = argument_type
            own = {key: value for key, value in attributes.items() if key not in (_ALIAS, _DONOR)}
            self.arguments[index] = own | self.arguments[index]
            operands.append(index)
        for position, attributes in enumerate(boundary["res_attrs"]):
            updated = operands[state[position]] if position in state else shared.get(Slot(True, position))
            if updated is not None:
                self.arguments[updated].setdefault(
                    _ALIAS, ir.IntegerAttr.get(ir.IntegerType.get_signless(32), len(self.results))
                )
            self.results.append(
                {key: value for key, value in attributes.items() if key in (SHARDING, "mhlo.memory_kind")}
            )
        self.calls.append((callee, operands, share))

    def write(self, module: ir.Module) -> None:
        returned_types = [callee.attributes["function_type"].value.results for callee, _, _ in self.calls]
        type = ir.FunctionType.get(self.types, [each for types in returned_types for each in types])
        attributes = {"sym_name": ir.StringAttr.get(MAIN), "function_type": ir.TypeAttr.get(type)}
        main = ir.Operation.create(
            ops.FUNCTION, attributes=attributes, regions=1, ip=ir.InsertionPoint(module.body)
        ).operation
        set_boundary(main, {"arg_attrs": self.arguments, "res_attrs": self.results})
        block, returned = main.regions[0].blocks.append(*self.types), list[Any]()
        with ir.InsertionPoint(block):
            for (callee, operands, share), types in zip(self.calls, returned_types):
                attributes = {
                    "callee": ir.FlatSymbolRefAttr.get(symbol_name(callee)),
                    "no_inline": ir.UnitAttr.get(),
                    RUN_SHARE: ir.FloatAttr.get(ir.F64Type.get(), share),
                }
                returned += ir.Operation.create(
                    ops.CALL, types, [block.arguments[i] for i in operands], attributes
                ).results
            ir.Operation.create(ops.RETURN, operands=returned)
