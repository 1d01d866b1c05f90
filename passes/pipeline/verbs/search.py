"""`optimize` and `plan`: one search, with more or less of the program pinned."""

from collections.abc import Mapping

from shardfold.dialect import ops
from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError, Warn
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Sharding
from shardfold.passes.cost.estimate import estimate
from shardfold.passes.forms.conversion import rewriting_to
from shardfold.passes.graph.nodes import Graph
from shardfold.passes.graph.program import main_function, main_mesh
from shardfold.passes.pipeline.verbs.propagate import propagate_module
from shardfold.passes.planning.advice import Adviser
from shardfold.passes.planning.demands import drop_inner_annotations
from shardfold.passes.planning.description import describe, describe_overflow, notices_of
from shardfold.passes.planning.meshes import (
    check_device_count,
    declare_mesh,
    move_to_mesh,
    names_axes,
    parse_mesh,
    shapes_for,
)
from shardfold.passes.planning.outcome import Figures, Outcome
from shardfold.passes.planning.planner import Planner, Unplannable, another_graph
from shardfold.passes.planning.setting import Setting
from shardfold.passes.shardy.exporting.pipeline import export_graph
from shardfold.passes.shardy.importing.pipeline import import_graph
from shardfold.passes.shardy.inlined_order import propagate_as_inlined
from shardfold.passes.shardy.xla_view import import_inlined, propagate_as_xla

_MODEL_ERROR = 0.02
"""A smaller predicted gain may be none."""


def optimize_module(
    module: ir.Operation,
    setting: Setting,
    warn: Warn,
    *,
    hints: bool = False,
    advise: bool = False,
    only_advice: bool = False,
    form: str = "sdy",
) -> Outcome:
    notices: list[str] = []
    try:
        with rewriting_to(module, form) as graph:
            original = _figures_as_given(module, setting) if hints else None
            arguments = _propagated_arguments(graph, setting)
            if hints:
                drop_inner_annotations(graph)
            elif _is_mostly_constrained(graph):
                notices.append(
                    "nearly every op has a sharding constraint, as on a mesh with Explicit axes, which leaves little"
                    " to choose; to treat those as hints, give --constraints-as-hints (constraints_as_hints=True)"
                )
            planner = Planner(graph, setting)
            before, mesh = original or Figures.of(planner.baseline), planner.mesh
            limit = setting.memory or max(setting.hardware.memory, before.peak_memory_bytes)
            notices += notices_of(planner.baseline, setting)
            if mesh.device_count == 1:
                raise Unplannable("the module has no mesh of several devices; `shardfold plan` can choose one")
            planner.pin((value, arguments.get(value.index, value.sharding)) for value in planner.main.body.arguments)
            trial = planner.search([[mesh]], limit)
            after = Figures.of(trial.estimate)
            if before.peak_memory_bytes <= limit:
                if after.peak_memory_bytes > limit or after.step_seconds >= (1 - _MODEL_ERROR) * before.step_seconds:
                    raise Unplannable("no plan that fits gains more than the cost model's error of 2%")
            elif after.peak_memory_bytes > limit:
                raise ShardfoldError(describe_overflow(planner, trial, limit))
            advice = None
            # Advice adds to the original, so it cannot undo constraints, and it aims at time alone.
            if (advise or only_advice) and not hints and after.step_seconds < before.step_seconds:
                adviser = Adviser(planner, trial.estimate)
                pins, share = adviser.choose()
                advice = adviser.describe(pins, share)
            outcome = describe(planner, trial, before, limit, advice, notices)
            if only_advice and advice:
                raise _AdviceOnly
            setting.rules.attach_user_rules(graph)
            return outcome
    except _AdviceOnly:
        with rewriting_to(module, form) as graph:
            adviser.apply(graph, pins)
        return outcome
    except Unplannable as reason:
        if before.peak_memory_bytes > limit:
            raise ShardfoldError(f"the module does not fit in memory as it is, and {reason}") from None
        propagate_module(module, setting.rules, warn, form)
        notices.append(f"the result is what `propagate` gives: {reason}")
        return Outcome(setting.hardware.name, mesh, limit, before, before, is_planned=False, notices=tuple(notices))


class _AdviceOnly(Exception):
    """Leaves the graph that holds the plan unwritten."""


def plan_module(
    module: ir.Operation,
    setting: Setting,
    *,
    mesh: str | Mapping[str, int] | None = None,
    devices: int | None = None,
    ignore_annotations: bool = False,
    form: str = "sdy",
) -> Outcome:
    if mesh is not None and devices is not None:
        raise ShardfoldError("give either a mesh or a number of devices, and not both")
    if devices is not None:
        check_device_count(devices, "the number of devices")
    wanted = None if mesh is None else parse_mesh(mesh)
    limit = setting.memory or setting.hardware.memory
    with rewriting_to(module, form) as graph:
        original = _figures_as_given(module, setting) if ignore_annotations else None
        if ignore_annotations:
            _drop_annotations(graph)
        meshes = _meshes_to_try(graph, setting, wanted, devices)
        planner = Planner(graph, setting)
        try:
            trial = planner.search(meshes, limit)
        except Unplannable as reason:
            raise ShardfoldError(f"cannot plan: {reason}") from None
        if trial.peak_bytes > limit:
            raise ShardfoldError(describe_overflow(planner, trial, limit))
        chosen = trial.model.parts.mesh
        if chosen != planner.mesh:
            graph.map_shardings(lambda sharding: sharding.replace(mesh=chosen) if sharding.mesh.axes else sharding)
            graph.meshes[chosen.name or ""] = chosen
        before = original or Figures.of(planner.baseline)
        outcome = describe(planner, trial, before, limit, None, notices_of(trial.estimate, setting))
        setting.rules.attach_user_rules(graph)
        declare_mesh(graph, chosen)
    return outcome


def _meshes_to_try(graph: Graph, setting: Setting, mesh: Mesh | None, devices: int | None) -> list[list[Mesh]]:
    """Moves the graph to the first of them."""
    own = main_mesh(graph)
    if devices and names_axes(graph):
        if devices != own.device_count:
            raise ShardfoldError(
                f"the annotations are for a mesh of {own}, and not for {devices} devices; give a mesh that has their"
                " axes, or ignore the annotations"
            )
    elif devices:
        line = move_to_mesh(graph, shapes_for(devices, setting.hardware, None)[0][0])
        return [[line], shapes_for(devices, setting.hardware, line.name)[1]]
    if not (mesh or own.axes):
        raise ShardfoldError("the module has no mesh; give one, such as --mesh data=8,model=4, or --devices 32")
    return [[move_to_mesh(graph, mesh or own)]]


def _drop_annotations(graph: Graph) -> None:
    drop_inner_annotations(graph)
    for function in graph.entry_functions():
        for value in (*function.body.arguments, *function.results):
            value.sharding = None


def _figures_as_given(module: ir.Operation, setting: Setting) -> Figures:
    with another_graph(module) as graph:
        import_inlined(graph)
        propagate_as_xla(graph, setting.rules)
        return Figures.of(estimate(graph, setting.rules, setting.hardware, assumed_trips=setting.assumed_trips))


def _propagated_arguments(graph: Graph, setting: Setting) -> dict[int, Sharding | None]:
    """What `propagate` gives main's arguments, so that data is placed alike whichever rewrite runs."""
    main = main_function(graph)
    arguments = main.body.arguments if main else []
    if all(not value.type.rank or (value.sharding and value.sharding.is_closed) for value in arguments):
        return {}
    with another_graph(graph.module) as twin:
        import_graph(twin)
        propagate_as_inlined(twin, setting.rules)
        export_graph(twin, setting.rules, like_shardy=False)
        return {value.index: value.sharding for function in twin.entry_functions() for value in function.body.arguments}


def _is_mostly_constrained(graph: Graph) -> bool:
    constraints = len(graph.landmarks(ops.CONSTRAINT))
    tensors = sum(1 for op in graph.walk() if op.results and op.results[0].type.rank) - constraints
    return constraints >= max(4, tensors // 2)
