"""The cost of one op of the graph, with the shardings that it has."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.graph.nodes import Op
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.partitioning.collectives import Collective, CollectiveKind
from shardfold.passes.partitioning.execution import Execution
from shardfold.passes.partitioning.manual import WRITTEN_COLLECTIVES, group_axes
from shardfold.passes.partitioning.sites import Site, site_of
from shardfold.passes.partitioning.xla.partitioner import finish, partition
from shardfold.passes.partitioning.xla.reshard import without_axes
from shardfold.passes.shardy.exporting.reshards import layout_of

VIEWS = frozenset({ops.BROADCAST, ops.RESHAPE, ops.IOTA})
"""Ops that XLA fuses into their users, so that they take neither time nor memory."""


class Cause(enum.StrEnum):
    RESHARD = "reshard"
    PARTIAL_SUM = "partial sum"
    HALO = "halo"
    WRITTEN = "written in the program"
    REMATERIALIZATION = "full rematerialization"


class OpCost(NamedTuple):
    """Shared by all ops of one signature, types and shardings."""

    routes: Sequence[tuple[int, Sequence[Layout]]]  # only for the operands that move
    own: Sequence[tuple[int, Collective, Cause, Layout, Layout]]  # slot, collective, cause, source and target
    flops: float
    seconds: float
    result_bytes: Sequence[float]
    scratch_bytes: float  # of results before they are summed or resharded
    lacks_rule: bool


def compute_seconds(site: Site, execution: Execution, hardware: Hardware) -> float:
    is_free = site.signature.name in VIEWS or site.signature.name in ops.CONSTANTS or site.is_merged_away
    return 0 if is_free else hardware.compute_seconds(execution.flops, execution.touched_bytes)


def price(op: Op, rules: RuleBook, mesh: Mesh, hardware: Hardware) -> OpCost:
    site = site_of(op, rules)
    layouts = [layout_of(value) for value in (*op.operands, *op.results)]
    execution, routes = partition(site, layouts, mesh)
    own = [(0, halo, Cause.HALO, layouts[0], layouts[0]) for halo in execution.halos]
    result_bytes, scratch_bytes = [], 0.0
    for slot, result in enumerate(op.results, len(op.operands)):
        tensor, produced, wanted = site.tensors[slot], execution.layouts[slot], layouts[slot]
        unreduced = result.sharding.unreduced if result.sharding else ()
        partial = tuple(axes for group in execution.partial if (axes := without_axes(group, unreduced)))
        collectives, replicates = finish(site, slot, execution._replace(partial=partial), wanted, mesh)
        for collective in collectives:
            is_sum = partial and collective.kind in (CollectiveKind.ALL_REDUCE, CollectiveKind.REDUCE_SCATTER)
            cause = Cause.PARTIAL_SUM if is_sum else Cause.REMATERIALIZATION if replicates else Cause.RESHARD
            own.append((slot, collective, cause, produced, wanted))
        if (kind := WRITTEN_COLLECTIVES.get(op.name)) and (axes := group_axes(op.signature, mesh)):
            own.append((slot, Collective(kind, axes, tensor.local_bytes(wanted)), Cause.WRITTEN, wanted, wanted))
        result_bytes.append(tensor.local_bytes(wanted) if result.type.rank and not site.is_merged_away else 0)
        scratch_bytes += tensor.local_bytes(produced) if collectives or produced != wanted else 0
    return OpCost(
        [(index, route) for index, route in enumerate(routes) if any(step != layouts[index] for step in route)],
        own,
        execution.flops,
        compute_seconds(site, execution, hardware),
        result_bytes,
        scratch_bytes,
        rules.is_unknown(op),
    )
