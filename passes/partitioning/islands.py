"""Chooses, by cost, the ops of a plan that we partition ourselves rather than leave to XLA."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from shardfold.dialect import ops
from shardfold.dialect.signature import Signature
from shardfold.passes.graph.nodes import Call, Function, Op
from shardfold.passes.partitioning.collectives import Prices
from shardfold.passes.partitioning.context import GATHER
from shardfold.passes.partitioning.lowering.sums import accumulations, invariants
from shardfold.passes.partitioning.plan import Plan
from shardfold.passes.partitioning.router import route_seconds
from shardfold.passes.partitioning.trace import Compute, Reshard, TaskTimer, Trace
from shardfold.passes.partitioning.views import REARRANGING

_BUDGET = 16_384
_LARGE = 10_000  # ops
_LEAST_SHARE = 0.01  # of the step
_WORTHWHILE = 0.95
_WORTHWHILE_FOR_A_DOT = 0.8  # the TPU's partitioner overlaps a dot with its collectives, if it is left to
_TOLERABLE = 1.05  # for an op on which XLA may do far worse than we predict
_UNPREDICTABLE = REARRANGING | {GATHER, ops.SCATTER, ops.RESHAPE, "stablehlo.convolution", "stablehlo.reduce_window"}


def with_islands(plan: Plan, trace: Trace, lowered: Callable[[Plan], Trace], prices: Prices) -> tuple[Plan, Trace]:
    """Adds to the islands of a plan, whose trace is given. Returns both anew."""
    theirs = _seconds_by_op(trace, prices)
    candidates = _promising([op for op in _candidates(trace) if op not in plan.islands], theirs, trace, prices)
    if candidates := _affordable(candidates, theirs, trace):
        ours = _seconds_by_op(lowered(replace(plan, islands=plan.islands.union(candidates))), prices)
        chosen = [op for group in _groups(candidates) if _is_better(group, ours, theirs) for op in group]
        plan, trace, theirs = _if_no_slower(plan, trace, theirs, chosen, lowered, prices)
    if loops := _loops(trace):
        ours = _seconds_by_op(lowered(replace(plan, islands=plan.islands.union(loops))), prices)
        chosen = [
            loop for loop in loops if _total(_with_inner(loop), ours) < _WORTHWHILE * _total(_with_inner(loop), theirs)
        ]
        plan, trace, _ = _if_no_slower(plan, trace, theirs, chosen, lowered, prices)
    return plan, trace


def _if_no_slower(
    plan: Plan,
    trace: Trace,
    before: dict[Op, float],
    chosen: list[Op],
    lowered: Callable[[Plan], Trace],
    prices: Prices,
) -> tuple[Plan, Trace, dict[Op, float]]:
    """Islands share no reshards with the ops around them, so what each saves alone may not add up."""
    if chosen:
        changed = lowered(other := replace(plan, islands=plan.islands.union(chosen)))
        if sum((after := _seconds_by_op(changed, prices)).values()) <= _TOLERABLE * sum(before.values()):
            return other, changed, after
    return plan, trace, before


def can_be_one_island(function: Function) -> bool:
    """The collectives of a manual computation may come along, as it is then part of ours."""
    is_plain = all(value.type.is_tensor and value.type.is_plain for value in function.body.arguments)
    return is_plain and all(op.name in ops.STABLEHLO_COLLECTIVES or _can_be_ours(op) for op in function.body.walk())


def _seconds_by_op(trace: Trace, prices: Prices) -> dict[Op, float]:
    seconds: dict[Op, float] = defaultdict(float)
    timer = TaskTimer(trace.mesh, prices)
    for task, times in trace.body.walk():
        seconds[task.op] += times * timer(task)
    return seconds


def _total(members: Iterable[Op], seconds: dict[Op, float]) -> float:
    return sum(seconds.get(op, 0) for op in members)


def _is_better(group: list[Op], ours: dict[Op, float], theirs: dict[Op, float]) -> bool:
    is_unsure = any(op.name in _UNPREDICTABLE for op in group)
    share = _TOLERABLE if is_unsure else _WORTHWHILE_FOR_A_DOT if group[0].name in ops.DOTS else _WORTHWHILE
    return _total(group, ours) < share * _total(group, theirs)


def _candidates(trace: Trace) -> list[Op]:
    """The ops for which XLA sends something. A rearrangement brings along those that it is made with."""
    found: dict[Op, None] = {}
    for task, _ in trace.body.walk():
        if isinstance(task, Reshard):
            # Where the plan itself routes an operand, that is not the op's doing.
            sends = task.route.collectives and not task.is_planned
        else:
            sends = isinstance(task, Compute) and (task.decision.strategy.collectives or _searches_split_table(task))
        if sends and task.op not in found and may_be_island(task.op):
            found[task.op] = None
    pending = [op for op in found if op.name in REARRANGING]
    while pending:
        for other in _rearranging_neighbours(pending.pop()):
            if other not in found:
                found[other] = None
                pending.append(other)
    return list(found)


def _promising(candidates: list[Op], seconds: dict[Op, float], trace: Trace, prices: Prices) -> list[Op]:
    """Each try lowers the whole program. So a large one tries only the kinds of op whose collectives matter."""
    if len(seconds) < _LARGE:
        return candidates
    sending: dict[Op, float] = defaultdict(float)
    for task, times in trace.body.walk():
        if isinstance(task, Reshard) and not task.is_planned:
            sending[task.op] += times * route_seconds(task.route, trace.mesh, prices)
        elif isinstance(task, Compute):
            for collective in task.decision.strategy.collectives:
                sending[task.op] += times * prices.seconds(collective, trace.mesh)
    by_kind: dict[Signature, float] = defaultdict(float)
    for op in candidates:
        if op.name not in ops.DOTS or sending[op] > (1 - _WORTHWHILE_FOR_A_DOT) * seconds[op]:
            by_kind[op.signature] += sending[op]
    least = _LEAST_SHARE * sum(seconds.values())
    return [
        op for group in _groups(candidates) if any(by_kind[each.signature] > least for each in group) for op in group
    ]


def _affordable(candidates: list[Op], seconds: dict[Op, float], trace: Trace) -> list[Op]:
    """The dearest kinds of op. Each axis makes it about four times as much work to find our best strategy for one."""
    axis_count = min(sum(axis.size > 1 for axis in trace.mesh.axes), 5)
    by_kind: dict[Signature, float] = defaultdict(float)
    for op in candidates:
        by_kind[op.signature] += seconds[op]
    kept = set(sorted(by_kind, key=lambda kind: -by_kind[kind])[: _BUDGET // 4**axis_count])
    return [op for op in candidates if op.signature in kept or op.name in _UNPREDICTABLE]


def _searches_split_table(task: Compute) -> bool:
    site, layouts = task.decision.site, task.decision.strategy.layouts
    if site.signature.name not in (GATHER, ops.SCATTER):
        return False
    in_slices = site.factors_of(site.rule.operand_count - 1 if site.signature.name == ops.SCATTER else -1)
    return any(axes and members[0] not in in_slices for axes, members in zip(layouts[0], site.rule.mappings[0]))


def _rearranging_neighbours(op: Op) -> list[Op]:
    around = [*(value.op for value in op.operands), *(user for user, _ in op.results[0].uses)]
    return [other for other in around if other and other.name in REARRANGING and other.block is op.block]


def _groups(candidates: list[Op]) -> Iterable[list[Op]]:
    """XLA and we both run a chain of rearrangements as one, so it goes to one of us whole."""
    remaining = dict.fromkeys(candidates)
    while remaining:
        group = [remaining.popitem()[0]]
        for op in group if group[0].name in REARRANGING else ():
            group += [other for other in _rearranging_neighbours(op) if remaining.pop(other, 0) is None]
        yield group


def may_be_island(op: Op) -> bool:
    return bool(op.results) and op.name not in ops.EDGE_OWNERS and _is_outside_others(op) and _can_be_ours(op)


def _is_outside_others(op: Op) -> bool:
    """Of manual computations, and of callees, which may be called from one."""
    return op.block.function.is_public and all(outer.name != ops.MANUAL_COMPUTATION for outer in op.ancestors())


def _can_be_ours(op: Op) -> bool:
    """Not what XLA has to see for itself: effects, moves to the host, and calls that stay calls."""
    if op.name in ops.MARKERS or op.name in ops.TERMINATORS:
        return not any(result.sharding and result.sharding.unreduced for result in op.results)
    label, values = op.signature.label, (*op.operands, *op.results)
    is_for_xla = label.startswith(("@CustomSPMD", "@annotate_", "@MoveTo", "@PinTo", "@Inspect", "@Layout", "@xla"))
    is_plain = all(value.type.is_tensor and value.type.is_plain for value in values)
    return op.signature.is_removable and is_plain and not is_for_xla and not isinstance(op, Call)


def _with_inner(loop: Op) -> list[Op]:
    return [loop, *(op for region in loop.regions for op in region.walk())]


def _loops(trace: Trace) -> list[Op]:
    """The outermost loops that send in each trip what they might send once: a sum, or a value that never changes."""
    found: dict[Op, None] = {}
    facts: dict[Op, tuple[bool, list[int]]] = {}
    for task, _ in trace.body.walk():
        loop = task.op.block.owner
        if isinstance(task, Reshard) and task.route.collectives and isinstance(loop, Op) and loop.name == ops.WHILE:
            if loop not in facts:
                facts[loop] = any(op.results[0].type.rank for op in accumulations(loop)), invariants(loop)
            (source,), (accumulates, unchanged) = task.inputs, facts[loop]
            value = source.value
            is_invariant = value.block is not task.op.block or (value.op is None and value.index in unchanged)
            if is_invariant or (source.partial and accumulates):
                found[loop] = None
    return [loop for loop in found if found.keys().isdisjoint(loop.ancestors()) and may_be_loop_island(loop)]


def may_be_loop_island(loop: Op) -> bool:
    return _is_outside_others(loop) and all(map(_can_be_ours, _with_inner(loop)))
