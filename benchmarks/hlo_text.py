"""Reads as much of XLA's HLO text as it takes to price a program."""

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

_HEADER = re.compile(r"(?P<entry>ENTRY )?%(?P<name>[\w.-]+) .*\{")
_ASSIGNMENT = re.compile(
    r" +(?:ROOT )?%(?P<name>[\w.-]+) = (?P<type>.+?) (?P<opcode>[a-z][a-z0-9-]*)\((?P<inside>[^)]*)\)(?P<options>.*)"
)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(?P<bits>\d+)\w*)\[(?P<sizes>[\d,]*)\]")
_REFERENCE = re.compile(r"%([\w.-]+)(?:#(\d+))?")


class Array(NamedTuple):
    bits: int
    shape: tuple[int, ...]


@dataclass(eq=False)
class Instruction:
    opcode: str
    arrays: list[Array]  # several for a tuple
    literal: str  # what stands between the parentheses
    options: str
    operands: list[Array] = field(default_factory=list)
    users: list["Instruction"] = field(default_factory=list)

    @property
    def byte_count(self) -> float:
        return sum(array.bits * math.prod(array.shape) for array in self.arrays) / 8

    def option(self, key: str) -> str:
        """The value of `key=value` or `key={value}`, or nothing."""
        found = re.search(rf"\b{key}=(?:\{{([^}}]*)|([^\s,}}]+))", self.options)
        return (found[1] or found[2] or "") if found else ""


class Program(NamedTuple):
    entry: list[Instruction]
    computations: dict[str, list[Instruction]]

    def called(self, references: str) -> list[list[Instruction]]:
        """The computations that a piece of an instruction's options names."""
        return [self.computations[name] for name, _ in _REFERENCE.findall(references) if name in self.computations]


def parse_hlo(text: str) -> Program:
    program = Program([], {})
    body: list[Instruction] = []
    defined: dict[str, Instruction] = {}
    for line in text.splitlines():
        if header := _HEADER.fullmatch(line):
            body = program.computations[header["name"]] = program.entry if header["entry"] else []
        elif parts := _ASSIGNMENT.fullmatch(line):
            arrays = [Array(int(bits or 8), tuple(integers(sizes))) for bits, sizes in _ARRAY.findall(parts["type"])]
            instruction = Instruction(parts["opcode"], arrays, parts["inside"], parts["options"])
            for name, element in _REFERENCE.findall(parts["inside"]):
                instruction.operands += defined[name].arrays[int(element or 0) :][:1]
                if not element:
                    defined[name].users.append(instruction)
            defined[parts["name"]] = instruction
            body.append(instruction)
    return program


def integers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]
