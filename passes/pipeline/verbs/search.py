"""`optimize`: the search, with the mesh and the arguments as they are."""

from dataclasses import replace

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError, Warn, ignore_warning
from shardfold.dialect.sharding import Sharding
from shardfold.dialect.units import format_bytes
from shardfold.passes.cost.estimate import Estimate, estimate
from shardfold.passes.forms.conversion import rewriting_to
from shardfold.passes.forms.reading import normalize
from shardfold.passes.graph.composites import open_composites
from shardfold.passes.graph.ir_editing import cloned
from shardfold.passes.graph.lifetime import reading
from shardfold.passes.graph.nodes import Graph
from shardfold.passes.graph.program import main_function
from shardfold.passes.graph.twins import scratch_twin, swap
from shardfold.passes.pipeline.search_options import AdvisedOptions, OptimizeOptions
from shardfold.passes.pipeline.verbs.confirming import confirmed
from shardfold.passes.pipeline.verbs.propagate import propagate_graph_as_read
from shardfold.passes.planning.advice import Adviser
from shardfold.passes.planning.costly_constraints import costly_constraints
from shardfold.passes.planning.demands import drop_inner_annotations
from shardfold.passes.planning.description import describe, describe_overflow, notices_of
from shardfold.passes.planning.doubt import MODEL_ERROR, Exposure, doubtful_seconds, exposure_of
from shardfold.passes.planning.explicit_axes import drop_type_constraints, mark_as_rewritten
from shardfold.passes.planning.outcome import CostlyConstraint, Figures, Outcome
from shardfold.passes.planning.planner import Planner, Unplannable
from shardfold.passes.planning.setting import Progress, Setting, no_progress
from shardfold.passes.shardy.xla_view import import_inlined, propagate_as_xla


def optimize_module(
    module: ir.Operation, options: OptimizeOptions, warn: Warn, form: str = "sdy", progress: Progress = no_progress
) -> Outcome:
    """Only a limit that the user gave is a reason to fail. The caller has to show the outcome's notices."""
    setting = replace(options.setting(), progress=progress)
    if options.compile:
        return confirmed(
            lambda plain: optimize_module(module, plain, warn, form, progress), module, options, setting, form
        )
    with rewriting_to(module, form) as graph, scratch_twin(graph) as as_read:
        outcome = _optimize_graph(graph, as_read, options, setting, warn)
    mark_as_rewritten(module)
    return with_written_peak(outcome, module, setting)


def _optimize_graph(graph: Graph, as_read: Graph, options: OptimizeOptions, setting: Setting, warn: Warn) -> Outcome:
    limit = setting.memory_limit
    wants_advice = options.only_advice or (isinstance(options, AdvisedOptions) and options.advice)
    if options.constraints_as_hints:
        drop_inner_annotations(graph)
        # They may have been all that used some other mesh.
        graph.source_shardings = dict.fromkeys(value.sharding for value in graph.values() if value.sharding)
    hint_count = drop_type_constraints(graph)
    has_hints = options.constraints_as_hints or hint_count > 0
    planner = Planner(graph, setting)
    before, exposure = _as_given(as_read, setting) if has_hints else _summed_up(planner.baseline)
    mesh, notices = planner.mesh, notices_of(planner.baseline, setting)
    setting.hardware.check(mesh)
    costly: tuple[CostlyConstraint, ...] = ()
    try:
        if mesh.device_count == 1:
            raise Unplannable("the module has no mesh of several devices; `shardfold plan` can choose one")
        if options.only_advice and has_hints:
            raise Unplannable("advice only adds constraints, and so cannot undo those that were taken as hints")
        arguments = _propagated_arguments(as_read, setting)
        planner.demand((value, arguments.get(value.index, value.sharding)) for value in planner.main.body.arguments)
        trial = planner.search([mesh], limit)
        after = Figures.of(trial.estimate)
        if setting.memory and min(before.peak_memory_bytes, after.peak_memory_bytes) > limit:
            raise ShardfoldError(describe_overflow(planner, trial, limit))
        doubt = doubtful_seconds(exposure, exposure_of(trial.estimate), before.step_seconds, setting.hardware)
        objection = _objection(before, after, doubt, limit)
        if wants_advice and not options.only_advice:
            costly = costly_constraints(planner, before if objection else after, limit)
        if objection:
            raise Unplannable(objection)
        adviser = Adviser(planner, trial, as_read, thorough=options.only_advice)
        is_quicker = after.step_seconds < (1 - MODEL_ERROR) * before.step_seconds
        advice = adviser.advise() if wants_advice and is_quicker and not has_hints else None
        if options.only_advice and advice is None:
            raise Unplannable("advice aims at time, and the plan saves only memory")
        if options.only_advice and advice and not advice.constraints:
            raise Unplannable("no short list of constraints was found that gains more than the cost model's error")
    except Unplannable as reason:
        if setting.memory and before.peak_memory_bytes > limit:
            raise ShardfoldError(f"the module does not fit in memory as it is, and {reason}") from None
        swap(graph, as_read)
        propagate_graph_as_read(graph, setting.rules, warn)
        notices.append(f"the result is what `propagate` gives: {reason}")
        if before.peak_memory_bytes > limit:
            notices.append(_overflow_notice("the result", before, limit))
        kept = Outcome(setting.hardware.name, mesh, limit, before, before, is_planned=False, notices=tuple(notices))
        return replace(kept, costly_constraints=costly)
    if after.peak_memory_bytes > limit:
        notices.append(_overflow_notice("this is the leanest plan found, and it", after, limit))
    outcome = replace(
        describe(planner, trial, before, limit, advice, notices), hint_count=hint_count, costly_constraints=costly
    )
    if options.only_advice:
        swap(graph, as_read)
        adviser.apply(graph)
        outcome = replace(outcome, islands=(), is_staged=False)
    else:
        setting.rules.attach_user_rules(graph)
        outcome = replace(outcome, decisions=planner.write(trial.plan))
    return outcome


def _objection(before: Figures, after: Figures, doubt: float, limit: float) -> str | None:
    """Why the plan is not worth writing, if it is not. To come nearer to fitting goes before speed."""
    was, now = max(before.peak_memory_bytes, limit), max(after.peak_memory_bytes, limit)
    is_leaner = now < was and (now == limit or now < (1 - MODEL_ERROR) * was)
    error = max(MODEL_ERROR, doubt / (before.step_seconds or 1))
    is_quicker = now <= was and after.step_seconds < (1 - error) * before.step_seconds
    plans = "no plan that fits gains" if was == limit else "no plan saves"
    return None if is_leaner or is_quicker else f"{plans} more than the cost model's error of {error:.0%}"


def _overflow_notice(subject: str, figures: Figures, limit: float) -> str:
    needs = format_bytes(figures.peak_memory_bytes)
    return f"the program does not fit in a device's {format_bytes(limit)}: {subject} needs {needs}"


def figures_of(graph: Graph, setting: Setting) -> Figures:
    """Of a graph as read, which this uses up."""
    return Figures.of(_estimate_as_read(graph, setting))


def _estimate_as_read(graph: Graph, setting: Setting) -> Estimate:
    import_inlined(graph)
    propagate_as_xla(graph, setting.rules, setting.hardware.back_end)
    return estimate(graph, setting.rules, setting.hardware, assumed_trips=setting.assumed_trips)


def _summed_up(total: Estimate) -> tuple[Figures, Exposure]:
    return Figures.of(total), exposure_of(total)


def _as_given(as_read: Graph, setting: Setting) -> tuple[Figures, Exposure]:
    with scratch_twin(as_read) as graph:
        return _summed_up(_estimate_as_read(graph, setting))


def with_written_peak(outcome: Outcome, module: ir.Operation, setting: Setting) -> Outcome:
    """The peak that `report` gives for the rewritten module. An island has ops of its own there, which fuse."""
    if not any(decision.is_island for decision in (outcome.decisions or {}).values()):
        return outcome
    normalize((copy := cloned(module)).operation)
    with reading(copy.operation) as graph:
        open_composites(graph)
        after = outcome.after._replace(peak_memory_bytes=figures_of(graph, setting).peak_memory_bytes)
        graph.arena.release()
    is_news = outcome.after.peak_memory_bytes <= outcome.memory_limit < after.peak_memory_bytes
    notices = (_overflow_notice("as it is written, the plan", after, outcome.memory_limit),) if is_news else ()
    return replace(outcome, after=after, notices=outcome.notices + notices)


def _propagated_arguments(as_read: Graph, setting: Setting) -> dict[int, Sharding | None]:
    """What `propagate` gives main's arguments, so that data is placed alike whichever rewrite runs."""
    main = main_function(as_read)
    arguments = main.body.arguments if main else []
    if all(not value.type.rank or (value.sharding and value.sharding.is_closed) for value in arguments):
        return {}
    with scratch_twin(as_read) as graph:
        propagate_graph_as_read(graph, setting.rules, ignore_warning)
        return {
            value.index: value.sharding for function in graph.entry_functions() for value in function.body.arguments
        }
