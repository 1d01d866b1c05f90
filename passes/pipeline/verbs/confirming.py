"""`--compile` for `optimize` and `plan`: the compiler has the last word on a rewrite."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.units import format_bytes, format_seconds
from shardfold.passes.compiling.measure import Snapshot, measure
from shardfold.passes.compiling.records import Compiled
from shardfold.passes.compiling.targets import compiler_name, require_compiler
from shardfold.passes.forms.conversion import rewriting_to
from shardfold.passes.graph.ir_editing import cloned, restored_on_failure
from shardfold.passes.graph.program import main_function
from shardfold.passes.pipeline.search_options import PlanOptions, SearchOptions
from shardfold.passes.pipeline.verbs.propagate import propagate_module
from shardfold.passes.planning.outcome import Outcome
from shardfold.passes.planning.setting import Setting

Options = TypeVar("Options", bound=SearchOptions)

_LEAST_GAIN = 0.01
"""The schedule is the compiler's, but its times are still modelled."""


class _Rejected(Exception):
    """Undoes the rewrite, and says why."""


def confirmed(
    search: Callable[[Options], Outcome], module: ir.Operation, options: Options, setting: Setting, form: str
) -> Outcome:
    """Runs a search that rewrites the module, and keeps its result only if that fits and wins when compiled."""
    require_compiler(setting.hardware)
    original = Snapshot.of(module)
    try:
        with restored_on_failure(module):
            outcome = replace(_searched(search, replace(options, compile=False)), memory_limit=setting.memory_limit)
            mesh_was_given = isinstance(options, PlanOptions) and options.mesh is not None
            # A plan for other devices, or for a mesh that the user chose, has no original to go back to.
            has_rival = original.mesh.axes == outcome.mesh.axes or (
                original.mesh.device_count == outcome.mesh.device_count and not mesh_was_given
            )
            before = _compiled(original, setting, "the original") if has_rival else None
            after = _compiled(Snapshot.of(module), setting, "the rewrite") if outcome.is_planned else before
            if outcome.is_planned and isinstance(before, Compiled) and (flaw := _flaw(before, after, setting)):
                raise _Rejected(flaw)
            if not isinstance(after, Compiled):
                raise ShardfoldError(str(after))
            notices = [f"there is no original to compare with: {before}"] if isinstance(before, str) else []
            notices += _overflow_notices(after, setting)
            known = before if isinstance(before, Compiled) else None
            return replace(outcome, notices=(*outcome.notices, *notices), compiled_before=known, compiled_after=after)
    except _Rejected as flaw:
        assert isinstance(before, Compiled)
        notices = [f"the result is what `propagate` gives: {flaw}", *_overflow_notices(before, setting)]
        kept = _propagated(module, setting, form, replace(outcome, mesh=original.mesh))
        return replace(kept, notices=tuple(notices), compiled_before=before, compiled_after=before)


def _searched(search: Callable[[Options], Outcome], options: Options) -> Outcome:
    try:
        return search(options)
    except ShardfoldError:
        if options.memory is None:
            raise
    # What our estimate refuses may fit when compiled. Any other error comes again.
    return search(replace(options, memory=None))


def _compiled(snapshot: Snapshot, setting: Setting, what: str) -> Compiled | str:
    """The figures, or why there are none."""
    setting.progress(f"compiling {what}")
    try:
        return measure(snapshot, setting.hardware, setting.memory, setting.assumed_trips)
    except ShardfoldError as error:
        return str(error.args[0])


def _flaw(before: Compiled, after: Compiled | str | None, setting: Setting) -> str | None:
    """Why the original is the better of the two, if it is. To come nearer to fitting goes before speed."""
    if not isinstance(after, Compiled):
        return f"the rewrite fails where the original does not. {after}"
    limit, start = setting.memory_limit, f"by {after.compiler}, the rewrite"
    was, now = max(before.peak_memory_bytes, limit), max(after.peak_memory_bytes, limit)
    if now > was:
        return f"{start} needs {format_bytes(now)}, over the limit of {format_bytes(limit)}"
    if now == was and after.step_seconds >= (1 - _LEAST_GAIN) * before.step_seconds:
        times = f"{format_seconds(after.step_seconds)} against {format_seconds(before.step_seconds)}"
        return f"{start} does not win: its modelled step takes {times}"
    return None


def _overflow_notices(result: Compiled, setting: Setting) -> list[str]:
    """Only a limit that the user gave is a reason to fail."""
    if result.peak_memory_bytes <= setting.memory_limit:
        return []
    needs, limit = format_bytes(result.peak_memory_bytes), format_bytes(setting.memory_limit)
    message = f"nothing fits in {limit} by {compiler_name(setting.hardware)}: the leanest program tried needs {needs}"
    if setting.memory:
        raise ShardfoldError(message)
    return [message]


def _propagated(module: ir.Operation, setting: Setting, form: str, searched: Outcome) -> Outcome:
    # The search has already warned of what propagation would.
    propagate_module(module, setting.rules, lambda message, location: None, form)
    copy = cloned(module)
    with rewriting_to(copy.operation, "sdy") as graph:
        main = main_function(graph)
        assert main
        arguments, results = ([value.sharding for value in values] for values in (main.body.arguments, main.results))
    figures = searched.before
    return Outcome(
        searched.hardware,
        searched.mesh,
        searched.memory_limit,
        figures,
        figures,
        is_planned=False,
        notices=(),
        argument_shardings=tuple(arguments),
        result_shardings=tuple(results),
    )
