"""From the solver's plans to the one that is written: with islands, and on GPUs perhaps staged as a whole."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from shardfold.dialect import ops
from shardfold.passes.cost.estimate import Estimate, estimate_of
from shardfold.passes.graph.nodes import Function
from shardfold.passes.partitioning.islands import can_be_one_island, with_islands
from shardfold.passes.partitioning.plan import Plan
from shardfold.passes.partitioning.trace import Trace
from shardfold.passes.planning.budget import affords_staging
from shardfold.passes.planning.search import Search, Trial, rank
from shardfold.passes.planning.setting import Setting

_MARGIN = 0.02  # of the step: what a plan must gain over one that changes less
_STAGING_MARGIN = 0.005  # less, as we know a staged program's collectives and only predict XLA's
_HIDDEN_SHARE = 0.7  # of a weight's or a gradient's collectives, when we stage them
_MESHES_TO_STAGE = 3
_FAR_BEHIND = 1.3
_LARGE = 2_000  # choices


class Finisher:
    def __init__(self, main: Function, setting: Setting, limit: float, lower: Callable[[Plan], Trace]) -> None:
        self.main, self.setting, self.limit, self.lower = main, setting, limit, lower

    def finish(self, ranking: Sequence[Trial], propagated: Plan | None) -> Trial:
        """`ranking` has the solver's best plan for each mesh, and `propagated` the layouts that XLA would choose."""
        self.setting.progress("choosing the ops to partition ourselves")
        best = solved = self._with_islands(ranking[0])
        if propagated and self._may_catch_up(kept := self._as(ranking[0], propagated), solved):
            kept = self._with_islands(kept)
            # Constraints can say all that there is to say of a dot or a reshard, and leave XLA free to overlap it.
            needs_no_islands = all(op.name in ops.DOTS or op.name in ops.MARKERS for op in kept.plan.islands)
            best = self._better(solved, kept) if needs_no_islands else self._better(kept, solved)
        is_exposed = best.estimate.exposed_seconds > _STAGING_MARGIN * best.estimate.step_seconds
        if self.setting.hardware.back_end != "gpu" or not is_exposed or not can_be_one_island(self.main):
            return best
        if not affords_staging(ranking[0].model.variables, ranking[0].model.parts):
            return best
        # Only if we partition the whole program can we say what hides each collective.
        self.setting.progress("hiding collectives behind products")
        if propagated:
            best = self._better(best, self._as(ranking[0], self._staged(propagated)), _STAGING_MARGIN)
        staged = min(self._staged_trials(ranking), key=lambda trial: rank(trial.estimate, self.limit))
        return self._better(best, staged, _MARGIN if best.plan.islands == staged.plan.islands else _STAGING_MARGIN)

    def _may_catch_up(self, kept: Trial, solved: Trial) -> bool:
        """Islands take long to choose in a large program, and mend only a few of its many ops."""
        is_behind = kept.estimate.step_seconds > _FAR_BEHIND * solved.estimate.step_seconds
        return not (is_behind and solved.peak_bytes <= self.limit and len(solved.model.variables.choices.all) > _LARGE)

    def _staged_trials(self, ranking: Sequence[Trial]) -> list[Trial]:
        """The solver's best, and its best once it is told that some collectives will be hidden."""
        variables = ranking[0].model.variables
        search = Search(variables, self.setting, self.limit, lambda plan: self._estimate(self._staged(plan)))
        search.try_models(trial.model.with_hiding(_HIDDEN_SHARE) for trial in ranking[:_MESHES_TO_STAGE])
        assert search.best is not None
        hiding = search.best._replace(plan=self._staged(search.best.plan))
        return [self._as(ranking[0], self._staged(ranking[0].plan)), hiding]

    def _staged(self, plan: Plan) -> Plan:
        return replace(plan, islands=frozenset(self.main.body.ops[-1:]))

    def _estimate(self, plan: Plan) -> Estimate:
        return estimate_of(self.lower(plan), self.setting.hardware)

    def _as(self, trial: Trial, plan: Plan) -> Trial:
        return trial._replace(plan=plan, estimate=self._estimate(plan))

    def _with_islands(self, trial: Trial) -> Trial:
        assert trial.estimate.trace is not None
        plan, trace = with_islands(trial.plan, trial.estimate.trace, self.lower, self.setting.hardware)
        if plan is trial.plan:
            return trial
        changed = trial._replace(plan=plan, estimate=estimate_of(trace, self.setting.hardware))
        # They are chosen by time alone. Those that the solver counted on are in the plan already.
        return changed if changed.peak_bytes <= max(self.limit, trial.peak_bytes) else trial

    def _better(self, best: Trial, rival: Trial, margin: float = _MARGIN) -> Trial:
        """The rival, only if it is leaner where that matters, or clearly quicker."""
        peak, seconds = rank(best.estimate, self.limit)
        return rival if rank(rival.estimate, self.limit) < (peak, (1 - margin) * seconds) else best
