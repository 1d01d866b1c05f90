"""Groups choices into the solver's variables, and sums what flows between those over all layers."""

import functools
from collections import defaultdict
from typing import NamedTuple

from shardfold.passes.graph.nodes import Value
from shardfold.passes.graph.trips import Times
from shardfold.passes.partitioning.sites import Site
from shardfold.passes.partitioning.strategy import by_rule
from shardfold.passes.planning.choices import Choice, Choices, Delivery, Flow
from shardfold.passes.planning.folding import Repetition, fold
from shardfold.passes.planning.slack import carried_terms, on_critical_path

_SMALL_PROGRAM = 200
"""Up to this many choices, each is a variable of its own."""


class Port(NamedTuple):
    """One tensor of a variable."""

    variable: int
    site: int  # an index into `Variables.sites`
    slot: int


class Variables:
    def __init__(self, choices: Choices) -> None:
        self.choices = choices
        self.members: list[list[Choice]] = []
        self.sites: list[Site] = []
        self.work: dict[tuple[int, int], Times] = defaultdict(int)  # how often each variable runs each site
        self.traffic: dict[tuple[Port, Port], Times] = defaultdict(int)  # how often a tensor goes between two ports
        self.unused_results: dict[Port, Times] = defaultdict(int)  # scalars and the like, which only need summing
        self._site_numbers: dict[int, int] = {}
        is_small = len(choices.all) <= _SMALL_PROGRAM
        self.repetitions: list[Repetition] = [] if is_small else fold(choices.all)
        self._group(
            choices.all,
            [] if is_small else [delivery for delivery in choices.deliveries if _needs_no_reshard(delivery)],
        )
        hubs: dict[object, int] = {}
        terms = carried_terms(choices.body, choices.assumed_trips)
        # For the variables whose results are summed once for so many runs.
        self.runs_per_sum = {
            choices.flows[v].source.variable: trips for v, trips in terms.items() if v in choices.flows
        }
        self._crossings: list[tuple[Value, Port, Port, Times]] = []
        for flow in choices.flows.values():
            self._add_traffic(flow, hubs)
        for members in self.members:
            for choice in members:
                self.work[choice.variable, self.site_number(choice)] += choice.times
                if choice.op and not choice.is_one_layout:
                    for slot, result in enumerate(choice.op.results, len(choice.op.operands)):
                        if not (result.type.rank and choices.flows[result].deliveries):
                            self.unused_results[self.port(choice, slot)] += choice.times

    def unsplit_flops(self) -> float:
        """Of a step on one device, without what manual computations repeat or hide."""
        sites = [(self.sites[number], times) for (_, number), times in self.work.items()]
        return sum(times * by_rule(site, ((),) * len(site.rule.factors)).flops for site, times in sites)

    def site_number(self, choice: Choice) -> int:
        number = self._site_numbers.setdefault(id(choice.site), len(self.sites))
        if number == len(self.sites):
            self.sites.append(choice.site)
        return number

    def port(self, choice: Choice, slot: int) -> Port:
        return Port(choice.variable, self.site_number(choice), slot)

    def _group(self, choices: list[Choice], ties: list[Delivery]) -> None:
        leaders = {choice: choice.fold for choice in choices}

        def leader_of(choice: Choice) -> Choice:
            while (leader := leaders[choice]) is not choice:
                leaders[choice] = leaders[leader]
                choice = leaders[choice]
            return choice

        for delivery in ties:
            leaders[leader_of(delivery.target)] = leader_of(delivery.flow.source)
        groups: dict[Choice, list[Choice]] = defaultdict(list)
        for choice in choices:
            groups[leader_of(choice)].append(choice)
        for members in groups.values():
            for choice in members:
                choice.variable = len(self.members)
            self.members.append(members)

    def _add_traffic(self, flow: Flow, hubs: dict[object, int]) -> None:
        source = flow.source
        # XLA reshards once for all the users in a block that want the same layout.
        wanted: dict[object, Delivery] = {}
        for delivery in flow.deliveries:
            target = delivery.target
            if not is_tied(delivery):
                wanted.setdefault(
                    (target.variable, target.site.rule.mappings[delivery.slot], delivery.user.block), delivery
                )
        start = self.port(source, flow.slot)
        if len(wanted) > 1 or any(delivery.user.block is not flow.value.block for delivery in wanted.values()):
            flow.hub = hub = self.choices.holder(flow.value, flow.times)
            hub.barred = source.crossing.barred_outside if source.crossing and flow.slot else source.barred
            hub.variable = hubs.setdefault((source.fold, source.outputs.index(flow)), len(self.members))
            if hub.variable == len(self.members):
                self.members.append([])
            self.members[hub.variable].append(hub)
            self._add_crossing(flow, start, self.port(hub, 0), flow.times)
            start = self.port(hub, 0)
        for delivery in wanted.values():
            self._add_crossing(flow, start, self.port(delivery.target, delivery.slot), delivery.times)

    def _add_crossing(self, flow: Flow, source: Port, target: Port, times: Times) -> None:
        self.traffic[source, target] += times
        self._crossings.append((flow.value, source, target, times))

    @functools.cached_property
    def hideable_traffic(self) -> dict[tuple[Port, Port], Times]:
        """The part of `traffic` that is off the critical path."""
        critical = on_critical_path(self.choices.body)
        found: dict[tuple[Port, Port], Times] = defaultdict(int)
        for value, source, target, times in self._crossings:
            found[source, target] += times * (value not in critical)
        return found


def is_tied(delivery: Delivery) -> bool:
    """Whether both ends have the same layout in every plan."""
    source, target = delivery.flow.source, delivery.target
    return source.variable == target.variable and source.is_one_layout and target.is_one_layout


def _needs_no_reshard(delivery: Delivery) -> bool:
    """Between elementwise ops, a reshard can move up or down the chain to where the elements are no wider."""
    width = delivery.flow.source.site.tensors[delivery.flow.slot].element_bytes
    for choice in (delivery.flow.source, delivery.target):
        is_state = bool(choice.inputs and choice.outputs)
        if not choice.is_one_layout or choice.demand or (choice.is_boundary and not is_state):
            return False
        if choice.times != delivery.times or any(t.element_bytes > width for t in choice.site.tensors if t.shape):
            return False
    return True
