"""The rules that the `shardfold-` passes use, and what they do about users' rules and missing ones."""

import string
from collections.abc import Sequence

from shardfold.dialect import ops
from shardfold.dialect.attributes import SHARDING_RULE, rule_attribute
from shardfold.dialect.axes import Axis
from shardfold.dialect.diagnostics import Warn
from shardfold.dialect.factors import Rule
from shardfold.dialect.rules import SHARDY_RULES, extra  # noqa: F401  (importing it registers its rules)
from shardfold.dialect.rules.notation import Notation
from shardfold.dialect.rules.registry import EXTRA_RULES
from shardfold.dialect.rules.user import UserRules, user_rule_table
from shardfold.passes.graph.nodes import Graph, Op, Value
from shardfold.passes.graph.op_rules import RuleBook


class ExtendedRuleBook(RuleBook):
    """Shardy's rules, ours, and above both the user's."""

    def __init__(self, user_rules: UserRules = None) -> None:
        self._user_table = user_rule_table(user_rules)
        super().__init__({**SHARDY_RULES, **EXTRA_RULES, **self._user_table})

    def _find(self, op: Op, context: tuple[bool, bool]) -> Rule | None:
        """An attribute cannot hold a rule's work, so the user's lends it to one with the same factors."""
        given, stated = op.signature.given_rule, self._user_table.get(op.signature.label)
        if given and isinstance(stated, Notation) and stated.amounts:
            own = self._build(op, context)
            if own and own.mappings == given.mappings:
                return given._replace(work=own.work)
        return super()._find(op, context)

    def user_texts(self) -> dict[str, str]:
        """The user's rules, as the mapping that would give them again."""
        table = self._user_table
        named = {name: rule for name, rule in table.items() if not (name.startswith("@") and name[1:] in table)}
        return {name: rule.text.strip() for name, rule in named.items() if isinstance(rule, Notation)}

    def attach_user_rules(self, graph: Graph) -> None:
        """Writes them on their custom calls, where XLA's own propagation and any later run find them."""
        for op in graph.walk() if self._user_table else ():
            if op.name == ops.CUSTOM_CALL and op.signature.label in self._user_table and (rule := self.rule_of(op)):
                graph.annotate(op, SHARDING_RULE, rule_attribute(rule))


def warn_of_stopped_shardings(graph: Graph, unknown_ops: Sequence[Op], warn: Warn) -> None:
    """Names, once each, the ops without a rule that have an axis on one side only."""
    labels = {op.signature.label for op in unknown_ops}
    for op in graph.walk() if labels else ():
        label = op.signature.label
        if label not in labels or op.signature.given_rule:
            continue
        can_cross = all(any(value.type.rank for value in side) for side in (op.operands, op.results))
        if can_cross and (stopped := _axes_on(op.operands) ^ _axes_on(op.results)):
            labels.remove(label)
            axes = ", ".join(map(str, sorted(stopped)))
            warn(
                f"the sharding on {axes} stops at {label}, which has no rule; put a line like "
                f"'{label}: {_guessed_rule(op)}' in a file for --rules, or pass rules= in Python",
                op.location,
            )


def _axes_on(values: Sequence[Value]) -> set[Axis]:
    return {axis for value in values if value.sharding for axes in value.sharding.layout for axis in axes}


def _guessed_rule(op: Op) -> str:
    """A start for the user: dimensions of one size share a letter."""
    letters: dict[tuple[int, int], str] = {}
    unused = iter(string.ascii_letters[8:])

    def spelled(value: Value) -> str:
        shape = value.type.shape
        keys = [(size, shape[:dim].count(size)) for dim, size in enumerate(shape)]
        return "".join(letters.get(key) or letters.setdefault(key, next(unused, "_")) for key in keys)

    return " -> ".join(", ".join(map(spelled, side)) for side in (op.operands, op.results))
