"""Names the rule that settled a conflict."""

from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.passes.explain.history import Arrival, History
from shardfold.passes.explain.refusals import Obstacle, Refusal, may_leave
from shardfold.passes.graph.naming import original_of
from shardfold.passes.graph.nodes import Op
from shardfold.passes.shardy.propagation.network import FUNCTION_RESULT
from shardfold.passes.shardy.propagation.schedule import SINGLE_USE_STAGE, STAGE_COUNT
from shardfold.passes.shardy.propagation.strategies import Step, ranked_claims


class Verdict(NamedTuple):
    rule: str
    reason: str


def label_of(op: Op) -> str:
    """What the user knows the op as. An edge goes by the loop, branch or call that it crosses."""
    if op.signature is FUNCTION_RESULT:
        return ops.RETURN
    if op.name == ops.CALL:
        return str(op.handle.name)  # which may be a composite
    if op.name not in ops.EDGES:
        return op.signature.label
    owner = original_of(op.results[0])
    parent = owner.op or owner.block.owner
    return label_of(parent) if isinstance(parent, Op) else ops.CALL


def verdict_on(refusal: Refusal, history: History) -> Verdict:
    axis, label = refusal.axis, label_of(refusal.op)
    match refusal.obstacle:
        case Obstacle.RIVAL:
            return _between_rivals(refusal, history)
        case Obstacle.DISAGREEMENT:
            return Verdict("disagreement", f"the tensors of {label} offer different axes, so it passes on neither")
        case Obstacle.CLOSED:
            return Verdict(
                "closed dimension", f"an annotation closes dimension {refusal.dim}, so it takes no more axes"
            )
        case Obstacle.RESERVED:
            return Verdict("reserved axis", f"an annotation keeps the value replicated or unreduced along {axis}")
        case Obstacle.BLOCKED:
            return Verdict("barrier", f"{label} lets no sharding of this dimension pass in this direction")
        case Obstacle.MESHES:
            return Verdict("different meshes", f"the tensors of {label} lie on different meshes")
        case Obstacle.INDIVISIBLE:
            reason = f"{label} merges dimensions here, and no split of the merged one puts {axis} on that part"
            return Verdict("does not divide", reason)
        case Obstacle.MISSING_RULE:
            return Verdict("missing rule", f"no sharding crosses {label}; give it a rule with --rules or rules=")


def _between_rivals(refusal: Refusal, history: History) -> Verdict:
    assert refusal.rival is not None
    winner, offerer = refusal.rival[1], refusal.op.slots[refusal.source]
    won = history.arrival(refusal.value, winner)
    if won is None:
        return Verdict("annotation", "propagation only adds axes, and never moves one that the user placed")
    first, second = history.trail(refusal.value, winner).priority, history.trail(offerer, refusal.axis).priority
    if first < second:
        return Verdict("user priority", f"p{first} spreads as far as it can before p{second} starts")
    return _by_timing(refusal, won, history)


def _by_timing(refusal: Refusal, won: Arrival, history: History) -> Verdict:
    op, offerer = refusal.op, refusal.op.slots[refusal.source]
    winning = f"the winner came through {label_of(won.op)} in stage {won.stage + 1} of {STAGE_COUNT}"
    if late := [arrival for arrival in history.trail(offerer, refusal.axis).arrivals if arrival.time >= won.time]:
        sizes = op.slots[won.source].type.element_count if won.op is op else 0, offerer.type.element_count
        anyway = ""
        if sizes[0] > sizes[1]:
            anyway = "; it is also the larger tensor, which wins a tie: {:,} elements against {:,}".format(*sizes)
        if held := next((arrival for arrival in late if arrival.stage > won.stage), None):
            waiting = f"while the loser waited at {label_of(held.op)} until stage {held.stage + 1}"
            return Verdict("op priority", f"{winning}, {waiting}{anyway}")
        return Verdict("program order", f"{winning}, before the loser had come this far{anyway}")
    step = op.stepper.step_for(won.state if won.op is op else tuple(v.sharding for v in op.slots), won.sweep)
    if not may_leave(step, refusal.factor, refusal.source):
        return Verdict("op priority", f"{winning}; {label_of(op)} passes this dimension on only in a later stage")
    if won.op is op:
        return _within_step(refusal, won, step)
    shares_operand = any(len(operand.uses) > 1 and operand.type.rank for operand in op.operands)
    if won.stage == SINGLE_USE_STAGE and op.stepper.waits_for_single_use and shares_operand:
        return Verdict("op priority", f"{winning}; {label_of(op)} shares an operand, and so waits for the next stage")
    return Verdict("program order", f"{winning}, before {label_of(op)} had its turn")


def _within_step(refusal: Refusal, won: Arrival, step: Step) -> Verdict:
    """Both were on offer at once, so the ranking of claims decided."""
    claims = ranked_claims(step)
    own = step.slots[won.target].axes
    winner = next(claim for claim in claims if claim.factor in own and any(map(won.axis.overlaps, claim.axes)))
    loser = next((claim for claim in claims if claim.factor == refusal.factor and refusal.axis in claim.axes), None)
    if loser is None or loser <= winner:
        return Verdict("disagreement", f"the other tensors of {label_of(won.op)} did not agree to the loser")
    if winner.negated_source_size != loser.negated_source_size:
        sizes = f"{-winner.negated_source_size:,} elements against {-loser.negated_source_size:,}"
        return Verdict("larger tensor", f"the largest tensor keeps its sharding: {sizes}")
    if winner.negated_split != loser.negated_split:
        ways = f"{-winner.negated_split} ways against {-loser.negated_split}"
        return Verdict("more devices", f"among equally large tensors, the finer split wins: {ways}")
    if winner.source != loser.source:
        slots = " before ".join(_slot_name(claim.source, step) for claim in (winner, loser))
        return Verdict("operand order", f"among equally large tensors, the first wins: {slots}")
    return Verdict("dimension order", "both come from one tensor, whose earlier dimension wins")


def _slot_name(slot: int, step: Step) -> str:
    count = step.rule.operand_count
    return f"operand {slot}" if slot < count else f"result {slot - count}"
