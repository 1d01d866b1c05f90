"""Makes the record of a plan, for its file and its code, from what `optimize` or `plan` found."""

from collections.abc import Sequence
from typing import Any

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.sharding import Sharding
from shardfold.passes.cost.estimate import estimate
from shardfold.passes.cost.hardware.files import table_of
from shardfold.passes.forms.reading import normalize
from shardfold.passes.graph.composites import open_composites
from shardfold.passes.graph.ir_editing import boundary_of, cloned
from shardfold.passes.graph.lifetime import reading
from shardfold.passes.graph.naming import ValueNames
from shardfold.passes.graph.nodes import Function, Graph, Value
from shardfold.passes.graph.program import main_function
from shardfold.passes.pipeline.search_options import OptimizeOptions, PlanOptions
from shardfold.passes.pipeline.verbs.follow import set_boundary
from shardfold.passes.planning.demands import drop_inner_annotations
from shardfold.passes.planning.explicit_axes import drop_type_constraints
from shardfold.passes.planning.outcome import Figures, Outcome
from shardfold.passes.planning.saved.decisions import WHOLE_PROGRAM
from shardfold.passes.planning.saved.listing import listing_of
from shardfold.passes.planning.saved.records import Boundary, Decision, PlanRecord, Promise
from shardfold.passes.shardy.xla_view import import_inlined, propagate_as_xla


class Recorder:
    """To be made before the search, which rewrites the module. It does its work only if a record is asked for."""

    def __init__(self, module: ir.Operation, options: OptimizeOptions | PlanOptions) -> None:
        self._original, self._settings = cloned(module), [each.setting() for each in options.alternatives()]
        self._is_advice = isinstance(options, OptimizeOptions) and options.only_advice
        self._ignores = options.ignore_annotations if isinstance(options, PlanOptions) else options.constraints_as_hints

    def record(self, outcome: Outcome) -> PlanRecord:
        if self._is_advice:
            raise ShardfoldError("with only the advice, the result is no whole plan that could be saved")
        normalize(self._original.operation)
        with reading(self._original.operation) as graph:
            try:
                return self._record(graph, outcome)
            finally:
                graph.arena.release()

    def _record(self, graph: Graph, outcome: Outcome) -> PlanRecord:
        setting = next(each for each in self._settings if each.hardware.name == outcome.hardware)
        mesh = outcome.mesh._replace(name=None, device_ids=())
        open_composites(graph)
        if (main := main_function(graph)) is None or not mesh.axes:
            raise ShardfoldError("there is no plan to keep, as the module has no function or no mesh")
        listed = tuple((line.text, outcome.decisions.get(line.path, Decision())) for line in listing_of(graph, main))
        names, attributes = ValueNames(graph), boundary_of(main.handle)
        argument_names = [names.argument_name(value) or f"%arg{value.index}" for value in main.body.arguments]
        result_names = [
            _text(each, "jax.result_info") or f"result[{i}]" for i, each in enumerate(attributes["res_attrs"])
        ]

        def boundary(
            of_arguments: Sequence[Sharding | None], of_results: Sequence[Sharding | None]
        ) -> tuple[tuple[Boundary, ...], tuple[Boundary, ...]]:
            return (
                tuple(map(_boundary, argument_names, main.body.arguments, of_arguments, attributes["arg_attrs"])),
                tuple(map(_boundary, result_names, main.results, of_results, attributes["res_attrs"])),
            )

        if outcome.is_planned:
            if self._ignores:
                drop_inner_annotations(graph)
            drop_type_constraints(graph)
            set_boundary(
                graph, main, mesh, *(tensors := boundary(outcome.argument_shardings, outcome.result_shardings))
            )
        import_inlined(graph)
        propagate_as_xla(graph, setting.rules, setting.hardware.back_end)
        if not outcome.is_planned:
            _require_plain_boundary(main, outcome)
            tensors = boundary([v.sharding for v in main.body.arguments], [v.sharding for v in main.results])
        alone = Figures.of(estimate(graph, setting.rules, setting.hardware, assumed_trips=setting.assumed_trips))
        return PlanRecord(
            mesh,
            table_of(setting.hardware),
            setting.rules.user_texts(),
            _promise(outcome.before),
            _promise(outcome.after),
            _promise(alone),
            self._ignores and outcome.is_planned,
            outcome.is_planned,
            *tensors,
            listed,
            WHOLE_PROGRAM in outcome.decisions,
        )


def _require_plain_boundary(main: Function, outcome: Outcome) -> None:
    for value in (*main.body.arguments, *main.results):
        sharding = value.sharding
        if sharding and (
            sharding.unreduced or not (sharding.is_empty or sharding.mesh.contents == outcome.mesh.contents)
        ):
            raise ShardfoldError("a plan cannot hold arguments or results that are unreduced, or on several meshes")


def _boundary(name: str, value: Value, sharding: Sharding | None, attributes: dict[str, Any]) -> Boundary:
    layout = (sharding and sharding.layout) or ((),) * value.type.rank
    return Boundary(name, str(value.type), layout, _text(attributes, "mhlo.memory_kind"))


def _text(attributes: dict[str, Any], key: str) -> str | None:
    return attributes[key].value if isinstance(attributes.get(key), ir.StringAttr) else None


def _promise(figures: Figures) -> Promise:
    """Rounded, so that the order of a sum does not show in a diff."""
    return Promise(float(f"{figures.step_seconds:.5g}"), figures.sent_bytes, figures.peak_memory_bytes)
