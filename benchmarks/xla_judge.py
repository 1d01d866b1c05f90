"""The yardstick for the cost model and for rewrites: what XLA's partitioner really makes of a module.

    python -m benchmarks.xla_judge FILE...

It compiles for virtual CPU devices and runs nothing, so models of real size are fine. It shares no code with the cost
model. Everything but memory is read from the HLO as it leaves the partitioner, before the CPU back end rewrites it.
"""

import json
import math
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import shardfold
from benchmarks.hlo_text import Instruction, Program, integers, parse_hlo
from shardfold.api.xla import compile_module
from shardfold.dialect.bindings import ir, sdy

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
            flops += _flops(instruction) * times
    return Verdict(int(sent), flops, flops / PEAK_FLOPS + sent / BANDWIDTH, executable.memory_bytes, dict(counts))


def _device_count(module: ir.Module) -> int:
    meshes = [sdy.MeshAttr(op.attributes["mesh"]) for op in module.body if op.operation.name == "sdy.mesh"]
    declared = module.operation.attributes.get("mhlo.num_partitions")
    sizes = [math.prod(sdy.MeshAxisAttr(axis).size for axis in mesh.axes) for mesh in meshes]
    return max([declared.value if declared else 1, *sizes])


def _executed(program: Program, body: list[Instruction], times: int) -> Iterator[tuple[Instruction, int]]:
    """Every branch counts. A loop's trips are the largest constant in its condition, which is right for a scan."""
    for instruction in body:
        yield instruction, times
        if instruction.opcode == "while":
            condition, loop_body = (program.called(instruction.option(key))[0] for key in ("condition", "body"))
            bounds = [int(each.literal) for each in condition if each.opcode == "constant" and each.literal.isdigit()]
            yield from _executed(program, loop_body, times * max([1, *bounds]))
        elif instruction.opcode in ("call", "conditional"):
            for callee in program.called(instruction.options):
                yield from _executed(program, callee, times)


def _collective(instruction: Instruction, devices: int) -> tuple[str, float]:
    kind, size, group = instruction.opcode, instruction.byte_count, _group_size(instruction) or devices
    # TPU and GPU back ends fuse an all-reduce with the slice that alone uses it.
    match instruction.users:
        case [user] if (kind, user.opcode) == ("all-reduce", "dynamic-slice") and user.byte_count <= size / group:
            kind, size = "reduce-scatter", size / group
    return kind, size * _SENT_PER_BYTE[kind](group)


def _group_size(instruction: Instruction) -> int:
    """Groups are written as lists of devices, as a reshaped iota, or as axes of a mesh. Zero means all devices."""
    groups = instruction.options.partition("replica_groups=")[2]
    if groups.startswith("["):
        return integers(groups)[1]
    members = groups.partition("{")[2].partition("}")[0]
    if not groups.startswith("mesh"):
        return len(integers(members))
    size = 1
    for axis in members.split(","):
        name, _, part = axis.strip().partition(":")
        size *= integers(part or re.split(f"{re.escape(name)}=", groups)[1])[1 if part else 0]
    return size


def _flops(instruction: Instruction) -> int:
    if instruction.opcode not in ("dot", "convolution"):
        return 0
    results = math.prod(instruction.arrays[0].shape)
    lhs, rhs = (operand.shape for operand in instruction.operands[:2])
    if instruction.opcode == "dot":
        return 2 * results * math.prod(lhs[dim] for dim in integers(instruction.option("lhs_contracting_dims")))
    kernel_labels = instruction.option("dim_labels").partition("_")[2]
    taps = math.prod(size for size, label in zip(rhs, kernel_labels) if label != "o")
    # The zeros that dilate an input cost nothing.
    return 2 * results * taps // math.prod(integers(instruction.option("lhs_dilate")))


if __name__ == "__main__":
    for path in sys.argv[1:]:
        print(json.dumps({"file": path, **measure(Path(path))._asdict()}), flush=True)
