"""The yardstick for the cost model and for rewrites: what XLA's partitioner really makes of a module.

    python -m benchmarks.xla_judge FILE...

It compiles for virtual CPU devices and runs nothing, so models of real size are fine. It shares no code with the cost
model. Everything but memory is read from the HLO as it leaves the partitioner, before the CPU back end rewrites it.
"""

import json
import math
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import shardfold
from shardfold.api.xla import compile_module
from shardfold.dialect.bindings import ir, sdy
from shardfold.passes.compiling.groups import groups_of
from shardfold.passes.compiling.hlo_text import Instruction, Program, parse_hlo
from shardfold.passes.compiling.kernels import flops_of

# Those of the `ring` preset.
PEAK_FLOPS = 459e12
BANDWIDTH = 180e9

# Bytes sent per byte of a device's result, in a ring of n devices.
_SENT_PER_BYTE = {
    "all-gather": lambda n: (n - 1) / n,
    "all-to-all": lambda n: (n - 1) / n,
    "all-reduce": lambda n: 2 * (n - 1) / n,
    "reduce-scatter": lambda n: n - 1,
    "collective-permute": lambda n: 1,
}


class Verdict(NamedTuple):
    """Per device and step."""

    sent_bytes: int
    flops: int  # of dots and convolutions
    step_seconds: float  # modelled: compute, then communication
    memory_bytes: int  # arguments, results and temporaries on CPU, which widens bf16: good for ratios only
    collectives: dict[str, int]  # how often each kind runs


def measure(source: "ir.Module | str | bytes | os.PathLike[str]") -> Verdict:
    """Takes a module in a form that XLA compiles, or its text or path."""
    module = source if isinstance(source, ir.Module) else shardfold.load(source)
    devices = _device_count(module)
    with tempfile.TemporaryDirectory() as folder:
        flags = {"xla_dump_to": folder, "xla_dump_hlo_pass_re": "spmd-partition", "xla_backend_optimization_level": 0}
        executable = compile_module(module, devices, flags)
        # For a single device the partitioner does not run.
        dumps = [*Path(folder).glob("*after_spmd-partitioning*"), *Path(folder).glob("*before_optimizations.txt")]
        program = parse_hlo(dumps[0].read_text(encoding="utf-8"))
    sent, flops, counts = 0.0, 0, Counter[str]()
    for instruction, times in _executed(program, program.entry, 1):
        if instruction.opcode in _SENT_PER_BYTE:
            kind, sent_once = _collective(instruction, devices)
            sent += sent_once * times
            counts[kind] += times
        else:
            flops += flops_of(instruction) * times
    return Verdict(int(sent), flops, flops / PEAK_FLOPS + sent / BANDWIDTH, executable.memory_bytes, dict(counts))


def _device_count(module: ir.Module) -> int:
    meshes = [sdy.MeshAttr(op.attributes["mesh"]) for op in module.body if op.operation.name == "sdy.mesh"]
    declared = module.operation.attributes.get("mhlo.num_partitions")
    sizes = [math.prod(sdy.MeshAxisAttr(axis).size for axis in mesh.axes) for mesh in meshes]
    return max([declared.value if declared else 1, *sizes])


def _executed(program: Program, body: list[Instruction], times: int) -> Iterator[tuple[Instruction, int]]:
    """Every branch counts."""
    for instruction in body:
        yield instruction, times
        if instruction.opcode == "while":
            [loop_body] = program.called(instruction.option("body"))
            yield from _executed(program, loop_body, times * (program.trips(instruction) or 1))
        elif instruction.opcode in ("call", "conditional"):
            for callee in program.called(instruction.options):
                yield from _executed(program, callee, times)


def _collective(instruction: Instruction, devices: int) -> tuple[str, float]:
    kind, size, group = instruction.opcode, instruction.byte_count, groups_of(instruction, devices).shape[1]
    # TPU and GPU back ends fuse an all-reduce with the slice that alone uses it.
    match instruction.users:
        case [user] if (kind, user.opcode) == ("all-reduce", "dynamic-slice") and user.byte_count <= size / group:
            kind, size = "reduce-scatter", size / group
    return kind, size * _SENT_PER_BYTE[kind](group)


if __name__ == "__main__":
    for path in sys.argv[1:]:
        print(json.dumps({"file": path, **measure(Path(path))._asdict()}), flush=True)
