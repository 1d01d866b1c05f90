"""Gives a function the arguments and the documentation of a declaration of options."""

import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from shardfold.dialect.bindings import ir
from shardfold.passes.pipeline.options import options_of

Fields = ParamSpec("Fields")
Options = TypeVar("Options")
Returned = TypeVar("Returned")


def taking(
    declaration: Callable[Fields, Options], verb: Callable[[ir.Module, Options], Returned], name: str
) -> Callable[Concatenate[ir.Module, Fields], Returned]:
    """`verb`, with the options spread out as arguments."""

    def spread(module: ir.Module, *args: Fields.args, **kwargs: Fields.kwargs) -> Returned:
        return verb(module, declaration(*args, **kwargs))

    own = inspect.signature(verb)
    parameters = [own.parameters["module"], *inspect.signature(declaration).parameters.values()]
    entries = [f"    {each.field}: {each.help}" for each in options_of(cast(Any, declaration)).values()]
    spread.__doc__ = "\n".join([inspect.getdoc(verb) or "", "", "Args:", "    module: From any context.", *entries])
    spread.__name__, spread.__qualname__, spread.__module__ = name, name, verb.__module__
    vars(spread)["__signature__"] = own.replace(parameters=parameters)
    return cast(Callable[Concatenate[ir.Module, Fields], Returned], spread)
