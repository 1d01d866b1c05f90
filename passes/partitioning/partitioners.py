"""Decides how ops run and values move: as XLA would on some back end, or by our own cheapest strategies."""

from collections.abc import Sequence

from shardfold.dialect.axes import Axes
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout
from shardfold.dialect.value_type import ValueType
from shardfold.passes.partitioning.cheapest import cheapest, following, idle_axes
from shardfold.passes.partitioning.collectives import Prices
from shardfold.passes.partitioning.local.combiners import Partial
from shardfold.passes.partitioning.manual import written_collectives
from shardfold.passes.partitioning.profiles import CLEVER, Profile
from shardfold.passes.partitioning.router import Route, find_route
from shardfold.passes.partitioning.sites import Site
from shardfold.passes.partitioning.strategy import Strategy
from shardfold.passes.partitioning.trace import Decision, LocalType
from shardfold.passes.partitioning.xla.partitioner import finish, partition
from shardfold.passes.partitioning.xla.reshard import reshard

LocalTypes = dict[tuple[ValueType, Mesh, Layout], LocalType]


class Partitioner:
    """For the ops of one mesh, outside manual computations or within those of the same manual axes."""

    def __init__(self, mesh: Mesh, free_axes: Axes, prices: Prices, profile: Profile | None, types: LocalTypes) -> None:
        """Without a profile, it is our own."""
        self.mesh, self.free_axes, self.prices = mesh, free_axes, prices
        self.is_ours, self.profile = profile is None, profile or CLEVER
        self._types = types
        self._grouped: dict[LocalType, LocalType] = {}
        self.decisions: dict[object, Decision] = {}
        self.by_sharding: dict[object, LocalType] = {}

    def local_type(self, type: ValueType, layout: Layout) -> LocalType:
        key = (type, self.mesh, layout)
        return self._types.get(key) or self._types.setdefault(key, LocalType(*key))

    def _within_groups(self, route: tuple[LocalType, ...]) -> tuple[LocalType, ...]:
        """XLA takes the later steps within groups of devices. Types of their own keep it from sharing the first's."""
        steps = [route[0]]
        for step in route[1:]:
            if step.layout != steps[-1].layout:
                steps.append(self._grouped.setdefault(step, LocalType(step.type, step.mesh, step.layout)))
        return tuple(steps)

    def route(self, source: LocalType, partial: Partial | None, target: LocalType) -> Route:
        axes = partial.axes if partial else ()
        if self.is_ours or axes:  # XLA puts off only sums that take one collective, as they do for us
            return find_route(source.tensor, source.layout, axes, target.layout, self.mesh, self.prices)
        return reshard(source.tensor, source.layout, target.layout, self.mesh)

    def decide_in_place(self, site: Site, types: Sequence[LocalType]) -> Decision | None:
        """Our strategy where the tensors' layouts agree, and no other could be cheaper."""
        layouts = [each.layout for each in types]
        strategy = None if idle_axes(site, layouts, self.free_axes) else following(site, layouts, self.mesh)
        return None if strategy is None or strategy.partial else self.decision(site, strategy, types)

    def decide(
        self, site: Site, types: Sequence[LocalType], sources: Sequence[Sequence[Layout]] = (), runs_per_sum: int = 1
    ) -> Decision:
        """`types` are of the operands as they come, and of the results as they are wanted."""
        layouts, count = [each.layout for each in types], site.rule.operand_count
        if self.is_ours or site.signature.label in self.profile.runs_as_we_do:
            sources = sources or [[layout] for layout in layouts[:count]]
            return self.decision(
                site, cheapest(site, layouts, sources, self.free_axes, self.mesh, self.prices, runs_per_sum), types
            )
        strategy, routes = partition(site, layouts, self.mesh, self.profile)
        finishes = [
            finish(site, slot, strategy, layouts[slot], self.mesh, self.profile) for slot in range(count, len(types))
        ]
        return self.decision(site, strategy, types, routes, finishes)

    def decision(
        self,
        site: Site,
        strategy: Strategy,
        types: Sequence[LocalType],
        routes: Sequence[Sequence[Layout]] = (),
        finishes: Sequence[Route] = (),
    ) -> Decision:
        count = site.rule.operand_count
        if written := written_collectives(site, strategy, self.mesh):
            strategy = strategy._replace(collectives=written)
        routes = routes or [[layout] for layout in strategy.layouts[:count]]
        inputs = tuple(tuple(self.local_type(t.type, layout) for layout in route) for t, route in zip(types, routes))
        if self.profile.gathers_per_group:
            inputs = tuple(map(self._within_groups, inputs))
        results = tuple(types[count:])
        outputs = tuple(self.local_type(t.type, layout) for t, layout in zip(results, strategy.layouts[count:]))
        partial = Partial(strategy.partial_axes, strategy.combiner) if strategy.partial else None
        finishes = finishes or [self.route(output, partial, result) for output, result in zip(outputs, results)]
        needed = tuple(route if partial or a is not b else None for route, a, b in zip(finishes, outputs, results))
        stays = all(step is given for route, given in zip(inputs, types) for step in route)
        return Decision(self.mesh, site, strategy, inputs, outputs, partial, results, needed, stays and not any(needed))
