"""The tables of rules, and what a rule function may know about its op."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.factors import Rule, RuleBuilder, Shape
from shardfold.dialect.signature import Signature


class OpFacts(NamedTuple):
    signature: Signature
    shapes: tuple[Shape, ...]  # one per slot
    conservative: bool = False  # block factors that would need communication or padding
    joins_slices: bool = False  # a concatenate of slices, such as a rotation
    reduces_plainly: bool = False  # a scatter whose body is one commutative op

    @property
    def operand_count(self) -> int:
        return len(self.shapes) - len(self.signature.result_types)

    @property
    def operand_slots(self) -> range:
        return range(self.operand_count)

    @property
    def result_slots(self) -> range:
        return range(self.operand_count, len(self.shapes))

    @property
    def result(self) -> Shape:
        """The shape of the first result."""
        return self.shapes[self.operand_count]

    def has_arity(self, operands: int, results: int) -> bool:
        return (self.operand_count, len(self.shapes)) == (operands, operands + results)

    def new_rule(self) -> RuleBuilder:
        return RuleBuilder(self.shapes, self.operand_count)


RuleFunction = Callable[[OpFacts], Rule | None]
RuleTable = Mapping[str, RuleFunction]
"""Keyed by op name, or by `@target` for a custom call."""

SHARDY_RULES: dict[str, RuleFunction] = {}
"""The rules of Shardy in jaxlib 0.12.2."""

EXTRA_RULES: dict[str, RuleFunction] = {}
"""Rules that Shardy lacks. Only the `shardfold-` passes use them."""


def rule(*labels: str, table: dict[str, RuleFunction] = SHARDY_RULES) -> Callable[[RuleFunction], RuleFunction]:
    def register(function: RuleFunction) -> RuleFunction:
        table.update(dict.fromkeys(labels, function))
        return function

    return register


_RULELESS_STABLEHLO = "after_all create_token get_tuple_element infeed outfeed partition_id recv send"
_RULELESS_TARGETS = """sdy_testonly tpu_custom_call xla.debug.Log xla_ffi_python_cpu_callback
    xla_ffi_python_gpu_callback xla_python_cpu_callback xla_python_gpu_callback"""
_RULELESS = (
    ops.EDGE_OWNERS
    | ops.EDGES
    | ops.CONSTANTS
    | ops.TERMINATORS
    | {ops.CALL, ops.BARRIER, ops.GROUP, ops.IOTA, ops.RESHARD}
    | {f"stablehlo.{name}" for name in _RULELESS_STABLEHLO.split()}
    | {f"@{target}" for target in _RULELESS_TARGETS.split()}
)


def needs_no_rule(signature: Signature) -> bool:
    """Whether the lack of a rule is deliberate: edges cross the op, or nothing should."""
    return signature.label in _RULELESS
