"""`plan`: the search, free to place the arguments and to choose the mesh."""

from collections.abc import Mapping
from dataclasses import replace

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout, Sharding
from shardfold.passes.forms.conversion import rewriting_to
from shardfold.passes.graph.nodes import Graph
from shardfold.passes.graph.program import main_function, main_mesh
from shardfold.passes.graph.twins import scratch_twin
from shardfold.passes.pipeline.search_options import PlanOptions
from shardfold.passes.pipeline.verbs.confirming import confirmed
from shardfold.passes.pipeline.verbs.search import figures_as_given
from shardfold.passes.planning.demands import drop_inner_annotations
from shardfold.passes.planning.description import describe, describe_overflow, notices_of
from shardfold.passes.planning.explicit_axes import drop_type_constraints, mark_as_rewritten
from shardfold.passes.planning.meshes import (
    check_device_count,
    declare_mesh,
    move_to_mesh,
    names_axes,
    parse_mesh,
    shapes_for,
)
from shardfold.passes.planning.outcome import Figures, Outcome
from shardfold.passes.planning.planner import Planner, Unplannable
from shardfold.passes.planning.setting import Progress, Setting, no_progress
from shardfold.passes.planning.sharing.parameters import Slot


def plan_module(
    module: ir.Operation,
    options: PlanOptions,
    form: str = "sdy",
    progress: Progress = no_progress,
    placed: Mapping[Slot, Layout] | None = None,
) -> Outcome:
    """`placed` fixes the layouts of some arguments and results. The caller has to show the outcome's notices."""
    setting = replace(options.setting(), progress=progress)
    if options.compile:
        return confirmed(lambda plain: plan_module(module, plain, form, progress), module, options, setting, form)
    limit, devices = setting.memory_limit, options.devices
    if options.mesh is not None and devices is not None:
        raise ShardfoldError("give either a mesh or a number of devices, and not both")
    if devices is not None:
        check_device_count(devices, "the number of devices")
    # A JAX mesh gives its shape.
    wanted = None if options.mesh is None else parse_mesh(getattr(options.mesh, "shape", options.mesh))
    with rewriting_to(module, form) as graph, scratch_twin(graph) as as_read:
        if options.ignore_annotations:
            _drop_annotations(graph)
        hint_count = drop_type_constraints(graph)
        original = figures_as_given(as_read, setting) if options.ignore_annotations or hint_count or placed else None
        is_free = bool(devices) and not names_axes(graph)
        meshes = _meshes_to_try(graph, setting, wanted, devices)
        setting.hardware.check(*meshes)
        _place(graph, placed or {})
        planner = Planner(graph, setting)
        try:
            trial = planner.search(meshes, limit, may_add_axes=is_free)
        except Unplannable as reason:
            raise ShardfoldError(f"cannot plan: {reason}") from None
        if trial.peak_bytes > limit:
            raise ShardfoldError(describe_overflow(planner, trial, limit))
        before = original or Figures.of(planner.baseline)
        outcome = describe(planner, trial, before, limit, None, notices_of(trial.estimate, setting))
        setting.rules.attach_user_rules(graph)
        outcome = replace(outcome, decisions=planner.write(trial.plan))
        declare_mesh(graph, trial.plan.mesh)
    mark_as_rewritten(module)
    return replace(outcome, hint_count=hint_count)


def _meshes_to_try(graph: Graph, setting: Setting, mesh: Mesh | None, devices: int | None) -> list[Mesh]:
    """Moves the graph to the first of them."""
    own = main_mesh(graph)
    if devices and names_axes(graph):
        if devices != own.device_count:
            raise ShardfoldError(
                f"the annotations are for a mesh of {own}, and not for {devices} devices; give a mesh that has their"
                " axes, or ignore the annotations"
            )
    elif devices:
        line = move_to_mesh(graph, shapes_for(devices, setting.hardware, None)[0])
        return shapes_for(devices, setting.hardware, line.name)
    if not (mesh or own.axes):
        raise ShardfoldError("the module has no mesh; give one, such as --mesh data=8,model=4, or --devices 32")
    return [move_to_mesh(graph, mesh or own)]


def _place(graph: Graph, placed: Mapping[Slot, Layout]) -> None:
    main, mesh = main_function(graph), main_mesh(graph)
    for (is_result, position), layout in placed.items():
        assert main is not None
        value = main.results[position] if is_result else main.body.arguments[position]
        value.sharding = Sharding.of_layout(mesh, layout)


def _drop_annotations(graph: Graph) -> None:
    drop_inner_annotations(graph)
    for function in graph.entry_functions():
        for value in (*function.body.arguments, *function.results):
            value.sharding = None
