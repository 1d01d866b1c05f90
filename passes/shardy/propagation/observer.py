"""How `explain` and the debug options see the engine's steps."""

from shardfold.passes.graph.nodes import Op
from shardfold.passes.shardy.propagation.network import Network
from shardfold.passes.shardy.propagation.stepper import State


class Observer:
    """Follows a run. Without one, nothing is recorded."""

    def start(self, network: Network) -> None:
        """Called while the graph still has only its annotations."""

    def step(self, op: Op, sweep: int, state: State) -> None:
        """Called for each step that changes something, before it does."""

    def finish(self) -> None:
        """Called when all shardings are final."""
