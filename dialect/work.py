"""The FLOPs and bytes that a kernel's author states, as arithmetic over the sizes of its factors."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from shardfold.dialect.diagnostics import ShardfoldError

_MAX_CHARACTERS = 400  # which bounds the depth too
_OPERATIONS: Mapping[str, Callable[..., float]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "Pow": math.pow,
    "log2": math.log2,
}
_NUMBER_OR_NAME = re.compile(r"(\.\.\.|(?!log2\s*\()[A-Za-z_]\w*)|log2|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)


class Operation(NamedTuple):
    name: str
    operands: tuple["Term", ...]


class Size(NamedTuple):
    """The product of some factors: one, or the dimensions that `...` stands for."""

    factors: tuple[int, ...]


Term = float | str | Size | Operation
"""A string is a factor's name, until `bound` puts a `Size` in its place."""


class Work(NamedTuple):
    flops: Term
    bytes: Term | None = None

    def at(self, sizes: Sequence[int]) -> tuple[float, float | None]:
        """The FLOPs, and the bytes read and written if they are stated, given each factor's size on one device."""
        if 0 in sizes:
            return 0.0, None if self.bytes is None else 0.0
        return _amount(self.flops, sizes), None if self.bytes is None else _amount(self.bytes, sizes)


def parse_term(text: str, names: set[str]) -> Term:
    """Python's parser supplies the precedence. Nothing is run."""
    used: list[str] = []

    def alias(match: re.Match[str]) -> str:  # a factor may be called `in` or `lambda`
        if match[1] and match[1] not in names:
            raise ShardfoldError(f"'{match[1]}' in '{text}' is not a factor of the rule; write a product as 'i*j'")
        used.append(match[0])
        return f" f{len(used) - 1} " if match[1] else match[0]

    def term(node: ast.expr) -> Term:
        match node:
            case ast.Constant(int() | float() as number):
                return float(number)
            case ast.Name(name) if name != "log2":
                return used[int(name[1:])]
            case ast.BinOp(left, sign, right) if type(sign).__name__ in _OPERATIONS:
                return Operation(type(sign).__name__, (term(left), term(right)))
            case ast.Call(ast.Name("log2"), [argument], []):
                return Operation("log2", (term(argument),))
        raise SyntaxError

    if len(text) > _MAX_CHARACTERS:
        raise ShardfoldError(f"an amount has {len(text):,} characters; the limit is {_MAX_CHARACTERS}")
    try:
        return term(ast.parse(_NUMBER_OR_NAME.sub(alias, text).strip().replace("^", "**"), mode="eval").body)
    except (SyntaxError, ValueError, OverflowError):
        raise ShardfoldError(f"'{text}' is not made of numbers, factors, + - * / **, log2() and brackets") from None


def bound(term: Term, factors: Mapping[str, tuple[int, ...]]) -> Term:
    if isinstance(term, Operation):
        return Operation(term.name, tuple(bound(operand, factors) for operand in term.operands))
    return Size(factors[term]) if isinstance(term, str) else term


def _amount(term: Term, sizes: Sequence[int]) -> float:
    try:
        amount = _value(term, sizes)
    except (ArithmeticError, ValueError):
        amount = math.nan
    if not math.isfinite(amount):
        raise ShardfoldError(f"a rule's flops or bytes are not a finite number for factors of sizes {list(sizes)}")
    return max(amount, 0.0)  # an amount such as `i - 2` may fall below zero on a small piece


def _value(term: Term, sizes: Sequence[int]) -> float:
    if isinstance(term, Operation):
        return _OPERATIONS[term.name](*[_value(operand, sizes) for operand in term.operands])
    return float(math.prod(sizes[index] for index in term.factors) if isinstance(term, Size) else term)
