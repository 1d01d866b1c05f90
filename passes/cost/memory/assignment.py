"""Gives each piece that reaches memory a buffer, and writes over dead ones where XLA does."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from shardfold.dialect import ops
from shardfold.passes.cost.fusion import PLACEMENTS, FusedBody, Fusion, Kernel, Role
from shardfold.passes.cost.memory.host import host_pieces, host_positions
from shardfold.passes.cost.memory.lending import lend
from shardfold.passes.cost.memory.order import Order
from shardfold.passes.cost.memory.profile import Buffer, MemoryProfile, Purpose
from shardfold.passes.cost.memory.scratch import NO_SCRATCH, SORT, Scratch, collectives_of, scratch_of
from shardfold.passes.graph.program import donated_results
from shardfold.passes.partitioning.collectives import CollectiveKind
from shardfold.passes.partitioning.local.combiners import ADD
from shardfold.passes.partitioning.trace import Compute, Piece, Task, Trace

_Slots = Sequence[Buffer | None]
"""For each piece that a body returns, the buffer in which it has to end up, if there is one."""


def assign(trace: Trace, fusion: Fusion, back_end: str, order_of: Callable[[FusedBody], Order]) -> MemoryProfile:
    return _Assigner(trace, fusion, back_end, order_of).profile()


class _Assigner:
    def __init__(self, trace: Trace, fusion: Fusion, back_end: str, order_of: Callable[[FusedBody], Order]) -> None:
        self.function, self.main, self.back_end, self.order_of = trace.function, fusion.body, back_end, order_of
        self.now, self.steps = 0, [trace.function.body.ops[0]]
        self.buffers: list[Buffer] = []
        self.host_buffers: list[Buffer] = []
        self.buffer_of: dict[Piece, Buffer] = {}
        self.reads = Counter[Piece]()  # by the body that makes the piece
        self.slot_of: dict[Piece, Buffer] = {}
        self.transposed: set[Piece] = set()
        moves: list[Task] = []
        for task, _ in trace.body.walk():
            label = task.op.signature.label
            if label in PLACEMENTS and isinstance(task, Compute):
                moves.append(task)
            elif label == ops.TRANSPOSE and isinstance(task, Compute):
                self.transposed.add(fusion.aliases.get(task.inputs[0], task.inputs[0]))
        self.moves, self.on_host = set(moves), host_pieces(trace, moves)

    def profile(self) -> MemoryProfile:
        source, donated = self.main.source, donated_results(self.function)
        arguments = [self.allocate(piece) for piece in source.arguments]
        for buffer in arguments:
            buffer.is_writable, buffer.is_reserved = False, True
        slots: list[Buffer | None] = [None] * len(source.returned)
        for result, at in donated.items():
            if arguments[at].local_bytes == source.returned[result].type.local_bytes:  # else XLA ignores the gift
                slots[result], arguments[at].is_writable = arguments[at], True
        returned = self.run(self.main, arguments, slots)
        self.on_host.update(source.returned[at] for at in host_positions(self.function, "res_attrs"))
        in_host, results = set(self.host_buffers), []
        for piece, buffer, slot in zip(source.returned, returned, slots):
            if not slot:
                is_own = not buffer.is_reserved and (buffer in in_host) == (piece in self.on_host)
                own = buffer if is_own else self.allocate(piece)
                own.is_reserved = True
                results += [] if piece in self.on_host else [own]
        self.keep(arguments + results)
        if self.back_end == "cpu":
            lend(results, [buffer for buffer in self.buffers if not buffer.is_reserved])
        for buffer in results:
            buffer.start = 0
        return MemoryProfile.of(self.buffers, self.steps, MemoryProfile.of(self.host_buffers, self.steps).peak_bytes)

    def run(self, body: FusedBody, arguments: Sequence[Buffer], slots: _Slots) -> list[Buffer]:
        buffer_of, start = self.buffer_of, self.now
        order, scratch = self.order_of(body), scratch_of(body, self.back_end)
        read = [piece for kernel in order for piece in kernel.inputs] + body.returned
        self.reads.update(read)
        for piece in read:
            if piece in buffer_of:  # of a body around this one
                buffer_of[piece].unread += 1
        self.bind(body.source.arguments, arguments)
        self.slot_of.update((piece, slot) for piece, slot in zip(body.returned, slots) if slot)
        flying = {kernel for kernel, count in Counter(order).items() if count > 1}
        started: set[Kernel] = set()
        for kernel in order:
            self.steps.append(kernel.task.op)
            self.now += 1
            if kernel.role is Role.CONTROL:
                self.bind(kernel.task.outputs, self.control(kernel))
                continue
            self.read(kernel.inputs)
            if kernel not in started:
                started.add(kernel)
                self.launch(kernel, scratch.get(kernel, NO_SCRATCH), 1 if kernel in flying else 0)
        returned = [buffer_of[piece] for piece in body.returned]
        for buffer, slot in zip(returned, slots):
            if slot and not slot.unread and buffer.start > max(start, slot.end):
                buffer.local_bytes = 0  # it was in the slot all along
        self.steps.append(body.source.terminator)
        self.now += 1
        self.read(body.returned)
        return returned

    def launch(self, kernel: Kernel, scratch: Scratch, own_reads: int) -> None:
        """`own_reads` are those of each input that the kernel itself has still to make."""
        for size in scratch.stages:
            stage = self.allocate_scratch(kernel, size)
            self.steps.append(kernel.task.op)
            stage.end = self.now = self.now + 1
        for piece in kernel.outputs:
            if buffer := self.overwritten(kernel, piece, own_reads):
                buffer.end, buffer.sources = self.now, None
                buffer.is_overwritten |= kernel.task not in self.moves
            else:
                buffer = self.allocate(piece)
                buffer.local_bytes *= scratch.widening
                if _is_cheap_to_repeat(kernel):
                    buffer.sources = [self.buffer_of[each] for each in kernel.inputs]
            self.buffer_of[piece] = buffer
            buffer.unread += self.reads[piece]
        if scratch.workspace:
            self.allocate_scratch(kernel, scratch.workspace)

    def overwritten(self, kernel: Kernel, piece: Piece, own_reads: int) -> Buffer | None:
        task = kernel.task
        if task in self.moves:
            stays = (task.inputs[0] in self.on_host) == (piece in self.on_host)
            return self.buffer_of[kernel.operands[0]] if stays else None
        if piece in task.outputs and self.works_in_place(kernel):
            buffer = self.buffer_of[kernel.operands[task.outputs.index(piece)]]
            is_free = buffer.unread == own_reads and buffer.is_writable
            return buffer if is_free and buffer.local_bytes == piece.type.local_bytes else None
        slot = self.slot_of.get(piece)
        if slot and not slot.unread and (kernel.is_open or slot.end < self.now):
            return slot
        if kernel.role is Role.LIGHT and len(kernel.outputs) == 1 and piece not in self.transposed:
            return self.spent_input(kernel, piece)
        return None

    def spent_input(self, kernel: Kernel, piece: Piece) -> Buffer | None:
        """A loop over elements may write each where it read one. On GPU only a product's epilogue does."""
        size, element = piece.type.local_bytes, piece.type.tensor.element
        for source, share in kernel.inputs.items():
            buffer, maker = self.buffer_of[source], source.value.op
            is_spent = not (buffer.unread or buffer.is_reserved or source in self.transposed)
            is_alike = share == 1 and buffer.local_bytes == size and source.type.tensor.element == element
            is_epilogue = kernel.task.op.name == ADD and len(kernel.tasks) == 1 and maker and maker.name in ops.DOTS
            if is_spent and is_alike and (is_epilogue if self.back_end == "gpu" else _keeps_places(kernel)):
                return buffer
        return None

    def works_in_place(self, kernel: Kernel) -> bool:
        if kernel.role is Role.UPDATE or (kernel.role is Role.OPAQUE and kernel.task.op.name == SORT):
            return True
        if kernel.role is not Role.COLLECTIVE or self.back_end == "cpu":
            return False
        return [each.kind for each in collectives_of(kernel.task)] == [CollectiveKind.ALL_REDUCE]

    def control(self, kernel: Kernel) -> list[Buffer]:
        """Returns the buffers of its outputs."""
        given = [self.buffer_of[piece] for piece in kernel.operands]
        if kernel.task.op.name == ops.WHILE:
            return self.loop(kernel, given)
        outputs = [self.allocate(piece) for piece in kernel.task.outputs] if kernel.bodies else given
        for body in kernel.bodies:
            self.run(body, given, outputs)
        self.read(kernel.inputs)
        self.keep(outputs + [self.buffer_of[piece] for piece in kernel.inputs])
        return outputs

    def loop(self, kernel: Kernel, given: list[Buffer]) -> list[Buffer]:
        """It works in place: on each operand that nothing else needs, and otherwise on a copy."""
        condition, body = kernel.bodies
        self.read(kernel.inputs)
        changes = [after is not before for before, after in zip(body.source.arguments, body.returned)]
        operands = set(kernel.operands)
        unchanged = [buffer for buffer, is_changed in zip(given, changes) if not is_changed]
        unchanged += [self.buffer_of[piece] for piece in kernel.inputs if piece not in operands]
        taken, slots = set(unchanged), list[Buffer | None]()
        for buffer, before, after, is_changed in zip(given, kernel.task.inputs, kernel.task.outputs, changes):
            is_free = is_changed and not buffer.unread and buffer.is_writable and buffer not in taken
            if after in self.on_host and before not in self.on_host:
                is_free = False
                if buffer.value.op and buffer.value.op.name == ops.BROADCAST and not buffer.is_reserved:
                    buffer.local_bytes = 0  # an empty stack, which XLA allocates on the host to begin with
            slots.append(buffer if is_free else self.allocate(after) if is_changed else None)
            if is_free:
                taken.add(buffer)
        carried = [slot or buffer for slot, buffer in zip(slots, given)]
        reserved = [slot for slot in slots if slot and not slot.is_reserved]
        for slot in reserved:
            slot.is_reserved = slot.is_overwritten = True
        for buffer in unchanged:  # the next trip reads them again
            buffer.unread += 1
        self.run(condition, carried, ())
        self.run(body, carried, slots)
        for buffer in unchanged:
            buffer.unread -= 1
        for slot in reserved:
            slot.is_reserved = False
        self.keep(carried + unchanged)
        return carried

    def allocate(self, piece: Piece) -> Buffer:
        buffer = Buffer(piece.value, piece.type.layout, piece.type.local_bytes, self.now)
        (self.host_buffers if piece in self.on_host else self.buffers).append(buffer)
        return buffer

    def allocate_scratch(self, kernel: Kernel, size: float) -> Buffer:
        piece = kernel.outputs[0]
        self.buffers.append(buffer := Buffer(piece.value, piece.type.layout, size, self.now, Purpose.SCRATCH))
        return buffer

    def bind(self, pieces: Iterable[Piece], buffers: Iterable[Buffer]) -> None:
        for piece, buffer in zip(pieces, buffers):
            self.buffer_of[piece] = buffer
            buffer.unread += self.reads[piece]

    def read(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            buffer = self.buffer_of[piece]
            buffer.end = self.now
            buffer.unread -= 1
            buffer.uses.append(self.now)

    def keep(self, buffers: Iterable[Buffer]) -> None:
        """Until now, with no break."""
        for buffer in buffers:
            buffer.end, buffer.sources = self.now, None


def _keeps_places(kernel: Kernel) -> bool:
    size = kernel.outputs[0].type.local_bytes
    return all(
        task.op.signature.is_elementwise or not task.inputs or task.inputs[0].type.local_bytes < size
        for task in kernel.tasks
    )


def _is_cheap_to_repeat(kernel: Kernel) -> bool:
    if kernel.role is Role.COLLECTIVE:
        return all(each.kind == CollectiveKind.ALL_GATHER for each in collectives_of(kernel.task))
    return kernel.is_open and not kernel.product and len(kernel.outputs) == 1
