"""Walks an exported graph as XLA's partitioner would, and adds up what it finds."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Layout
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.cost.memory import Buffer, MemoryProfile, Storage, keep_until
from shardfold.passes.cost.pricing import VIEWS, Cause, OpCost, price
from shardfold.passes.graph.nodes import Block, Call, Function, Graph, ManualComputation, Op, Value
from shardfold.passes.graph.op_rules import RuleBook
from shardfold.passes.graph.program import donated_results, main_function, main_mesh
from shardfold.passes.graph.trips import trip_count
from shardfold.passes.partitioning.collectives import Collective, CollectiveKind
from shardfold.passes.partitioning.sites import tensor_of
from shardfold.passes.partitioning.xla.partitioner import UPDATE_SLICE
from shardfold.passes.partitioning.xla.reshard import reshard
from shardfold.passes.partitioning.xla.shifts import shift_of
from shardfold.passes.shardy.exporting.reshards import layout_of


class Transfer(NamedTuple):
    collective: Collective
    cause: Cause
    op: Op  # for whose sake it happens
    value: Value  # whose data moves
    source: Layout
    target: Layout
    times: int  # per step
    seconds: float  # modelled, for all those times

    @property
    def sent_bytes(self) -> float:
        return self.collective.sent_bytes * self.times


@dataclass
class Estimate:
    """Per device and step. Times are modelled, with nothing overlapped."""

    hardware: Hardware
    mesh: Mesh
    transfers: list[Transfer] = field(default_factory=list)
    flops: float = 0
    compute_seconds: float = 0
    memory: MemoryProfile = field(default_factory=lambda: MemoryProfile.of([], 0))
    steps: list[Op] = field(default_factory=list)  # the op at each step of `memory`
    unbounded_loops: list[Op] = field(default_factory=list)  # whose trips were assumed
    ruleless_ops: list[Op] = field(default_factory=list)  # that were run unsplit for want of a rule

    @property
    def sent_bytes(self) -> float:
        return sum(transfer.sent_bytes for transfer in self.transfers)

    @property
    def communication_seconds(self) -> float:
        return sum(transfer.seconds for transfer in self.transfers)

    @property
    def step_seconds(self) -> float:
        return self.compute_seconds + self.communication_seconds


def estimate(
    graph: Graph, rules: RuleBook, hardware: Hardware, *, assumed_trips: int = 1, mesh: Mesh | None = None
) -> Estimate:
    walker = _Walker(rules, Estimate(hardware, mesh or main_mesh(graph)), assumed_trips)
    if function := main_function(graph):
        walker.walk_main(function)
    return walker.total


_MOVES = ops.SDY_COLLECTIVES | {ops.RESHARD, ops.CONSTRAINT}
_FUSING = ops.ELEMENTWISE - _MOVES | {"stablehlo.reduce"}


class _Walker:
    def __init__(self, rules: RuleBook, total: Estimate, assumed_trips: int) -> None:
        self.rules, self.total, self.assumed_trips = rules, total, assumed_trips
        self.costs: dict[tuple[object, ...], OpCost] = {}
        self.storage: dict[Value, Storage] = {}
        self.buffers: list[Buffer] = []
        self.now = 0
        # XLA reshards a value to a layout once for all its users in one function or region.
        self.copies: dict[tuple[Value, Layout], Storage] = {}

    def walk_main(self, function: Function) -> None:
        body, steps = function.body, self.total.steps
        for argument in body.arguments:
            self.storage[argument] = self.allocate(argument, layout_of(argument))
        kept = list(self.buffers)
        returned = self.walk_program(body, [layout_of(result) for result in function.results])
        donated = donated_results(function)
        for index, (value, storage) in enumerate(zip(body.returned, returned)):
            own = [buffer for buffer in storage if buffer.value is value and value.op]
            if index not in donated:
                kept += own or self.allocate(value, layout_of(function.results[index]))
            for buffer in own if index in donated else ():
                buffer.local_bytes = 0
        keep_until(kept, self.now)
        steps.insert(0, steps[0])
        self.total.memory = MemoryProfile.of(self.buffers, self.now)

    def walk_program(self, body: Block, wanted: list[Layout]) -> list[Storage]:
        """Runs nested walks from a stack, as calls may go deeper than Python's recursion does."""
        stack = [self.walk_block(body, 1, wanted)]
        returned: list[Storage] | None = None
        while stack:
            try:
                stack.append(stack[-1].send(returned))
                returned = None
            except StopIteration as finished:
                stack.pop()
                returned = finished.value
        assert returned is not None
        return returned

    def walk_block(self, block: Block, times: int, wanted: Sequence[Layout]) -> "_Walk":
        outer_copies, self.copies = self.copies, {}
        steps = self.total.steps
        for op in block.ops[:-1]:
            steps.append(op)
            self.now += 1
            name = op.signature.name
            if name in _MOVES:
                self.storage[op.results[0]] = self.fetch(op, op.operands[0], [layout_of(op.results[0])], times)
                self.sum_unreduced(op, times)
            elif name in ops.EDGE_OWNERS or (isinstance(op, Call) and op.callee.has_body):
                yield from self.walk_regions(op, times)
            else:
                self.run(op, times)
        terminator = block.ops[-1]
        steps.append(terminator)
        self.now += 1
        returned = [self.fetch(terminator, value, [layout], times) for value, layout in zip(block.returned, wanted)]
        self.copies = outer_copies
        return returned

    def walk_regions(self, op: Op, times: int) -> "_Walk":
        """Loops, branches, calls and barriers take their operands in the layouts of their arguments or results."""
        blocks = [op.callee.body] if isinstance(op, Call) else op.regions
        wanted = [layout_of(result) for result in op.results]
        taken = wanted
        if isinstance(op, ManualComputation):
            taken = [sharding.layout or layout_of(v) for sharding, v in zip(op.global_in_shardings(), op.operands)]
            wanted = [(r.sharding and r.sharding.local(op.manual_axes).layout) or layout_of(r) for r in op.results]
        elif op.name not in (ops.WHILE, ops.OPTIMIZATION_BARRIER):
            taken = [layout_of(argument) for argument in blocks[0].arguments]
        returned = inputs = [self.fetch(op, value, [layout], times) for value, layout in zip(op.operands, taken)]
        start = self.now
        if op.name == ops.WHILE:
            trips = trip_count(op)
            if trips is None:
                self.total.unbounded_loops.append(op)
            times *= self.assumed_trips if trips is None else trips
            # The loop works in place, on copies of its own.
            inputs = [
                storage if blocks[1].returned[index] is blocks[1].arguments[index] else self.allocate(result, layout)
                for index, (storage, result, layout) in enumerate(zip(inputs, op.results, wanted))
            ]
        for block in blocks:
            self.storage.update(zip(block.arguments, inputs))
            is_condition = op.name == ops.WHILE and block is blocks[0]
            returned = yield self.walk_block(block, times, [()] if is_condition else wanted)
        if op.name == ops.WHILE:
            returned = inputs
            keep_until((buffer for buffer in self.buffers if buffer.start <= start <= buffer.end - 1), self.now)
            keep_until((buffer for storage in inputs for buffer in storage), self.now)
        self.storage.update(zip(op.results, returned))
        return returned

    def run(self, op: Op, times: int) -> None:
        operands, results, signature = op.operands, op.results, op.signature
        shardings = [value.sharding for value in (*results, *operands)]
        key = (signature, shift_of(op), *shardings, *[value.type for value in operands])
        cost = self.costs.get(key) or self.costs.setdefault(
            key, price(op, self.rules, self.total.mesh, self.total.hardware)
        )
        inputs = [self.storage[value] for value in operands]
        for index, route in cost.routes:
            inputs[index] = self.fetch(op, operands[index], route, times)
        now = self.now
        for storage in inputs:
            for buffer in storage:
                buffer.end = now
        for slot, collective, cause, source, target in cost.own:
            self.record(collective, cause, op, (*operands, *results)[slot], source, target, times)
        total = self.total
        total.flops += cost.flops * times
        total.compute_seconds += cost.seconds * times
        if cost.lacks_rule and (cost.routes or any(map(any, map(layout_of, results)))):
            total.ruleless_ops.append(op)
        if cost.scratch_bytes:
            self.buffers.append(Buffer(results[0], layout_of(results[0]), cost.scratch_bytes, now, is_scratch=True))
        if not cost.own and (fused := self.fused_storage(op, inputs)) is not None:
            self.storage[results[0]] = fused
            return
        for result, local_bytes in zip(results, cost.result_bytes):
            self.storage[result] = storage = (
                (Buffer(result, layout_of(result), local_bytes, now),) if local_bytes else ()
            )
            self.buffers += storage

    def fused_storage(self, op: Op, inputs: list[Storage]) -> Storage | None:
        """For a result that XLA never materialises, or writes into its operand: the buffers that stand for it."""
        signature = op.signature
        if signature.name == UPDATE_SLICE and inputs[0] and len(op.operands[0].uses) == 1:
            return inputs[0]
        if signature.name not in VIEWS and not (signature.name in ops.CONSTANTS and _is_splat(op)):
            uses = op.results[0].uses if signature.is_elementwise else ()
            if not (signature.is_elementwise and not any(inputs)) and (
                len(uses) != 1 or uses[0][0].name not in _FUSING
            ):
                return None
        fused = inputs[0] if len(inputs) == 1 else tuple({buffer: None for storage in inputs for buffer in storage})
        return fused if len(fused) <= _MOST_FUSED_INPUTS else None

    def fetch(self, user: Op, value: Value, route: Iterable[Layout], times: int) -> Storage:
        """Takes a value through those layouts for a user, and returns where it then is."""
        storage, source = self.storage[value], layout_of(value)
        for target in route:
            keep_until(storage, self.now)
            if target == source:
                continue
            if (value, target) not in self.copies:
                collectives, replicates = reshard(tensor_of(value.type), source, target, self.total.mesh)
                cause = Cause.REMATERIALIZATION if replicates else Cause.RESHARD
                for collective in collectives:
                    self.record(collective, cause, user, value, source, target, times)
                if replicates:
                    self.allocate(value, tensor_of(value.type).replicated)
                holder = user.results[0] if user.name in _MOVES else value
                self.copies[value, target] = self.allocate(holder, target) if storage or collectives else ()
            storage, source = self.copies[value, target], target
        keep_until(storage, self.now)
        return storage

    def sum_unreduced(self, op: Op, times: int) -> None:
        (value,), (result,) = op.operands, op.results
        left = result.sharding.unreduced if result.sharding else ()
        if value.sharding and (summed := tuple(axis for axis in value.sharding.unreduced if axis not in left)):
            layout = layout_of(result)
            collective = Collective(CollectiveKind.ALL_REDUCE, summed, tensor_of(value.type).local_bytes(layout))
            self.record(collective, Cause.PARTIAL_SUM, op, value, layout, layout, times)

    def allocate(self, value: Value, layout: Layout) -> Storage:
        self.buffers.append(Buffer(value, layout, tensor_of(value.type).local_bytes(layout), self.now))
        return (self.buffers[-1],)

    def record(
        self, collective: Collective, cause: Cause, op: Op, value: Value, source: Layout, target: Layout, times: int
    ) -> None:
        if times and collective.result_bytes:
            seconds = self.total.hardware.seconds(collective, self.total.mesh) * times
            self.total.transfers.append(Transfer(collective, cause, op, value, source, target, times, seconds))


_Walk = Generator["_Walk", Any, list[Storage]]
_MOST_FUSED_INPUTS = 8


def _is_splat(op: Op) -> bool:
    return bool(getattr(op.signature.attributes["value"], "is_splat", False))
