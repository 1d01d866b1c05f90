"""Finds the few constraints that bring most of a plan's gain.

Our engine predicts what XLA makes of a module. So: add some constraints to the original, predict,
constrain the costly values that depart from the plan, and repeat; then drop what proves needless.
Before that, try to settle the first conflicts the other way.
"""

from dataclasses import replace

from shardfold.passes.graph.naming import ValueNames, is_in_backward_pass, source_of
from shardfold.passes.graph.nodes import Graph
from shardfold.passes.planning.doubt import MODEL_ERROR
from shardfold.passes.planning.outcome import Advice, Constraint
from shardfold.passes.planning.planner import Planner
from shardfold.passes.planning.predictions import Prediction, Predictor
from shardfold.passes.planning.search import Trial
from shardfold.passes.planning.suggestions import Suggestion

MOST_ENTRIES = 10
_LONGEST_DRAFT = 4 * MOST_ENTRIES  # a longer one is seldom cut down far enough
_AIM, _ENOUGH = 0.97, 0.945  # shares of the saving: to be reached by adding, and kept while dropping
_ENOUGH_IF_SIMPLE, _WORTH_A_REVERSAL = 0.92, 0.1
_MOST_SLOWDOWN = 0.5  # over the plan's step: of a large saving, even a small share matters
_LEAST_STAKE = 0.01

_WORK = 60_000  # ops to be propagated and priced in all; each prediction takes the whole program
_FEWEST_PREDICTIONS, _MOST_PREDICTIONS = 2, 150
_THOROUGH = 10  # times as many, where the advice is all that is asked for
_AMPLE = 20  # predictions, with which we can afford to add more constraints than we keep


class Adviser:
    def __init__(self, planner: Planner, trial: Trial, as_read: Graph, *, thorough: bool) -> None:
        """`trial` is the plan that `optimize` writes."""
        self.planner, self.as_read = planner, as_read
        self.whole_saving = planner.baseline.step_seconds - trial.estimate.step_seconds
        affordable = max(_FEWEST_PREDICTIONS, _WORK // len(planner.inlined_ops))
        self.predictions_left = min(_MOST_PREDICTIONS, affordable * (_THOROUGH if thorough else 1))
        self._could_go_on = not thorough and affordable < _MOST_PREDICTIONS
        self._tried: list[Prediction] = []
        self._stakes: dict[Suggestion, float] = {}  # the share that each was last seen, or else expected, to bring
        self._chosen: list[Suggestion] = []

    def advise(self) -> Advice:
        planner, solved = self.planner, self.planner.solved
        before = planner.baseline.step_seconds
        # Constraints can bring about the solver's layouts, but no islands.
        layouts = replace(solved.plan, islands=frozenset())
        planned = planner.estimate(layouts) if solved.plan.islands else solved.estimate
        saving = max(0, before - planned.step_seconds)
        reach = saving / max(saving, self.whole_saving)
        if saving <= MODEL_ERROR * before:
            return Advice((), 0, 1 - reach)
        self._least_aim = 1 - _MOST_SLOWDOWN * planned.step_seconds / saving
        self._predictor = Predictor(planner, planned, self.as_read)
        best = self._search()
        is_cut_short = (
            self._could_go_on and self.predictions_left <= 0 and not (best and best.share >= _ENOUGH_IF_SIMPLE)
        )
        if best is None:
            return Advice((), 0, 1 - reach, is_cut_short)
        stakes = {each: max(_LEAST_STAKE, self._stakes[each]) for each in best.chosen}
        self._chosen = best.chosen
        share = min(1, best.share * saving / self.whole_saving)
        names, total = ValueNames(planner.graph), sum(stakes.values())
        dearest_first = sorted(stakes, key=lambda each: -stakes[each])
        constraints = tuple(self._describe(each, share * stakes[each] / total, names) for each in dearest_first)
        return Advice(constraints, share, 1 - max(reach, share), is_cut_short)

    def apply(self, graph: Graph) -> None:
        """Adds the advised constraints to a graph as read."""
        self._predictor.suggestions.apply(graph, self._chosen)

    def _search(self) -> Prediction | None:
        original, is_ample = self._predictor.original(), self.predictions_left >= _AMPLE
        if not (is_ample and self._reverse_conflicts(original)):
            longest = self._add(original, _LONGEST_DRAFT if is_ample else MOST_ENTRIES)
            if longest.is_sure:
                self._drop(longest)
        worthy = [each for each in self._tried if len(each.chosen) <= MOST_ENTRIES and each.is_sure]
        floor = min(self._aim(_ENOUGH_IF_SIMPLE), max((each.share for each in worthy), default=0) - _LEAST_STAKE)
        good = [each for each in worthy if each.share >= floor]
        return min(good, key=lambda each: (len(each.chosen), -each.share), default=None)

    def _aim(self, share: float) -> float:
        return max(share, self._least_aim)

    def _predict(self, chosen: list[Suggestion]) -> Prediction:
        known = next((each for each in self._tried if set(each.chosen) == set(chosen)), None)
        if known is None:
            self.predictions_left -= 1
            self._tried.append(known := self._predictor.predict(chosen))
        return known

    def _with(self, now: Prediction, added: dict[Suggestion, float]) -> Prediction:
        """What they bring together is divided as it was expected to be."""
        after = self._predict([*now.chosen, *added])
        gain, expected = after.share - now.share, sum(added.values())
        self._stakes |= {each: gain * share / expected for each, share in added.items()}
        return after

    def _reverse_conflicts(self, now: Prediction) -> bool:
        """Reversing a conflict or two is far simpler than following the plan, and often nearly as good."""
        while now.share < self._aim(_ENOUGH_IF_SIMPLE):
            trials = [self._with(now, {each: 1}) for each in now.reversals if self.predictions_left > _AMPLE // 2]
            best = max(trials, key=lambda trial: trial.share, default=now)
            if best.share < now.share + _WORTH_A_REVERSAL:
                return False
            now = best
        return True

    def _add(self, now: Prediction, most: int) -> Prediction:
        """Returns the best draft, which need not be the last."""
        drafts = [now]
        # Where a large tensor first departs is often the cause of all that follows.
        if now.first_departure:
            drafts.append(first := self._with(now, dict.fromkeys(now.first_departure, 1)))
            now = first if first.share > now.share else now
        kept_for_dropping = self.predictions_left // 2 if most > MOST_ENTRIES else 0
        while now.share < self._aim(_AIM) and self.predictions_left > kept_for_dropping:
            # With few predictions left, more has to be mended at once.
            wanted = sum(now.remedies.values()) * (0.6 if self.predictions_left > _AMPLE else 0.95)
            added: dict[Suggestion, float] = {}
            for each, share in now.remedies.items():
                if sum(added.values()) < wanted and len(now.chosen) + len(added) < most:
                    added[each] = share
            if not added:
                break
            drafts.append(now := self._with(now, added))
        return max(drafts, key=lambda draft: draft.share)

    def _drop(self, now: Prediction) -> None:
        """First what is needless, and then, if the list is still too long, what brings least."""
        floor, stride = min(now.share, self._aim(_ENOUGH)), max(1, len(now.chosen) // 4)
        while stride and len(now.chosen) > 1:
            for start in reversed(range(0, len(now.chosen), stride)):
                fewer = now.chosen[:start] + now.chosen[start + stride :]
                if fewer and self.predictions_left > (len(now.chosen) > MOST_ENTRIES):
                    if (trial := self._predict(fewer)).share >= floor:
                        now = trial
                    elif stride == 1:
                        self._stakes[now.chosen[start]] = now.share - trial.share
            stride //= 2
        if (surplus := len(now.chosen) - MOST_ENTRIES) > 0:
            least = sorted(now.chosen, key=lambda each: self._stakes[each])
            # Stakes are rough, so the very least may not be the best to lose.
            for start in range(min(self.predictions_left, 4)):
                self._predict([each for each in now.chosen if each not in least[start : start + surplus]])

    def _describe(self, suggestion: Suggestion, share: float, names: ValueNames) -> Constraint:
        spots = self._predictor.suggestions.spots_of(suggestion)
        spot = spots[0]
        op = self.planner.inlined_ops[spot.position]
        value = (op.results if suggestion.operand is None else op.operands)[spot.number]
        return Constraint(
            source_of(op),
            op.signature.label,
            None if suggestion.operand is None else spot.number,
            names.of(value),
            str(value.type),
            spot.own,
            spot.route,
            len({spot.position for spot in spots}),
            is_in_backward_pass(op),
            share,
        )
