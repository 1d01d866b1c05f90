"""Runs propagation on a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shardfold.dialect.diagnostics import Warn, ignore_warning
from shardfold.passes.graph.nodes import Graph, Op
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.shardy.propagation.collectives import collective_ends, restore_collectives
from shardfold.passes.shardy.propagation.driver import Driver
from shardfold.passes.shardy.propagation.groups import initialize_groups
from shardfold.passes.shardy.propagation.network import Network
from shardfold.passes.shardy.propagation.observer import Observer
from shardfold.passes.shardy.propagation.priorities import park, unparked
from shardfold.passes.shardy.propagation.schedule import sweeps_of_round


@dataclass(frozen=True)
class Schedule:
    """The defaults are those of Shardy's pipeline."""

    strategy: str = "aggressive"
    op_priorities: bool = True
    user_priorities: bool = True


def propagate_graph(
    graph: Graph,
    rules: RuleBook,
    warn: Warn = ignore_warning,
    schedule: Schedule = Schedule(),
    observers: Sequence[Observer] = (),
    order: Callable[[Graph], list[Op]] = Graph.walk,
) -> list[Op]:
    """Extends the graph's shardings and erases its dead ops. Returns one op of each kind that lacks a rule.

    `order` lists all ops as a sweep is to take them.
    """
    groups = initialize_groups(graph, warn)
    sweeps = sweeps_of_round(schedule.strategy, op_priorities=schedule.op_priorities)
    network = Network(graph, order(graph), rules, sweeps, groups)
    collectives = collective_ends(graph)
    driver = Driver(network, observers)
    for observer in observers:
        observer.start(network)
    annotated = [value for value in network.annotated if not network.is_stale(value)]
    has_priorities = schedule.user_priorities and any(sharding.has_priorities for sharding in graph.source_shardings)
    later_rounds = park(annotated) if has_priorities else []
    for value in annotated:
        assert value.sharding is not None
        driver.assign(value, value.sharding)
    driver.run_round()
    for parked in later_rounds:
        driver.rest_stalled_ops()
        for value, originals in parked.items():
            assert value.sharding is not None
            driver.assign(value, unparked(value.sharding, originals))
        driver.run_round()
    driver.finish()
    for observer in observers:
        observer.finish()
    restore_collectives(collectives)
    return network.unknown_ops
