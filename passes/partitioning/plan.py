"""A plan says how a graph's values lie and who partitions each op. Trying one leaves the graph as it is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout, Sharding
from shardfold.passes.graph.editing import Edits
from shardfold.passes.graph.nodes import Block, Op, Use, Value


class Waypoint(NamedTuple):
    """A layout that a value takes on its way to a user. Users share it with the others in that block."""

    block: Block  # the user's, or one around it
    sharding: Sharding


@dataclass(frozen=True)
class Plan:
    """With only a mesh, it is the graph's own shardings, with all ops left to XLA."""

    mesh: Mesh
    shardings: Mapping[Value, Sharding] = field(default_factory=dict)  # in place of the graph's
    routes: Mapping[Use, tuple[Waypoint, ...]] = field(default_factory=dict)
    # The ops that we partition ourselves, with all that they contain. A function's `return` stands for all of it.
    islands: frozenset[Op] = frozenset()

    def sharding_of(self, value: Value) -> Sharding | None:
        return self.shardings.get(value, value.sharding)

    def layout_of(self, value: Value) -> Layout:
        sharding = self.sharding_of(value)
        return (sharding and sharding.layout) or ((),) * value.type.rank

    def route_of(self, use: Use) -> tuple[Sharding, ...]:
        return tuple(waypoint.sharding for waypoint in self.routes.get(use, ()))

    def applied(self) -> "Plan":
        """Writes the shardings and routes into the graph, and returns what is left of the plan."""
        for value, sharding in self.shardings.items():
            value.sharding = sharding
        copies: dict[tuple[Value, Waypoint], Value] = {}
        with Edits() as edits:
            for (user, index), route in self.routes.items():  # in text order
                value = original = user.operands[index]
                made = max((at for at, each in enumerate(route) if (original, each) in copies), default=0)
                for waypoint in route[made:]:
                    if (original, waypoint) not in copies:
                        anchor = next(op for op in (user, *user.ancestors()) if op.block is waypoint.block)
                        reshard = edits.unary(ops.RESHARD, value, waypoint.sharding, waypoint.block)
                        reshard.handle = anchor.handle
                        edits.insert_before(anchor, reshard)
                        copies[original, waypoint] = reshard.results[0]
                    value = copies[original, waypoint]
                edits.rewire(user, index, value)
        return Plan(self.mesh, islands=self.islands)
