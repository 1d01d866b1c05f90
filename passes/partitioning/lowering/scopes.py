"""Where a lowering stands in the program, and which pieces are at hand there."""

from shardfold.dialect.sharding import Sharding
from shardfold.dialect.value_type import ValueType
from shardfold.passes.graph.nodes import Block, Op, Value
from shardfold.passes.partitioning.partitioners import Partitioner
from shardfold.passes.partitioning.trace import LocalType, Piece, Task


class Scope:
    """A block. The body of a manual computation adds its tasks to those of the block around it."""

    def __init__(self, block: Block, tasks: list[Task], partitioner: Partitioner, outer: "Scope | None") -> None:
        self.block, self.tasks, self.partitioner, self.outer = block, tasks, partitioner, outer
        self.depth: int = outer.depth + 1 if outer else 0
        self.copies: dict[Value, dict[LocalType, Piece]] = {}  # in other layouts than the plan's
        self.unsummed: dict[Value, Piece] = {}  # as they were before devices combined them
        # Of a loop's body:
        self.repeats = False
        self.invariants: dict[Value, Value] = {}  # the arguments that it hands on unchanged, and their operands
        self.accumulations: dict[Op, int] = {}  # the additions to carried sums, and the positions of those
        self.runs_per_sum: dict[Value, int] = {}  # for the terms of those sums
        self.carried: dict[int, tuple[Piece, Piece]] = {}  # the sums that stay partial: before and after a trip

    def local_type(self, type: ValueType, sharding: Sharding | None) -> LocalType:
        partitioner = self.partitioner
        found = partitioner.by_sharding.get((type, sharding))
        if found is None:
            layout = sharding.layout if sharding else ()
            # We keep a value of another mesh whole, which is right on any.
            if sharding and partitioner.is_ours and sharding.mesh.contents != partitioner.mesh.contents:
                layout = ()
            found = partitioner.local_type(type, (type.is_static and layout) or ((),) * type.rank)
            partitioner.by_sharding[type, sharding] = found
        return found

    def copies_of(self, value: Value) -> dict[LocalType, Piece]:
        """XLA shares a reshard within one block only. We also use those of the blocks around it."""
        found, scope = self.copies.get(value, {}), self
        while self.partitioner.is_ours and scope.outer and scope.outer.partitioner is self.partitioner:
            value, scope = scope.invariants.get(value, value), scope.outer
            found = scope.copies.get(value, {}) | found
        return found
