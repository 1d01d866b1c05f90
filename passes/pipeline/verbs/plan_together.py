"""`plan-together`: one layout for the parameters that several programs share, and a plan for each around it.

The layouts tried are that of one search over all the programs, and each program's own. Each is judged by planning
every program with it, so the result is never modelled slower than any program's own layout used for all.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from shardfold.dialect.bindings import ir
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.sharding import Layout
from shardfold.passes.forms.reading import normalize
from shardfold.passes.graph.ir_editing import cloned
from shardfold.passes.pipeline.search_options import PlanOptions
from shardfold.passes.pipeline.verbs.plan import plan_module
from shardfold.passes.planning.demands import satisfies
from shardfold.passes.planning.outcome import Outcome
from shardfold.passes.planning.setting import Progress, no_progress
from shardfold.passes.planning.sharing.joining import joined
from shardfold.passes.planning.sharing.parameters import Interface, Parameter, Slot, interface_of
from shardfold.passes.planning.sharing.summary import Comparison


class Planned(NamedTuple):
    module: ir.Module  # a rewritten copy, in the `sdy` form
    outcome: Outcome


class _Shared(NamedTuple):
    """A candidate."""

    mesh: tuple[tuple[str, int], ...]
    layouts: tuple[Layout | None, ...]  # for each parameter; None leaves it to the first program that has it


def plan_modules(
    modules: Mapping[str, ir.Module],
    weights: Mapping[str, float],
    find_shared: Callable[[Mapping[str, Interface]], list[Parameter]],
    options: PlanOptions,
    progress: Progress = no_progress,
) -> tuple[dict[str, Planned], Comparison]:
    """The modules stay as they are."""
    _check(modules, weights, options)
    weights = {name: weights.get(name, 1) for name in modules}
    modules = {name: cloned(module.operation) for name, module in modules.items()}
    for module in modules.values():
        normalize(module.operation)
    interfaces = {name: interface_of(module.operation) for name, module in modules.items()}
    if not (parameters := find_shared(interfaces)):
        raise ShardfoldError(
            "the programs share no argument; --shared N (shared=) says that their first N are the same"
        )
    search = _Search(modules, interfaces, parameters, weights, options, progress)
    own = {name: search.judged(search.own_layout, name) for name in modules}
    joint = search.judged(search.joint_layout, "all programs")
    if not (feasible := [plans for plans in (joint, *own.values()) if plans]):
        raise search.failures[0]
    best = min(feasible, key=lambda plans: sum(weights[name] * time for name, time in _seconds(plans).items()))
    sizes = [interfaces[name].tensors[slot].byte_size for where in parameters for name, slot in [*where.items()][:1]]
    rivals = {name: _seconds(plans) if plans else None for name, plans in own.items()}
    return {name: best[name] for name in modules}, Comparison(weights, len(sizes), sum(sizes), _seconds(best), rivals)


def _check(modules: Mapping[str, ir.Module], weights: Mapping[str, float], options: PlanOptions) -> None:
    if len(modules) < 2:
        raise ShardfoldError("give two programs or more; `plan` is for one")
    if len(options.alternatives()) > 1:
        raise ShardfoldError("programs are planned together for one kind and one number of devices")
    if options.compile:
        raise ShardfoldError("--compile could put back one program's own layout; use `report --compile` on the results")
    for name, weight in weights.items():
        if name not in modules:
            raise ShardfoldError(f"there is a weight for {name!r}, but the programs are {', '.join(modules)}")
        if not (isinstance(weight, int | float) and 0 < weight < math.inf):
            raise ShardfoldError(f"the weight of {name} is {weight!r}, but must be a positive number")


def _seconds(plans: Mapping[str, Planned]) -> dict[str, float]:
    return {name: plans[name].outcome.after.step_seconds for name in sorted(plans)}


def _layout_at(outcome: Outcome, slot: Slot) -> Layout | None:
    sharding = (outcome.result_shardings if slot.is_result else outcome.argument_shardings)[slot.position]
    return sharding.layout if sharding else None


class _Search:
    def __init__(
        self,
        modules: Mapping[str, ir.Module],
        interfaces: Mapping[str, Interface],
        parameters: Sequence[Parameter],
        weights: Mapping[str, float],
        options: PlanOptions,
        progress: Progress,
    ) -> None:
        self.modules, self.interfaces, self.parameters = modules, interfaces, parameters
        self.weights, self.options, self.progress = weights, options, progress
        self.failures: list[ShardfoldError] = []
        self._plans: dict[object, Planned] = {}

    def judged(self, propose: Callable[[str], _Shared], name: str) -> dict[str, Planned] | None:
        """Each program's plan with that layout; None if one of them has none."""
        try:
            mesh, layouts = propose(name)
            plans = {}
            for each in sorted(self.modules, key=lambda each: -self.weights[each]):
                plans[each] = self._plan(each, _Shared(mesh, layouts))
                layouts = tuple(old or new for old, new in zip(layouts, self._found(each, plans[each]).layouts))
            self._check_annotations(layouts)
        except ShardfoldError as error:
            self.failures.append(error)
            return None
        return plans

    def own_layout(self, name: str) -> _Shared:
        planned = self._run(name, cloned(self.modules[name].operation), self.options, {})
        self._plans[name, found := self._found(name, planned)] = planned
        return found

    def joint_layout(self, label: str) -> _Shared:
        shares = {name: weight / sum(self.weights.values()) for name, weight in self.weights.items()}
        outcome = self._run(
            label, joined(self.modules, self.interfaces, self.parameters, shares), self.options, {}
        ).outcome
        return _Shared(_sizes(outcome), tuple(_layout_at(outcome, Slot(False, i)) for i in range(len(self.parameters))))

    def _plan(self, name: str, shared: _Shared) -> Planned:
        layouts = tuple(layout if name in where else None for where, layout in zip(self.parameters, shared.layouts))
        if (key := (name, _Shared(shared.mesh, layouts))) not in self._plans:
            placed = {where[name]: layout for where, layout in zip(self.parameters, layouts) if layout}
            options = replace(self.options, mesh=dict(shared.mesh), devices=None)
            self._plans[key] = self._run(name, cloned(self.modules[name].operation), options, placed)
        return self._plans[key]

    def _run(self, name: str, module: ir.Module, options: PlanOptions, placed: Mapping[Slot, Layout]) -> Planned:
        try:
            outcome = plan_module(
                module.operation, options, "sdy", lambda step: self.progress(f"{name}: {step}"), placed
            )
        except ShardfoldError as error:
            raise ShardfoldError(f"{name}: {error.args[0]}", error.diagnostics[0].place) from None
        return Planned(module, outcome)

    def _found(self, name: str, planned: Planned) -> _Shared:
        layouts = [_layout_at(planned.outcome, where[name]) if name in where else None for where in self.parameters]
        return _Shared(_sizes(planned.outcome), tuple(layouts))

    def _check_annotations(self, layouts: Sequence[Layout | None]) -> None:
        for where, layout in () if self.options.ignore_annotations else zip(self.parameters, layouts):
            for name, slot in where.items():
                tensor = self.interfaces[name].tensors[slot]
                demand = tensor.annotation and tensor.annotation.without(lambda axis: axis.size == 1)
                if layout and demand and not satisfies(layout, demand):
                    raise ShardfoldError(
                        f"{name} annotates {tensor.name or f'argument {slot.position}'} as {demand}, and the other"
                        " programs do not agree; annotate it alike, or ignore the annotations"
                    )


def _sizes(outcome: Outcome) -> tuple[tuple[str, int], ...]:
    return tuple((axis.name, axis.size) for axis in outcome.mesh.axes)
