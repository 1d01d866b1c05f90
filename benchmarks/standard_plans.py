"""`plan` against the standard plans on data=4 x model=4, as modelled step times of what XLA's partitioner emits."""

from collections.abc import Iterator

import shardfold
from benchmarks import models
from benchmarks.harness import Setup, print_table
from benchmarks.xla_judge import measure

_MESH = {"data": 4, "model": 4}
_MODELS = {
    "dense transformer": models.transformer(),
    "dense transformer, large batch": models.transformer(width=1024, batch=256),
    "T5": models.transformer(has_encoder=True, length=256),
    "GShard MoE": models.transformer(experts=16, batch=64),
    "ResNet with a huge classifier": models.resnet(),
}
_ONLY_FOR = {"expert parallel": "MoE", "data parallel, split classifier": "ResNet"}


def run(setup: Setup) -> None:
    header = ["Model", "Memory limit, GB", "Best standard plan that fits", "Its ms", "Our ms", "Speed-up"]
    print_table(header, (row for name in _MODELS if setup.only in name for row in _rows(name, _MODELS[name])))


def _rows(name: str, model: models.Model) -> Iterator[list[object]]:
    rivals = []
    for label, plan in models.STANDARD_PLANS.items():
        if _ONLY_FOR.get(label, "") in name:
            lowered = model.lower(_MESH, plan)
            peak = shardfold.report(lowered, hardware="ring").peak_memory_bytes
            rivals.append((measure(shardfold.load(lowered)).step_seconds, peak, label))
    for limit in (None, min(peak for _, peak, _ in rivals)):
        seconds, _, label = min(rival for rival in rivals if limit is None or rival[1] <= limit)
        module = shardfold.load(model.lower())
        shardfold.plan(module, "ring", limit, mesh=_MESH)
        ours = measure(shardfold.export(module)).step_seconds
        yield [name, limit / 1e9 if limit else "none", label, seconds * 1e3, ours * 1e3, seconds / ours]
