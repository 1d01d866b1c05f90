"""Finds the values that a user means."""

import difflib
import re
from collections.abc import Callable, Iterable
from pathlib import PurePath

from shardfold.dialect.diagnostics import Place, ShardfoldError, places_of
from shardfold.passes.graph.naming import ValueNames, source_of
from shardfold.passes.graph.nodes import Argument, Function, Graph, Value
from shardfold.passes.graph.program import ORIGINAL_NAME

_PRINTED_NAME = re.compile(r"(?:@(?P<function>.+):)?(?P<value>%[^#]+|result\d+)(?P<index>#\d+)?")
FILE_LINE = re.compile(r"(?P<file>.+?):(?P<line>\d+)(:\d+)?")


def is_same_file(given: str, file: str) -> bool:
    """Whether `given` is the end of the path `file`, or the reverse."""
    return all(one == other for one, other in zip(PurePath(given).parts[::-1], PurePath(file).parts[::-1]))


def find_values(graph: Graph, names: ValueNames, query: str) -> list[Value]:
    """The matches in text order, before the import steps have copied any."""
    arguments: list[Value] = [value for function in graph.entry_functions() for value in function.body.arguments]
    by_name = {name: value for value in reversed(arguments) if (name := names.argument_name(value))}
    if below := [value for name, value in by_name.items() if _is_within(name, query)]:
        return below[::-1]
    if printed := _PRINTED_NAME.fullmatch(query):
        return _printed_as(graph, names, printed)
    if line := FILE_LINE.fullmatch(query):
        return values_on_line(graph, line["file"], int(line["line"]))
    close = difflib.get_close_matches(query, by_name, n=3)
    hint = f"did you mean {' or '.join(close)}?" if close else "give a value as @main:%12, %arg0 or model.py:41"
    unnamed = "" if by_name else " (the arguments have no names: print the module with debug_info=True)"
    raise ShardfoldError(f"no argument is named {query}{unnamed}; {hint}")


def _is_within(name: str, query: str) -> bool:
    """`params` also means `params['w']`, and either kind of quote will do."""
    name, query = name.replace('"', "'"), query.replace('"', "'")
    return name == query or name.startswith((f"{query}[", f"{query}."))


def _printed_as(graph: Graph, names: ValueNames, query: re.Match[str]) -> list[Value]:
    """Several, if the op has several results, or sibling regions reuse the name."""
    named = [each for each in graph.functions if each.has_body and query["function"] in _names_of(each)]
    functions = named if query["function"] else graph.entry_functions()
    if not functions:
        known = [function.name for function in graph.functions if function.has_body]
        close = difflib.get_close_matches(query["function"] or "", known, n=3, cutoff=0)
        raise ShardfoldError(f"the module defines no function @{query['function']}; it has @{', @'.join(close)}")
    found = []
    for function in functions:
        wanted = f"@{function.name}:{query['value']}"
        for value in _values_of(function):
            name = names.of(value)
            if wanted + (query["index"] or "") in (name, name.partition("#")[0]):
                found.append(value)
    if not found:
        raise ShardfoldError(
            f"@{functions[0].name} has no value {query['value']}{query['index'] or ''}; MLIR renames values as it"
            " reads them, so for a file that it did not print, give the line instead, as FILE:LINE"
        )
    return found


def _names_of(function: Function) -> list[str]:
    original = function.handle.attributes.get(ORIGINAL_NAME)
    return [function.name, original.value] if original else [function.name]


def values_on_line(graph: Graph, file: str, line: int) -> list[Value]:
    """What that line defines, or else what the functions that it calls do."""

    def matches(places: Callable[[Value], Iterable[Place | None]]) -> list[Value]:
        verdicts: dict[int, bool] = {}  # many ops share a location
        found = []
        for value in values:
            key = hash(value.location.attr)
            if key not in verdicts:
                verdicts[key] = any(p and p.line == line and is_same_file(file, p.file) for p in places(value))
            if verdicts[key]:
                found.append(value)
        return found

    functions = [function for function in graph.functions if function.has_body]
    values = [value for each in functions for value in _values_of(each) if value.op or isinstance(value, Argument)]
    return matches(lambda value: [source_of(value)]) or matches(lambda value: places_of(value.location))


def _values_of(function: Function) -> list[Value]:
    values: list[Value] = [*function.body.arguments]
    for op in function.body.walk():
        values += op.results
        values += [argument for region in op.regions for argument in region.arguments]
    return [*values, *function.results]
