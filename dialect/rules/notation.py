"""Rules in einsum-like notation, such as `...ij, jk -> ...ik; reduction={j}`."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn

from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.factors import Factor, Kind, Rule
from shardfold.dialect.rules.registry import OpFacts
from shardfold.dialect.work import Term, Work, bound, parse_term

_ELLIPSIS = "..."
_ANONYMOUS = "_"
_KINDS = {kind.name.lower(): kind for kind in Kind}
_BLOCKED = "blocked"
_FLOPS, _BYTES = "flops", "bytes"
_WORD, _LETTER = r"[A-Za-z][A-Za-z0-9_]*", r"[A-Za-z]"
_CLAUSE = re.compile(rf"[\s,;]*({_WORD})\s*=\s*(?:([0-9]{{1,18}})|\{{([^{{}}]*)\}})")
_AMOUNT = re.compile(rf"[\s,;]*({_FLOPS}|{_BYTES})\s*=([^;,=]*?)(?=[;,]|\s{_WORD}\s*=|$)")

Dimension = tuple[str, ...]
"""The names of its factors, major first."""


@dataclass(frozen=True)
class Notation:
    """A parsed rule. Calling it fits it to one op."""

    text: str
    tensors: list[list[Dimension]]
    operand_count: int
    sizes: dict[str, int]
    kinds: dict[str, Kind]
    blocked: set[str]
    amounts: dict[str, Term]

    def __call__(self, op: OpFacts) -> Rule:
        if not op.has_arity(self.operand_count, len(self.tensors) - self.operand_count):
            ours = f"{self.operand_count} operands and {len(self.tensors) - self.operand_count} results"
            self._misfit(op, f"it has {ours}, but the op has {op.operand_count} and {len(op.result_slots)}")
        tensors = [self._expanded(op, slot) for slot in range(len(op.shapes))]
        sizes = self._solve_sizes(op, [pair for dims, shape in zip(tensors, op.shapes) for pair in zip(dims, shape)])
        produced = {name for dims in tensors[op.operand_count :] for dim in dims for name in dim}
        indices = {name: index for index, name in enumerate(sizes)}

        def factor(name: str) -> Factor:
            # What the op does with a dimension that vanishes is unknown, unless a clause says so.
            is_free = name in produced and not name.startswith(_ANONYMOUS)
            kind = self.kinds.get(name, Kind.PASS_THROUGH if is_free else Kind.NEED_REPLICATION)
            return Factor(sizes[name], kind, name in self.blocked)

        def mapped(dim: Dimension) -> tuple[int, ...]:
            # sdy refuses a factor of size 1 beside others.
            return tuple(indices[name] for name in [name for name in dim if sizes[name] != 1] or dim[:1])

        mappings = [list(map(mapped, dims)) for dims in tensors]
        used = sorted({index for mapping in mappings for dim in mapping for index in dim})
        names = list(sizes)
        return Rule(
            tuple(factor(names[index]) for index in used),
            tuple(tuple(tuple(map(used.index, dim)) for dim in mapping) for mapping in mappings),
            op.operand_count,
            custom=True,
            work=self._work(op, [names[index] for index in used], sizes),
        )

    def _work(self, op: OpFacts, kept: list[str], sizes: dict[str, int]) -> Work | None:
        if not self.amounts:
            return None
        factors: dict[str, tuple[int, ...]] = {name: (kept.index(name),) if name in kept else () for name in sizes}
        factors[_ELLIPSIS] = tuple(index for index, name in enumerate(kept) if name.startswith(_ELLIPSIS))
        amounts = {key: bound(term, factors) for key, term in self.amounts.items()}
        work = Work(amounts.get(_FLOPS, 0.0), amounts.get(_BYTES))
        try:
            work.at([sizes[name] for name in kept])
        except ShardfoldError as error:
            self._misfit(op, error.args[0])
        return work

    def _expanded(self, op: OpFacts, slot: int) -> list[Dimension]:
        dims, shape = self.tensors[slot], op.shapes[slot]
        spare = len(shape) - len(dims) + 1
        if (_ELLIPSIS,) in dims and spare >= 0:
            at = dims.index((_ELLIPSIS,))
            # Numbered from the end, so that shorter runs line up as in NumPy.
            dims = [*dims[:at], *[(f"{_ELLIPSIS}[{index}]",) for index in range(-spare, 0)], *dims[at + 1 :]]
        if len(dims) != len(shape) or (_ELLIPSIS,) in dims:
            which = f"operand {slot}" if slot < op.operand_count else f"result {slot - op.operand_count}"
            self._misfit(op, f"it gives {which} {len(dims)} dimensions, but the shape is {list(shape)}")
        return [(f"{_ANONYMOUS}{slot}.{at}",) if dim == (_ANONYMOUS,) else dim for at, dim in enumerate(dims)]

    def _solve_sizes(self, op: OpFacts, pending: list[tuple[Dimension, int]]) -> dict[str, int]:
        order = dict.fromkeys(name for dim, _ in pending for name in dim)
        sizes = dict(self.sizes)
        while pending:
            dim, size = entry = min(pending, key=lambda entry: len(set(entry[0]) - sizes.keys()))
            pending.remove(entry)
            unknown = [name for name in dim if name not in sizes]
            if len(unknown) > 1:
                self._misfit(op, f"the size of '{unknown[0]}' cannot be inferred; add '; {unknown[0]}=SIZE'")
            if unknown:
                sizes[unknown[0]] = size // max(1, math.prod(sizes[name] for name in dim if name in sizes))
            if (product := math.prod(sizes[name] for name in dim)) != size:
                self._misfit(op, f"'{' '.join(dim)}' has size {product}, but stands for a dimension of {size}")
        return {name: sizes[name] for name in order}

    def _misfit(self, op: OpFacts, reason: str) -> NoReturn:
        types = ", ".join(str(list(shape)) for shape in op.shapes)
        raise ShardfoldError(f"the rule '{self.text}' does not fit {op.signature.label} on {types}: {reason}")


def parse_rule(text: str) -> Notation:
    formula, _, clauses = text.partition(";")
    sides = formula.split("->")
    if len(sides) != 2:
        raise ShardfoldError("expected one '->' between operands and results, as in 'ij, jk -> ik'")
    operands, results = (side.split(",") for side in sides)
    # Names are letters, as in einsum, unless spaces part them.
    name = _WORD if re.search(r"[\w.)]\s+[\w.(]", formula) else _LETTER
    tensors = [_parse_tensor(tensor, name) for tensor in (*operands, *results)]
    rule = Notation(text.strip(), tensors, len(operands), {}, {}, set(), {})
    named = {name for dims in tensors for dim in dims for name in dim} - {_ANONYMOUS}
    known = named - {_ELLIPSIS}
    for key, size, listed in _split_clauses(clauses, known):
        if key in (_FLOPS, _BYTES) and key not in known:
            if key in rule.amounts:
                raise ShardfoldError(f"'{key}' is given twice")
            rule.amounts[key] = parse_term(size, named)
            continue
        names = [key] if size else re.findall(r"[^\s,]+", listed)
        if strangers := [name for name in names if name not in known]:
            raise ShardfoldError(f"'{strangers[0]}' is not a factor of the rule")
        if size:
            rule.sizes[key] = int(size)
        elif key == _BLOCKED:
            rule.blocked.update(names)
        elif key in _KINDS:
            if twice := rule.kinds.keys() & names:
                raise ShardfoldError(f"'{min(twice)}' is given two kinds")
            rule.kinds.update(dict.fromkeys(names, _KINDS[key]))
        else:
            raise ShardfoldError(f"'{key}' is not one of {', '.join([*_KINDS, _BLOCKED, _FLOPS, _BYTES])}")
    for dim in (dim for dims in tensors[len(operands) :] for dim in dims):
        if reduced := [name for name in dim if rule.kinds.get(name) == Kind.REDUCTION]:
            raise ShardfoldError(f"'{reduced[0]}' is reduced, so it cannot be in a result")
    return rule


def _parse_tensor(text: str, name: str) -> list[Dimension]:
    dims: list[Dimension] = []
    for match in re.finditer(rf"(\.\.\.|_|{name})|\((\s*[A-Za-z][^()]*)\)|(\S)", text):
        single, group, stray = match.groups()
        if stray := stray or re.sub(rf"{name}|\s", "", group or ""):
            raise ShardfoldError(f"unexpected '{stray[0]}' in '{text.strip()}'")
        dims.append((single,) if single else tuple(re.findall(name, group)))
    seen = {_ANONYMOUS: False}
    for factor in (factor for dim in dims for factor in dim):
        if seen.get(factor):
            raise ShardfoldError(f"'{factor}' appears twice in '{text.strip()}'")
        seen[factor] = factor != _ANONYMOUS
    return dims


def _split_clauses(text: str, factors: set[str]) -> Iterator[tuple[str, str, str]]:
    """Each key, with its size or amount, or else its list. A factor that is called `bytes` takes a size."""
    position = 0
    while True:
        if (match := _AMOUNT.match(text, position)) and match[1] not in factors:
            yield match[1], match[2].strip(), ""
        elif match := _CLAUSE.match(text, position):
            yield match[1], match[2], match[3]
        else:
            break
        position = match.end()
    if rest := text[position:].strip(" \t;,"):
        raise ShardfoldError(f"expected a size such as 'i=4' or a list such as 'reduction={{k}}', but found '{rest}'")
