"""The FLOPs of a compiled kernel, and the bytes that it reads and writes."""

import math
import re
from collections.abc import Iterator

from shardfold.passes.compiling.hlo_text import Array, Instruction, Program, integers

_CONTRACTED = re.compile(r'lhs_contracting_dims=\{([\d,]*)|"lhs_contracting_dimensions":\[([^\]]*)')  # or cuBLAS's
_READ_IN_PART = ("slice", "dynamic-slice", "gather")
_WRITTEN_IN_PLACE = ("dynamic-update-slice", "scatter")
_MLIR_ELEMENTS = {"c64": "complex<f32>", "c128": "complex<f64>"}


def flops_of(instruction: Instruction) -> int:
    """Of a dot or a convolution, or a library's call that stands for one. Zero for anything else."""
    if instruction.opcode not in ("dot", "convolution", "custom-call"):
        return 0
    if labels := instruction.option("dim_labels"):
        return _convolution_flops(instruction, labels)
    contracted = _CONTRACTED.search(instruction.options)
    if not contracted and instruction.opcode != "dot":
        return 0
    dims = integers(contracted[0]) if contracted else []
    return 2 * math.prod(instruction.arrays[0].shape) * math.prod(instruction.operands[0].shape[dim] for dim in dims)


def products_in(program: Program, kernel: Instruction) -> Iterator[tuple[int, str]]:
    """The FLOPs of each, and the element type of its operands as MLIR spells it."""
    if flops := flops_of(kernel):
        element = kernel.operands[0].element
        yield flops, _MLIR_ELEMENTS.get(element, re.sub("^s", "i", element))
    for part in program.wrapped(kernel):
        yield from products_in(program, part)


def touched_bytes(program: Program, kernel: Instruction) -> float:
    parts = program.wrapped(kernel)
    if not parts:
        read = sum(_read_by(kernel, index, operand) for index, operand in enumerate(kernel.operands))
        return read + _result_bytes(kernel) - _unwritten_bytes(kernel)
    read = sum(_read_of(part) for part in parts if part.opcode == "parameter")
    written = kernel.byte_count - sum(part.byte_count - _result_bytes(part) + _unwritten_bytes(part) for part in parts)
    return read + max(written, 0)


def _convolution_flops(instruction: Instruction, labels: str) -> int:
    result, (first, second) = instruction.arrays[0], instruction.operands[:2]
    # cuDNN's backward calls have the labels of the forward convolution, whose arrays they take in another order.
    target = instruction.option("custom_call_target")
    roles = {"BackwardInput": (first, second), "BackwardFilter": (second, result)}
    output, kernel = next((arrays for name, arrays in roles.items() if name in target), (result, second))
    taps = math.prod(size for size, label in zip(kernel.shape, labels.partition("_")[2]) if label != "o")
    # The zeros that dilate an input cost nothing.
    return 2 * math.prod(output.shape) * taps // math.prod(integers(instruction.option("lhs_dilate")))


def _result_bytes(instruction: Instruction) -> float:
    """The last result of a call of cuBLAS or cuDNN is scratch space."""
    has_scratch = len(instruction.arrays) > 1 and instruction.option("custom_call_target").startswith('"__cu')
    return instruction.byte_count - (instruction.arrays[-1].byte_count if has_scratch else 0)


def _unwritten_bytes(instruction: Instruction) -> float:
    """What an update in place leaves as it is."""
    if instruction.opcode not in _WRITTEN_IN_PLACE:
        return 0
    count = len(instruction.arrays)
    updates = instruction.operands[-count:] if instruction.opcode == "scatter" else instruction.operands[1:2]
    return max(instruction.byte_count - sum(update.byte_count for update in updates), 0)


def _read_by(user: Instruction, index: int, operand: Array) -> float:
    if index == 0 and user.opcode in _READ_IN_PART:
        return user.byte_count
    return 0 if index < len(user.arrays) and user.opcode in _WRITTEN_IN_PLACE else operand.byte_count


def _read_of(value: Instruction) -> float:
    """How much of a value inside a fusion its users read."""
    amounts = (
        _read_of(user) if user.opcode == "bitcast" else _read_by(user, index, user.operands[index])
        for user in value.users
        for index in [user.sources.index(value)]
    )
    return min(sum(amounts), value.byte_count) if value.users else value.byte_count
