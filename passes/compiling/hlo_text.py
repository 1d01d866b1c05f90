"""Reads as much of XLA's HLO text as it takes to price a program."""

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

_HEADER = re.compile(r"(?P<entry>ENTRY )?%(?P<name>[\w.-]+) .*\{.*")
_ASSIGNMENT = re.compile(
    r" +(?:ROOT )?%(?P<name>[\w.-]+) = (?P<type>.+?) (?P<opcode>[a-z][a-z0-9-]*)\((?P<inside>[^)]*)\)(?P<options>.*)"
)
_ARRAY = re.compile(r"\b(pred|[a-z]+(\d+)\w*)\[([\d,<=]*)\]")
_REFERENCE = re.compile(r"%([\w.-]+)(?:#(\d+))?")
# These hold users' text, which may look like any other option.
_FREE_TEXT = re.compile(r'\b(?:metadata|frontend_attributes)=\{(?:[^"}]|"(?:[^"\\]|\\.)*+")*+\}')


class Array(NamedTuple):
    element: str  # as HLO spells it
    bits: int
    shape: tuple[int, ...]

    @property
    def byte_count(self) -> float:
        return self.bits * math.prod(self.shape) / 8


@dataclass(eq=False)
class Instruction:
    opcode: str
    arrays: list[Array]  # several for a tuple
    literal: str  # what stands between the parentheses
    options: str
    operands: list[Array] = field(default_factory=list)
    sources: list["Instruction"] = field(default_factory=list)  # of each operand
    users: list["Instruction"] = field(default_factory=list)

    @property
    def byte_count(self) -> float:
        return sum(array.byte_count for array in self.arrays)

    def option(self, key: str) -> str:
        """The value of `key=value` or `key={value}`, or nothing."""
        found = re.search(rf"\b{key}=(?:\{{([^}}]*)|([^\s,}}]+))", self.options)
        return (found[1] or found[2] or "") if found else ""


Computation = list[Instruction]
"""In the order of the schedule, if there is one."""


class Program(NamedTuple):
    entry: Computation
    computations: dict[str, Computation]

    def called(self, references: str) -> list[Computation]:
        """The computations that a piece of an instruction's options names."""
        return [self.computations[name] for name, _ in _REFERENCE.findall(references) if name in self.computations]

    def wrapped(self, instruction: Instruction) -> Computation:
        """What a fusion or an asynchronous start runs. Empty for any other instruction."""
        return next(iter(self.called(instruction.option("calls"))), [])

    def trips(self, loop: Instruction) -> int | None:
        """XLA's own count, or else the largest constant in the condition, which is right for a scan."""
        if known := re.search(r'"known_trip_count":\{"n":"(\d+)"', loop.options):
            return int(known[1])
        [condition] = self.called(loop.option("condition"))
        parts = [part for each in condition for part in self.wrapped(each) or [each]]
        constants = [each for each in parts if each.opcode == "constant" and each.arrays[0].element[0] in "su"]
        return max((int(each.literal) for each in constants if each.literal.isdigit()), default=0) or None


def parse_hlo(text: str) -> Program:
    program = Program([], {})
    body: Computation = []
    defined: dict[str, Instruction] = {}
    for line in text.split("\n"):
        if header := _HEADER.fullmatch(line):
            body = program.computations[header["name"]] = program.entry if header["entry"] else []
        elif parts := _ASSIGNMENT.fullmatch(line):
            types = _ARRAY.findall(parts["type"])
            arrays = [Array(element, int(bits or 8), tuple(integers(sizes))) for element, bits, sizes in types]
            instruction = Instruction(parts["opcode"], arrays, parts["inside"], _FREE_TEXT.sub("", parts["options"]))
            for name, index in _REFERENCE.findall(parts["inside"]):
                source = defined[name]
                # A token has no array.
                instruction.operands += source.arrays[int(index or 0) :][:1] or [Array("token", 0, ())]
                instruction.sources.append(source)
                if not index:
                    source.users.append(instruction)
            defined[parts["name"]] = instruction
            body.append(instruction)
    return program


def integers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]
