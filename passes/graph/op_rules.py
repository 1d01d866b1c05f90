"""Finds the sharding rule of an op in the graph, building each distinct rule once."""

from shardfold.dialect import ops
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.factors import Rule
from shardfold.dialect.rules import SHARDY_RULES, OpFacts, RuleTable, needs_no_rule
from shardfold.passes.graph.nodes import Op, Value

_COMMUTATIVE = {f"stablehlo.{name}" for name in ("add", "multiply", "maximum", "minimum")}
_BOOLEAN = {"stablehlo.and", "stablehlo.or"}
CONTEXTUAL = frozenset({ops.CONCATENATE, ops.SCATTER})
"""Ops whose rule depends on more than their signature and operand types."""


class RuleBook:
    def __init__(self, table: RuleTable = SHARDY_RULES, *, conservative: bool = False) -> None:
        self._table = table
        self.conservative = conservative
        self._rules: dict[tuple[object, ...], Rule | None] = {}
        # Settled when first asked for: later rewrites around an op do not change its rule.
        self._contexts: dict[Op, tuple[bool, bool]] = {}

    def rule_of(self, op: Op) -> Rule | None:
        signature = op.signature
        context = (False, False)
        if signature.name in CONTEXTUAL:
            context = self._contexts.get(op) or self._contexts.setdefault(op, (_joins_slices(op), _reduces_plainly(op)))
        key = (signature, context, *[operand.type for operand in op.operands])
        if key not in self._rules:
            self._rules[key] = self._find(op, context)
        return self._rules[key]

    def is_unknown(self, op: Op) -> bool:
        """Whether nobody has said how shardings cross this op."""
        signature = op.signature
        return not (signature.given_rule or signature.label in self._table or needs_no_rule(signature))

    def _find(self, op: Op, context: tuple[bool, bool]) -> Rule | None:
        return op.signature.given_rule or self._build(op, context)

    def _build(self, op: Op, context: tuple[bool, bool]) -> Rule | None:
        function = self._table.get(op.signature.label)
        types = [value.type for value in (*op.operands, *op.results)]
        if function is None or not all(type.is_static for type in types):
            return None
        try:
            return function(OpFacts(op.signature, tuple(type.shape for type in types), self.conservative, *context))
        except ShardfoldError as error:  # a user's rule that does not fit
            raise ShardfoldError(error.args[0], op.location) from None


def _joins_slices(op: Op) -> bool:
    def unsliced(value: Value) -> Value:
        return value.op.operands[0] if value.op and value.op.name == ops.SLICE else value

    sources = list(map(unsliced, op.operands))
    sliced = [source is not operand for source, operand in zip(sources, op.operands)]
    return all(sliced) or (any(sliced) and len(set(sources)) == 1)


def _reduces_plainly(op: Op) -> bool:
    if op.name != ops.SCATTER:
        return False
    body = op.regions[0]
    count = len(body.returned)
    names = set()
    for index, value in enumerate(body.returned):
        if not value.op or set(value.op.operands) != {body.arguments[index], body.arguments[count + index]}:
            return False
        if not (value.op.name in _COMMUTATIVE or (value.op.name in _BOOLEAN and value.type.element == "i1")):
            return False
        names.add(value.op.name)
    return len(names) == 1
