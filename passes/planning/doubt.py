"""How much of a predicted gain may be the cost model's error."""

from collections import defaultdict

from shardfold.passes.cost.estimate import Estimate
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.partitioning.trace import Compute

MODEL_ERROR = 0.02
"""Of a step. A smaller predicted gain may be none."""

# Of a collective that one program has and the other lacks. The CPU's partitioner is followed closely. The others
# simplify first, and copy what they send into another layout, in ways that we only partly know.
_ERROR_OF_A_COLLECTIVE = {"cpu": 0.1, "gpu": 0.25, "tpu": 0.25}

# On accelerators XLA expands these into loops over rows, whose time we do not model, and which change with the batch.
_FACTORISATIONS = frozenset({"stablehlo.cholesky", "@Cholesky", "@Qr", "@Eigh", "@LuDecomposition"})
_SECONDS_PER_ROW = 1e-5  # a few small kernels

Exposure = dict[object, float]
"""The seconds for which a device waits for each distinct collective, and roughly for each distinct factorisation."""


def exposure_of(total: Estimate) -> Exposure:
    exposure: Exposure = defaultdict(float)
    for transfer in total.transfers:
        exposure[transfer.collective] += transfer.exposed_seconds
    for task, times in total.trace.body.walk() if total.trace and total.hardware.back_end != "cpu" else ():
        if task.op.signature.label in _FACTORISATIONS and isinstance(task, Compute):
            matrices = task.inputs[0].type
            exposure[matrices.tensor, matrices.local_bytes] += times * matrices.tensor.shape[-1] * _SECONDS_PER_ROW
    return dict(exposure)


def doubtful_seconds(before: Exposure, after: Exposure, step_seconds: float, hardware: Hardware) -> float:
    """Errors in what both programs send cancel. So we take the original's other collectives to be cheaper than
    they seem, and the plan's to be dearer.
    """
    unshared = [
        seconds for one, other in ((before, after), (after, before)) for key, seconds in one.items() if key not in other
    ]
    return max(_ERROR_OF_A_COLLECTIVE[hardware.back_end] * sum(unshared), hardware.model_error * step_seconds)


def is_sure_gain(before: Estimate, after: Estimate) -> bool:
    doubt = doubtful_seconds(exposure_of(before), exposure_of(after), before.step_seconds, before.hardware)
    return before.step_seconds - after.step_seconds > max(doubt, MODEL_ERROR * before.step_seconds)
