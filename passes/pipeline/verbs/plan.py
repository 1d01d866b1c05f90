"""`plan`: the search, free to place the arguments, to choose the mesh, and to choose among clusters."""

import math
from collections.abc import Mapping
from dataclasses import replace

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.sharding import Layout, Sharding
from shardfold.dialect.units import format_bytes, format_seconds
from shardfold.passes.forms.conversion import rewriting_to
from shardfold.passes.forms.reading.normalization import normalize
from shardfold.passes.forms.reading.shapes import require_static_arguments
from shardfold.passes.graph.composites import open_composites
from shardfold.passes.graph.ir_editing import cloned
from shardfold.passes.graph.lifetime import reading
from shardfold.passes.graph.nodes import Graph
from shardfold.passes.graph.program import main_function, main_mesh
from shardfold.passes.graph.twins import scratch_twin
from shardfold.passes.pipeline.search_options import PlanOptions
from shardfold.passes.pipeline.verbs.confirming import confirmed
from shardfold.passes.pipeline.verbs.search import figures_of, with_written_peak
from shardfold.passes.planning.demands import drop_inner_annotations
from shardfold.passes.planning.description import describe, describe_overflow, notices_of
from shardfold.passes.planning.dissolving import dissolve_manual_computations
from shardfold.passes.planning.explicit_axes import drop_type_constraints, mark_as_rewritten
from shardfold.passes.planning.manual import manual_computations
from shardfold.passes.planning.meshes import (
    MeshRefused,
    check_device_count,
    declare_mesh,
    meshes_to_try,
    names_axes,
    parse_mesh,
)
from shardfold.passes.planning.outcome import Candidate, Figures, Outcome
from shardfold.passes.planning.planner import Planner, Unplannable
from shardfold.passes.planning.search import Trial
from shardfold.passes.planning.setting import Progress, Setting, no_progress
from shardfold.passes.planning.sharing.parameters import Slot
from shardfold.passes.planning.summary import candidate_table
from shardfold.passes.shardy.xla_view import inline_calls

_MOST_DOUBLINGS = 4
_LARGEST_CLUSTER = 1 << 15  # that we would suggest
_STILL_SHRINKING = 0.9  # of the peak, when the devices double


def plan_module(
    module: ir.Operation,
    options: PlanOptions,
    form: str = "sdy",
    progress: Progress = no_progress,
    placed: Mapping[Slot, Layout] | None = None,
) -> Outcome:
    """`placed` fixes the layouts of some arguments and results. The caller has to show the outcome's notices."""
    options, *others = alternatives = options.alternatives()
    if others:
        options, clusters = _smallest_cluster(module, alternatives, progress)
        return replace(plan_module(module, options, form, progress, placed), clusters=clusters)
    setting = replace(options.setting(), progress=progress)
    if options.compile:
        return confirmed(lambda plain: plan_module(module, plain, form, progress), module, options, setting, form)
    with rewriting_to(module, form) as graph, scratch_twin(graph) as as_read:
        run = _Run(graph, options, setting, placed)
        planner, trial, limit = run.planner, run.trial, setting.memory_limit
        if trial.peak_bytes > limit:
            remedy = _enough_devices(as_read, options, run.candidate(trial), progress)
            raise ShardfoldError(describe_overflow(planner, trial, limit) + remedy)
        before = run.baseline or figures_of(as_read, setting)
        outcome = describe(planner, trial, before, limit, None, notices_of(trial.estimate, setting))
        meshes = tuple(map(run.candidate, planner.ranking)) if len(planner.ranking) > 1 else ()
        setting.rules.attach_user_rules(graph)
        outcome = replace(outcome, meshes=meshes, hint_count=run.hint_count, decisions=planner.write(trial.plan))
        declare_mesh(graph, trial.plan.mesh)
    mark_as_rewritten(module)
    return with_written_peak(outcome, module, setting)


class _Run:
    """One search, for one number of one kind of device. It edits the graph, but writes no plan into it."""

    def __init__(
        self, graph: Graph, options: PlanOptions, setting: Setting, placed: Mapping[Slot, Layout] | None = None
    ) -> None:
        devices = None if options.devices is None else check_device_count(options.devices, "the number of devices")
        if options.mesh is not None and devices is not None:
            raise ShardfoldError("give either a mesh or a number of devices, and not both")
        # A JAX mesh gives its shape.
        wanted = None if options.mesh is None else parse_mesh(getattr(options.mesh, "shape", options.mesh))
        if options.ignore_annotations:
            _drop_annotations(graph, setting)
        self.hint_count = drop_type_constraints(graph)
        meshes = meshes_to_try(graph, setting.hardware, wanted, devices)
        setting.hardware.check(*meshes)
        _place(graph, placed or {})
        is_bare = not names_axes(graph)
        self.planner = planner = Planner(graph, setting)
        is_changed = options.ignore_annotations or self.hint_count or placed
        self.baseline = None if is_changed else Figures.of(planner.baseline)
        try:
            self.trial = planner.search(meshes, setting.memory_limit, may_add_axes=is_bare and devices is not None)
        except Unplannable as reason:
            raise ShardfoldError(f"cannot plan: {reason}") from None
        shared_out = planner.variables.unsplit_flops() / meshes[0].device_count
        self._needed_flops = math.inf if manual_computations(graph) else shared_out

    def candidate(self, trial: Trial) -> Candidate:
        setting, figures = self.planner.setting, Figures.of(trial.estimate)
        possible = figures.step_seconds * setting.hardware.flops
        share = min(figures.flops, self._needed_flops) / possible if possible else 0
        return Candidate(setting.hardware.name, trial.plan.mesh, figures, share, setting.memory_limit)


def _tried(as_read: Graph, options: PlanOptions, progress: Progress) -> Candidate:
    with scratch_twin(as_read) as graph:
        run = _Run(graph, options, replace(options.setting(), progress=progress))
        return run.candidate(run.trial)


def _smallest_cluster(
    module: ir.Operation, alternatives: list[PlanOptions], progress: Progress
) -> tuple[PlanOptions, tuple[Candidate, ...]]:
    """The one with the fewest devices that fits, and of those the quickest; and what each would give."""
    require_static_arguments(module)
    normalize((copy := cloned(module)).operation)
    with reading(copy.operation) as as_read:
        open_composites(as_read)
        clusters = tuple(_tried(as_read, each, progress) for each in alternatives)
        pairs = list(zip(alternatives, clusters))
        if fitting := [pair for pair in pairs if pair[1].fits]:
            chosen, _ = min(fitting, key=lambda pair: (pair[1].mesh.device_count, pair[1].figures.step_seconds))
            return chosen, clusters
        nearest = min(pairs, key=lambda pair: pair[1].overflow)
        table = "\n".join(candidate_table(clusters))
        raise ShardfoldError(f"no plan fits on any of these:\n{table}{_enough_devices(as_read, *nearest, progress)}")


def _enough_devices(as_read: Graph, options: PlanOptions, failed: Candidate, progress: Progress) -> str:
    """The last line of an error. It doubles the devices, from the fewest among which the peak could be shared out."""
    devices = failed.mesh.device_count << math.ceil(math.log2(failed.overflow))
    proviso = "" if options.ignore_annotations else " with the annotations ignored"
    hardware = replace(options.setting().hardware, topology=(), slices=None, axis_bandwidth=())
    options = replace(options, hardware=hardware, mesh=None, topology=None, slices=None, ignore_annotations=True)
    last = None
    for count in (devices << n for n in range(_MOST_DOUBLINGS) if devices << n <= _LARGEST_CLUSTER):
        progress(f"trying {count:,} devices")
        try:
            last = _tried(as_read, replace(options, devices=count), progress)
        except MeshRefused:
            break
        if last.fits:
            peak, time = format_bytes(last.figures.peak_memory_bytes), format_seconds(last.figures.step_seconds)
            return f"\nit fits on {count:,} devices of {last.hardware}{proviso}: {last.mesh}, {peak}, a modelled {time}"
        if last.overflow > _STILL_SHRINKING * failed.overflow:
            break
        failed = last
    if last is None:
        return ""
    peak = format_bytes(last.figures.peak_memory_bytes)
    return f"\nnor does it fit on {last.mesh.device_count:,} devices{proviso}, where it needs {peak}"


def _place(graph: Graph, placed: Mapping[Slot, Layout]) -> None:
    main, mesh = main_function(graph), main_mesh(graph)
    for (is_result, position), layout in placed.items():
        assert main is not None
        value = main.results[position] if is_result else main.body.arguments[position]
        value.sharding = Sharding.of_layout(mesh, layout)


def _drop_annotations(graph: Graph, setting: Setting) -> None:
    if manual_computations(graph):
        inline_calls(graph)
        dissolve_manual_computations(graph, setting.rules)
    drop_inner_annotations(graph)
    for function in graph.entry_functions():
        for value in (*function.body.arguments, *function.results):
            value.sharding = None
