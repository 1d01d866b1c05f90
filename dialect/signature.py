"""What equal ops have in common. A model of 50,000 ops has a few hundred signatures."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from shardfold.dialect import ops
from shardfold.dialect.attributes import SHARDING, SHARDING_RULE, read_rule
from shardfold.dialect.bindings import ir
from shardfold.dialect.value_type import ValueType

_STRUCTURAL = (
    ops.EDGE_OWNERS
    | ops.EDGES
    | ops.DOTS
    | ops.SDY_COLLECTIVES
    | {ops.CALL, ops.CONSTRAINT, ops.BARRIER, ops.GROUP, ops.CONCATENATE, ops.RESHARD}
)
_KEEPS_CONSTANT = ops.CONSTANTS | {ops.IOTA, ops.BROADCAST, ops.RESHAPE, ops.SLICE} | ops.ELEMENTWISE - {ops.CONSTRAINT}


class Signature:
    """An op's name, attributes and result types. Its shardings live in the graph."""

    __slots__ = (
        "attributes",
        "given_rule",
        "is_elementwise",
        "is_landmark",
        "is_removable",
        "is_scalar_broadcast",
        "label",
        "may_be_constant",
        "name",
        "result_types",
        "sharding_key",
        "symbols",
    )

    def __init__(
        self,
        name: str,
        result_types: tuple[ValueType, ...],
        attributes: Mapping[str, Any] | None = None,
        *,
        has_regions: bool = False,
        is_elementwise: bool = False,
    ) -> None:
        """`is_elementwise` is for a bitcast between equal shapes, which its name and result alone do not reveal."""
        self.name = name
        self.result_types = result_types
        self.attributes = attributes = attributes or {}
        # How rule tables and messages name the op.
        self.label = f"@{self.get('call_target_name')}" if name == ops.CUSTOM_CALL else name
        self.is_elementwise = is_elementwise or name in ops.ELEMENTWISE
        # Whether the op is a constant expression whenever its operands are.
        self.may_be_constant = is_elementwise or name in _KEEPS_CONSTANT
        self.is_scalar_broadcast = name == ops.BROADCAST and not self.ints("broadcast_dimensions")
        self.sharding_key = ops.OWN_SHARDING_ATTRIBUTE.get(name, SHARDING)
        self.given_rule = read_rule(attributes[SHARDING_RULE]) if SHARDING_RULE in attributes else None
        self.is_removable = ops.is_removable(name) and not self.get("has_side_effect", False)
        self.symbols = tuple(symbol for value in attributes.values() for symbol in _symbols_in(value))
        # The import and export steps look at these few ops and skip the rest.
        self.is_landmark = has_regions or name in _STRUCTURAL or bool(self.symbols)

    def get(self, key: str, default: Any = None) -> Any:
        """The value of an integer, boolean, string or symbol attribute."""
        return self.attributes[key].value if key in self.attributes else default

    def ints(self, key: str) -> list[int]:
        """The integers of an array or dense attribute, flattened; none if it is absent."""
        attribute = self.attributes.get(key)
        return [] if attribute is None else [attribute[index] for index in range(len(attribute))]


def _symbols_in(attribute: ir.Attribute) -> Iterator[str]:
    if isinstance(attribute, ir.FlatSymbolRefAttr):
        yield attribute.value
    elif isinstance(attribute, ir.ArrayAttr | ir.DictAttr):
        for index in range(len(attribute)):
            with contextlib.suppress(TypeError):  # unreadable, and so no symbol
                element = attribute[index]
                yield from _symbols_in(element.attr if isinstance(element, ir.NamedAttribute) else element)
