"""Makes one function of a module the program."""

import itertools
from typing import Any

from shardfold.dialect.attributes import attributes_of
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.signature import Signature
from shardfold.passes.graph.ir_editing import cloned, functions_of, nested_ops
from shardfold.passes.graph.lifetime import modules_in, reading
from shardfold.passes.graph.program import MAIN, ORIGINAL_NAME, listed_names, main_function, symbol_name


def with_entry(module: ir.Module, entry: str) -> ir.Module:
    """A module whose `main` is that function, with only what it calls. `a::f` is `f` in the nested module `a`."""
    wanted = entry.strip().replace("@", "")
    programs = [(each, symbol_name(each)) for each in modules_in(module.operation)]
    functions = [(f, outer) for each, outer in programs for f in functions_of(each) if len(f.regions[0].blocks)]

    def names(function: Any, outer: str) -> list[str]:
        own = [function.attributes[key].value for key in ("sym_name", ORIGINAL_NAME) if key in function.attributes]
        return [*own, *(f"{outer}::{name}" for name in own)]

    found = [function for function, outer in functions if wanted in names(function, outer)]
    if not found:  # a module stands for its `main`, or its only function
        inside = [function for function, outer in functions if outer == wanted]
        found = [function for function in inside if symbol_name(function) == MAIN] or inside
    if len(found) != 1:
        known = [f"{outer}::{symbol_name(f)}" if len(programs) > 1 else symbol_name(f) for f, outer in functions]
        problem = "means several functions" if found else "is not defined"
        message = f"the entry @{wanted} {problem}; the module has {listed_names(known) or 'no function'}"
        raise ShardfoldError(message, module.operation.location)
    name = symbol_name(found[0])
    if found[0].parent != module.operation:
        module = cloned(found[0].parent)
    with module.context:
        _make_main(module.operation, name)
    return module


def name_arguments(module: ir.Operation, names: list[str]) -> None:
    """As JAX does, in their locations."""
    with reading(module) as graph:
        main = main_function(graph)
        arguments = list(main.body.handle.arguments) if main else []
        if len(names) != len(arguments) or not all(isinstance(name, str) for name in names):
            raise ShardfoldError(f"give one name for each of the {len(arguments)} arguments; there are {len(names)}")
        for argument, name in zip(arguments, names):
            argument.set_location(ir.Location.name(name))


def _make_main(module: ir.Operation, name: str) -> None:
    for nested in reversed(modules_in(module)[1:]):
        nested.erase()
    functions = {symbol_name(function): function for function in functions_of(module)}
    used = [name]
    for user in used:
        for op in nested_ops(functions[user]):
            symbols = Signature(op.name, (), attributes_of(op)).symbols
            used += [symbol for symbol in dict.fromkeys(symbols) if symbol in functions and symbol not in used]
    for unused in functions.keys() - set(used):
        functions.pop(unused).erase()

    def rename(old: str, new: str) -> None:
        for function in functions.values():
            ir.SymbolTable.replace_all_symbol_uses(old, new, function)
        ir.SymbolTable.set_symbol_name(functions[old], new)

    for each, function in functions.items():
        function.attributes["sym_visibility"] = ir.StringAttr.get("public" if each == name else "private")
    if name != MAIN:
        if MAIN in functions:
            rename(MAIN, next(fresh for n in itertools.count() if (fresh := f"{MAIN}_{n}") not in functions))
        rename(name, MAIN)
        functions[name].attributes[ORIGINAL_NAME] = ir.StringAttr.get(name)
