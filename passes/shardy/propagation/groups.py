"""Brings the members of each sharding group to one sharding, before propagation keeps them so."""

from shardfold.dialect import ops
from shardfold.dialect.diagnostics import Warn
from shardfold.dialect.sharding import Sharding
from shardfold.passes.graph.edges import home_of
from shardfold.passes.graph.editing import Edits
from shardfold.passes.graph.nodes import Graph, Op, Value, fill_gaps
from shardfold.passes.shardy.importing.groups import joined_groups


def initialize_groups(graph: Graph, warn: Warn) -> list[list[Value]]:
    """Returns the members of each group, in text order."""
    groups = sorted(joined_groups(graph), key=_id_of)
    with Edits() as edits:
        return [_initialize(memberships, edits, warn) for memberships in groups]


def _id_of(memberships: list[Op]) -> int:
    return int(memberships[0].signature.get("group_id"))


def _initialize(memberships: list[Op], edits: Edits, warn: Warn) -> list[Value]:
    members = list(dict.fromkeys(op.operands[0] for op in memberships))
    homes = [home for home in map(home_of, members) if home]
    informative = [home.sharding for home in homes if home.sharding and not home.sharding.is_uninformative]
    if len(set(informative)) > 1:
        warn(
            f"The initial operand shardings on the sharding groups of groupID: {_id_of(memberships)} are not the same."
            " Inserting an open sharding constraint to all constrained values.",
            members[0].location,
        )
        mesh = informative[0].mesh
        return [edits.interpose(ops.CONSTRAINT, value, Sharding.empty(mesh, value.type.rank)) for value in members]
    for home in homes if informative else ():
        was_bare, home.sharding = home.sharding is None, informative[0]
        if home.op and was_bare:
            fill_gaps(home.op.results)
    return members
