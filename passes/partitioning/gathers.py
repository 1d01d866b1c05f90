"""Tells of the ops that every device runs whole, although their tensors are split."""

from shardfold.dialect.diagnostics import Warn
from shardfold.dialect.units import format_bytes
from shardfold.passes.partitioning.collectives import CollectiveKind
from shardfold.passes.partitioning.trace import Compute, Reshard, Trace


def warn_of_gathered_ops(trace: Trace, warn: Warn) -> None:
    """Once for each kind of op. An op that we could split, but that is cheaper whole, is no finding."""
    gathering = {
        task.op: task.outputs[0].type.local_bytes
        for task, _ in trace.body.walk()
        if isinstance(task, Reshard) and any(each.kind == CollectiveKind.ALL_GATHER for each in task.route.collectives)
    }
    ruleless, told = set(trace.gathered_ops), set()
    for task, _ in trace.body.walk() if gathering or ruleless else ():
        op, label = task.op, task.op.signature.label
        if not isinstance(task, Compute) or label in told:
            continue
        if op in ruleless:
            advice = "it has no rule; --rules (rules=) adds one"
        elif op in gathering and task.decision.is_forced_whole:
            advice = f"each device gathers {format_bytes(gathering[op])} for it; split a dimension that it leaves alone"
        else:
            continue
        told.add(label)
        warn(f"{label} runs unsplit on every device: {advice}", op.location)
