"""The time of one kernel: a fixed cost, and the longer of its arithmetic and its memory traffic."""

from shardfold.dialect import ops
from shardfold.passes.cost.fusion import Kernel, Role
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.partitioning.kernels import kernel_work
from shardfold.passes.partitioning.sites import RAGGED_DOT
from shardfold.passes.partitioning.strategies.indexing import UPDATE_SLICE
from shardfold.passes.partitioning.strategy import group_count
from shardfold.passes.partitioning.trace import Compute


def kernel_seconds(kernel: Kernel, hardware: Hardware) -> float:
    if kernel.role is Role.CONTROL:
        return 0
    task = kernel.product or kernel.task
    if not isinstance(task, Compute) or not (task.decision.strategy.flops or kernel.role is Role.OPAQUE):
        return hardware.light_kernel_latency + hardware.compute_seconds(0, _touched_bytes(kernel))
    site, strategy = task.decision.site, task.decision.strategy
    work = kernel_work(site, strategy.layouts) if task.op.name == ops.CUSTOM_CALL and not site.rule.work else None
    touched = strategy.touched_bytes if work or site.rule.work else _touched_bytes(kernel)
    if not strategy.flops:
        return hardware.light_kernel_latency + hardware.compute_seconds(0, touched)
    flops, element = strategy.flops, work.element if work else site.tensors[0].element
    if work and work.head_width:
        flops *= hardware.attention_slowdown(work.head_width)
    elif task.op.name == RAGGED_DOT and hardware.back_end == "gpu":  # XLA expands it to a masked, dense product
        flops *= group_count(site)
    return hardware.kernel_latency + hardware.compute_seconds(flops, touched, element)


def _touched_bytes(kernel: Kernel) -> float:
    task, touched = kernel.task, 0.0
    for piece, share in kernel.inputs.items():
        touched += piece.type.local_bytes * share
    if kernel.role is Role.UPDATE:
        return touched + task.inputs[1 if task.op.name == UPDATE_SLICE else 2 * len(task.outputs)].type.local_bytes
    for piece in kernel.outputs:
        touched += piece.type.local_bytes
    return touched
