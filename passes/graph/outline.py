"""A module's structure as integers: which ops are alike, and which values they use.

Asking the bindings for that takes about ten calls an op. MLIR writes it all into its bytecode in the time of two, with
names, attributes and types already numbered. So we follow the bytecode's IR section, and never look those numbers up.
The format is at https://mlir.llvm.org/docs/BytecodeFormat.
"""

import io
from typing import Final

from shardfold.dialect.bindings import ir

_VERSION: Final = 6  # MLIR goes on writing old versions on request
_MAGIC_SIZE: Final = 4
_IR_SECTION: Final = 4
_IS_ALIGNED: Final = 0x80

# What follows an op's location.
_ATTRIBUTES: Final = 0x01
_RESULTS: Final = 0x02
_OPERANDS: Final = 0x04
_SUCCESSORS: Final = 0x08
_REGIONS: Final = 0x10
_USE_ORDERS: Final = 0x20
_PROPERTIES: Final = 0x40


class Outline:
    """A cursor, which starts at the module's op. Ops come in text order, each followed by its regions.

    Values are numbered through the enclosing regions, from the nearest isolated op inwards.
    """

    def __init__(self, module: ir.Operation) -> None:
        file = io.BytesIO()
        module.write_bytecode(file, _VERSION)
        self._data = file.getvalue()
        self._at = _MAGIC_SIZE
        self._number()
        self._at = self._data.index(0, self._at) + 1  # past the producer's name
        while self._data[self._at] & ~_IS_ALIGNED != _IR_SECTION:
            self._at = self._enter_section()
        self._enter_section()
        self._number()
        # Of the op that was read last:
        self.operands: list[int] = []
        self.region_count = 0
        self.is_isolated = False

    def op(self) -> object:
        """Returns a key that is equal for ops of one name, with the same attributes and result types."""
        name = self._number()
        mask = self._data[self._at]
        self._at += 1
        self._number()  # the location
        start = self._at
        if mask & _ATTRIBUTES:
            self._number()
        if mask & _PROPERTIES:
            self._number()
        result_count = self._number() if mask & _RESULTS else 0
        self._skip(result_count)
        key = (name << 8 | mask & ~_USE_ORDERS, self._data[start : self._at])
        self.operands = [self._number() for _ in range(self._number())] if mask & _OPERANDS else []
        if mask & _SUCCESSORS:
            self._skip(self._number())
        if mask & _USE_ORDERS:
            self._skip_use_orders(result_count)
        regions = self._number() if mask & _REGIONS else 0
        self.region_count, self.is_isolated = regions >> 1, regions & 1 == 1
        if self.is_isolated:
            self._enter_section()
        return key

    def region(self) -> tuple[int, int]:
        """Returns how many blocks and values it has."""
        block_count = self._number()
        return block_count, self._number() if block_count else 0

    def block(self) -> tuple[int, list[int]]:
        """Returns how many ops it has, and a key for each argument's type."""
        header = self._number()
        types: list[int] = []
        if header & 1:
            for _ in range(self._number()):
                argument = self._number()
                types.append(argument >> 1)
                self._skip(argument & 1)  # the location
            self._at += 1
            if self._data[self._at - 1]:
                self._skip_use_orders(len(types))
        return header >> 1, types

    def skip_regions(self) -> None:
        """Of the op that was read last."""
        for _ in range(self.region_count):
            for _ in range(self.region()[0]):
                for _ in range(self.block()[0]):
                    self.op()
                    self.skip_regions()

    def _number(self) -> int:
        """The first byte has a trailing zero bit for each further byte."""
        data, at = self._data, self._at
        first = data[at]
        if first & 1:
            self._at = at + 1
            return first >> 1
        if first & 2:
            self._at = at + 2
            return first >> 2 | data[at + 1] << 6
        if first & 4:
            self._at = at + 3
            return first >> 3 | data[at + 1] << 5 | data[at + 2] << 13
        size = (first & -first).bit_length()  # no count or length needs the form with eight further bytes
        self._at = at + size
        return int.from_bytes(data[at : at + size], "little") >> size

    def _skip(self, count: int) -> None:
        for _ in range(count):
            self._number()

    def _skip_use_orders(self, value_count: int) -> None:
        for _ in range(1 if value_count == 1 else self._number()):
            self._skip(0 if value_count == 1 else 1)
            self._skip(self._number() >> 1)

    def _enter_section(self) -> int:
        """Returns where it ends."""
        is_aligned = self._data[self._at] & _IS_ALIGNED
        self._at += 1
        length = self._number()
        if is_aligned:
            alignment = self._number()
            self._at += -self._at % alignment
        return self._at + length
