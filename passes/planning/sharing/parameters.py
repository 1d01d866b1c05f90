"""Finds the arguments and results of several programs that are the same tensor."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.sharding import Sharding
from shardfold.passes.graph.ir_editing import boundary_of
from shardfold.passes.graph.lifetime import reading
from shardfold.passes.graph.naming import ValueNames
from shardfold.passes.graph.nodes import Value
from shardfold.passes.graph.program import main_function
from shardfold.passes.planning.choices import updated_state
from shardfold.passes.planning.code.patterns import NAME_PART


class Slot(NamedTuple):
    """An argument or a result of main."""

    is_result: bool
    position: int


Parameter = dict[str, Slot]
"""Where each program that has the tensor has it."""


class Tensor(NamedTuple):
    name: str | None
    type: str
    byte_size: float
    annotation: Sharding | None


class Interface(NamedTuple):
    tensors: dict[Slot, Tensor]  # scalars aside
    state: dict[int, int]  # for each result that is the next value of an argument, that argument


def interface_of(module: ir.Operation) -> Interface:
    with reading(module) as graph:
        if (main := main_function(graph)) is None:
            raise ShardfoldError("the module has no function to plan", module.location)
        names, results = ValueNames(graph), boundary_of(main.handle)["res_attrs"]

        def tensor(value: Value, name: str | None) -> Tensor:
            return Tensor(name, str(value.type), value.type.byte_size, value.sharding)

        tensors = {Slot(False, v.index): tensor(v, names.argument_name(v)) for v in main.body.arguments if v.type.rank}
        for value, attributes in zip(main.results, results):
            if value.type.rank:
                tensors[Slot(True, value.index)] = tensor(
                    value, getattr(attributes.get("jax.result_info"), "value", None)
                )
        return Interface(tensors, updated_state(main))


def shared_parameters(programs: Mapping[str, Interface], leading: int | None = None) -> list[Parameter]:
    """By name, if all programs name their arguments and no count of `leading` ones is given; else by position."""
    arguments = [tensor for each in programs.values() for slot, tensor in each.tensors.items() if not slot.is_result]
    if leading is None and all(tensor.name for tensor in arguments):
        return _by_name(programs)
    parameters = []
    for slot in sorted({slot for each in programs.values() for slot in each.tensors if not slot.is_result}):
        if leading is not None and slot.position >= leading:
            break
        types = [each.tensors[slot].type if slot in each.tensors else "no array" for each in programs.values()]
        if len(set(types)) > 1:
            if leading is None:
                break
            raise ShardfoldError(f"argument {slot.position} cannot be shared: it is {' and '.join(types)}")
        parameters.append(dict.fromkeys(programs, slot))
    return parameters


def _by_name(programs: Mapping[str, Interface]) -> list[Parameter]:
    """`state.params['w']` is `params['w']`, and `result['w']` is too."""
    known: dict[tuple[str, ...], list[tuple[list[str], Parameter]]] = defaultdict(list)  # by type and last part
    for is_result in (False, True):
        for program, (tensors, state) in programs.items():
            for slot, tensor in tensors.items():
                path = re.findall(NAME_PART, tensor.name or "")[is_result:]
                if slot.is_result != is_result or not path or (is_result and slot.position in state):
                    continue
                rivals = known[tensor.type, path[-1]]
                # A result may stand in a tuple, whose index is no part of its name.
                paths = [path, path[1:]] if is_result and path[0].isdigit() and path[1:] else [path]
                free = sorted(
                    (each for each in rivals if program not in each[1]), key=lambda e: abs(len(e[0]) - len(path))
                )
                if found := next((where for own in paths for other, where in free if _end_alike(own, other)), None):
                    found[program] = slot
                elif not is_result:
                    rivals.append((path, {program: slot}))
    return [where for rivals in known.values() for _, where in rivals if len(where) > 1]


def _end_alike(one: list[str], other: list[str]) -> bool:
    return all(a == b for a, b in zip(reversed(one), reversed(other)))
