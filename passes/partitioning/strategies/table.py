"""The table of strategies, and the one that follows from a rule alone.

A family is a function that writes one device's part of an op, given the layouts of its tensors. It raises
`CannotSplit` for those that it is not sure of. Every op can be run unsplit.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from shardfold.dialect import ops
from shardfold.dialect.axes import Axes, total_size
from shardfold.dialect.factors import Kind, Shape
from shardfold.passes.partitioning.collectives import local_shape
from shardfold.passes.partitioning.local.builder import Builder
from shardfold.passes.partitioning.local.combiners import ADD, combiner_for
from shardfold.passes.partitioning.local.fragments import OWN_OP, CannotSplit, Local
from shardfold.passes.partitioning.sites import Site
from shardfold.passes.partitioning.strategy import Assignment, Strategy, by_rule

VIEW = "a view"
"""The label of a site that stands for several ops."""

# Its callback, which only JAX's compile can call, may run quite another function on the pieces.
_CUSTOM_PARTITIONING = "@CustomSPMDPartitioning"


class Draft(Builder):
    """A strategy while it is written. A family may change the results' layouts, and what is left to combine."""

    def __init__(self, site: Site, assignment: Assignment, strategy: Strategy) -> None:
        self.site, self.signature, self.assignment = site, site.signature, assignment
        self.shapes = [tensor.shape for tensor in site.tensors]
        self.layouts = list(strategy.layouts)
        self.partial, self.combiner, self.flops = strategy.partial, ADD, strategy.flops
        count = site.rule.operand_count
        inputs = [(self.local_shape(slot), site.tensors[slot].element) for slot in range(count)]
        super().__init__(inputs, max([size for shape in self.shapes for size in shape], default=0))
        self.result_slots = range(count, len(site.tensors))

    def local_shape(self, slot: int) -> Shape:
        return local_shape(self.shapes[slot], self.layouts[slot])

    @property
    def partial_axes(self) -> Axes:
        return sum(self.partial, ())

    def own_op(self, inputs: Sequence[Local], shapes: Sequence[Shape] = (), /, **attributes: str) -> list[Local]:
        """The results have their local shapes, unless others are given."""
        elements = [self.site.tensors[slot].element for slot in self.result_slots]
        types = list(zip(shapes or map(self.local_shape, self.result_slots), elements))
        return list(self.instruction(OWN_OP, inputs, types, attributes))

    def split_factors(self, *kinds: Kind) -> list[int]:
        return [f for f, axes in enumerate(self.assignment) if axes and self.site.rule.factors[f].kind in kinds]

    def moving_dims(self, slot: int = 0) -> list[int]:
        """The split dimensions along which the op is not simply parallel."""
        factors = self.split_factors(Kind.PERMUTATION, Kind.NEED_REPLICATION)
        return [dim for dim, members in enumerate(self.site.rule.mappings[slot]) if set(members).intersection(factors)]

    def require(self, condition: object) -> None:
        if not condition:
            raise CannotSplit

    def require_even(self, factors: Collection[int]) -> None:
        self.require(all(self.site.rule.factors[f].size % total_size(self.assignment[f]) == 0 for f in factors))

    def require_parallel(self) -> None:
        """Each split factor is summed over, or else runs through to every result."""
        self.require(not self.split_factors(Kind.PERMUTATION, Kind.NEED_REPLICATION))
        passing, summed = set(self.split_factors(Kind.PASS_THROUGH)), set(self.split_factors(Kind.REDUCTION))
        for slot in self.result_slots:
            self.require(passing.issubset(own := self.site.factors_of(slot)) and summed.isdisjoint(own))

    def combine_by(self, name: str | None) -> None:
        found = {combiner_for(name or "", self.site.tensors[slot].element) for slot in self.result_slots}
        self.require(len(found) == 1 and None not in found)
        self.combiner = found.pop() or ""

    def masked(self, slot: int, fill: Callable[[], Local]) -> Local:
        """An operand, with `fill` in the padding of the dimensions that the op reduces."""
        x, summed = self.inputs[slot], self.split_factors(Kind.REDUCTION)
        for dim, (size, axes) in enumerate(zip(self.shapes[slot], self.layouts[slot])):
            if size % total_size(axes) and set(self.site.rule.mappings[slot][dim]).intersection(summed):
                x = self.mask_padding(x, dim, axes, size, fill())
        return x


Family = Callable[[Draft], Sequence[Local]]
_FAMILIES: dict[str, list[Family]] = defaultdict(list)


def family(*labels: str) -> Callable[[Family], Family]:
    def register(function: Family) -> Family:
        for label in labels:
            _FAMILIES[label].append(function)
        return function

    return register


def own_strategies(site: Site, assignment: Assignment) -> list[Strategy]:
    """The ways in which we can run the op with its factors split so. There is always one if none is split."""
    plain, found = by_rule(site, assignment), []
    if site.rows is not None:
        families = _FAMILIES[VIEW]
    elif not any(assignment):
        families = [unchanged]
    elif site.signature.name != ops.CONCATENATE and any(0 in tensor.shape for tensor in site.tensors):
        is_parallel = all(f.kind == Kind.PASS_THROUGH for f, axes in zip(site.rule.factors, assignment) if axes)
        families = _FAMILIES.get(site.signature.label, [on_pieces]) if is_parallel else []
    elif site.signature.label == _CUSTOM_PARTITIONING or any(
        ":" in t.element and "{" in t.element for t in site.tensors
    ):
        families = []  # the second has a scale for each row of some dimension
    else:
        families = [on_pieces] if site.rule.custom else _FAMILIES.get(site.signature.label, [on_pieces])
    for write in families:
        with contextlib.suppress(CannotSplit):
            fragment = (draft := Draft(site, assignment, plain)).finish(write(draft))
            costs = draft.flops, plain.touched_bytes, fragment.collectives
            found.append(Strategy(tuple(draft.layouts), draft.partial, *costs, draft.combiner, fragment))
    return found


def unchanged(draft: Draft) -> Sequence[Local]:
    return draft.own_op(draft.inputs)


def on_pieces(draft: Draft) -> Sequence[Local]:
    """Runs the op as it is on each device's pieces. Only an op that we know is given padding."""
    site = draft.site
    draft.require_parallel()
    split = draft.split_factors(*Kind)
    taken = {factor for slot in range(site.rule.operand_count) for factor in site.factors_of(slot)}
    # A kernel that makes up a dimension could not tell which part of it is its own.
    draft.require(taken.issuperset(split) and site.signature.name != "stablehlo.rng_bit_generator")
    is_foreign = site.signature.name == ops.CUSTOM_CALL or site.rule.custom
    draft.require_even(split if is_foreign else draft.split_factors(Kind.REDUCTION))
    if draft.partial:
        draft.combine_by(ADD)
    return draft.own_op(draft.inputs)
