"""What equal ops have in common. A model of 50,000 ops has a few hundred signatures."""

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
    | {ops.CALL, ops.CONSTRAINT, ops.BARRIER, ops.GROUP, ops.CONCATENATE, ops.CUSTOM_CALL}
)


class Signature:
    """An op's name, attributes and result types. Its shardings live in the graph."""

    __slots__ = (
        "attributes",
        "given_rule",
        "is_landmark",
        "is_removable",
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
    ) -> None:
        self.name = name
        self.result_types = result_types
        self.attributes = attributes = attributes or {}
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

    @property
    def target(self) -> str:
        """What a custom call calls, or else the op's name."""
        return str(self.get("call_target_name", self.name))

    @property
    def label(self) -> str:
        """The op as a message names it."""
        return f"@{self.target}" if self.name == ops.CUSTOM_CALL else self.name


def _symbols_in(attribute: ir.Attribute) -> Iterator[str]:
    if isinstance(attribute, ir.FlatSymbolRefAttr):
        yield attribute.value
    elif isinstance(attribute, ir.ArrayAttr):
        for element in attribute:
            yield from _symbols_in(element)
    elif isinstance(attribute, ir.DictAttr):
        for index in range(len(attribute)):
            yield from _symbols_in(attribute[index].attr)
