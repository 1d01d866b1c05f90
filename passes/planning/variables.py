"""Groups choices into the solver's variables, and sums what flows between those over all layers."""

from collections import Counter, defaultdict
from typing import NamedTuple

from shardfold.passes.partitioning.sites import Site
from shardfold.passes.planning.choices import Choice, Choices, Flow, Link
from shardfold.passes.planning.folding import Repetition, fold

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
        self.work: Counter[tuple[int, int]] = Counter()  # how often each variable runs each site in a step
        self.traffic: Counter[tuple[Port, Port]] = Counter()  # how often a tensor goes from one port to another
        self.unused_results: Counter[Port] = Counter()  # scalars and the like, which only need summing
        self._site_numbers: dict[int, int] = {}
        is_small = len(choices.all) <= _SMALL_PROGRAM
        self.repetitions: list[Repetition] = [] if is_small else fold(choices.all)
        self._group(choices.all, [] if is_small else [link for link in choices.links if _needs_no_reshard(link)])
        hubs: dict[object, int] = {}
        for flow in choices.flows.values():
            self._add_traffic(flow, hubs)
        for members in self.members:
            for choice in members:
                self.work[choice.variable, self.site_number(choice)] += choice.times
                if choice.op and not choice.is_one_layout:
                    for slot, result in enumerate(choice.op.results, len(choice.op.operands)):
                        if not (result.type.rank and choices.flows[result].links):
                            self.unused_results[self.port(choice, slot)] += choice.times

    def site_number(self, choice: Choice) -> int:
        number = self._site_numbers.setdefault(id(choice.site), len(self.sites))
        if number == len(self.sites):
            self.sites.append(choice.site)
        return number

    def port(self, choice: Choice, slot: int) -> Port:
        return Port(choice.variable, self.site_number(choice), slot)

    def _group(self, choices: list[Choice], ties: list[Link]) -> None:
        leaders = {choice: choice.fold for choice in choices}

        def leader_of(choice: Choice) -> Choice:
            while (leader := leaders[choice]) is not choice:
                leaders[choice] = leaders[leader]
                choice = leaders[choice]
            return choice

        for link in ties:
            leaders[leader_of(link.target)] = leader_of(link.flow.source)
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
        wanted: dict[object, Link] = {}
        for link in flow.links:
            target = link.target
            if not is_tied(link):
                wanted.setdefault((target.variable, target.site.rule.mappings[link.slot], link.user.block), link)
        start = self.port(source, flow.slot)
        if len(wanted) > 1 or any(link.user.block is not flow.value.block for link in wanted.values()):
            flow.hub = hub = self.choices.holder(flow.value.type, flow.times)
            hub.variable = hubs.setdefault((source.fold, source.outputs.index(flow)), len(self.members))
            if hub.variable == len(self.members):
                self.members.append([])
            self.members[hub.variable].append(hub)
            self.traffic[start, self.port(hub, 0)] += flow.times
            start = self.port(hub, 0)
        for link in wanted.values():
            self.traffic[start, self.port(link.target, link.slot)] += link.times


def is_tied(link: Link) -> bool:
    """Whether both ends have the same layout in every plan."""
    source, target = link.flow.source, link.target
    return source.variable == target.variable and source.is_one_layout and target.is_one_layout


def _needs_no_reshard(link: Link) -> bool:
    """Between elementwise ops, a reshard can move up or down the chain to where the elements are no wider."""
    width = link.flow.source.site.tensors[link.flow.slot].element_bytes
    for choice in (link.flow.source, link.target):
        is_state = bool(choice.inputs and choice.outputs)
        if not choice.is_one_layout or choice.demand or (choice.is_boundary and not is_state):
            return False
        if choice.times != link.times or any(t.element_bytes > width for t in choice.site.tensors if t.shape):
            return False
    return True
