"""What sharding needs to know of an MLIR type."""

import math
import re

from shardfold.dialect.bindings import ir
from shardfold.dialect.factors import Shape


class ValueType:
    """One object per distinct type of a module. Tokens and other unshaped types count as scalars."""

    __slots__ = (
        "byte_size",
        "element",
        "element_count",
        "handle",
        "is_plain",
        "is_static",
        "is_tensor",
        "rank",
        "shape",
    )

    def __init__(self, handle: ir.Type) -> None:
        self.handle = handle
        self.is_tensor = False
        self.is_static = not isinstance(handle, ir.TupleType)
        self.shape: Shape = ()
        self.element = ""
        if isinstance(handle, ir.ShapedType):
            self.is_tensor = True
            self.is_static = handle.has_static_shape
            self.shape = tuple(handle.shape) if handle.has_rank else ()
            self.element = str(handle.element_type)
        # Where this holds, StableHLO's "compatible type" can only mean the same type.
        self.is_plain = self.is_static and not self.element.startswith("!")
        self.rank = len(self.shape)
        self.element_count = math.prod(self.shape) if self.is_static else 0
        self.byte_size = self.element_count * element_bytes(self.element)

    def __str__(self) -> str:
        return f"{self.element}[{','.join(map(str, self.shape))}]" if self.is_tensor else str(self.handle)


def element_bytes(element: str) -> float:
    if not element:
        return 0
    # The first number in a type's name is its width: bf16, f8E4M3FN, complex<f32>, !quant.uniform<i8:f32, ...>.
    width = re.search(r"\d+", element)
    bits = int(width[0]) if width else 64
    return (1 if bits == 1 else bits / 8) * (2 if element.startswith("complex") else 1)
