"""Groups a trace's tasks into the kernels that a compiler makes of them, and so finds which pieces reach memory.

It follows XLA. Calls are inlined and equal tasks merged. A light op is then copied into all the kernels that read it,
if that moves fewer bytes than storing its result. Failing that, it becomes a further output of its first reader.
"""

import enum
import math
from collections.abc import Iterable
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.passes.partitioning.context import GATHER, REDUCE, REDUCE_WINDOW
from shardfold.passes.partitioning.sites import CONTRACTIONS
from shardfold.passes.partitioning.strategies.indexing import UPDATE_SLICE
from shardfold.passes.partitioning.trace import Body, Compute, Control, Decision, Piece, Reshard, Task, Trace


class Role(enum.Enum):
    """How a task takes part in fusion."""

    VIEW = enum.auto()  # its output is its first input's buffer
    SPREAD = enum.auto()  # a broadcast, iota or constant: free to repeat in any reader
    LIGHT = enum.auto()  # takes in its producers, and joins its readers
    PICK = enum.auto()  # likewise, and reads only as much of its first input as it returns
    REDUCTION = enum.auto()  # takes in its producers, and ends a kernel
    UPDATE = enum.auto()  # likewise, and writes into its first input
    PRODUCT = enum.auto()
    OPAQUE = enum.auto()  # a kernel of its own
    COLLECTIVE = enum.auto()  # has collectives
    CONTROL = enum.auto()  # a loop, branch or barrier


_ROLES = {
    **dict.fromkeys((ops.RESHAPE, ops.TRANSPOSE), Role.VIEW),  # the choice of layouts absorbs most transposes
    **dict.fromkeys((ops.BROADCAST, ops.IOTA, *ops.CONSTANTS), Role.SPREAD),
    **dict.fromkeys((ops.PAD, ops.CONCATENATE, ops.BITCAST, "stablehlo.reverse"), Role.LIGHT),
    **dict.fromkeys(("stablehlo.partition_id", "stablehlo.replica_id"), Role.SPREAD),
    **dict.fromkeys((ops.SLICE, GATHER, "stablehlo.dynamic_slice"), Role.PICK),
    **dict.fromkeys((REDUCE, REDUCE_WINDOW), Role.REDUCTION),
    **dict.fromkeys((UPDATE_SLICE, ops.SCATTER), Role.UPDATE),
    **dict.fromkeys(CONTRACTIONS, Role.PRODUCT),
}
PLACEMENTS = frozenset({"@annotate_device_placement", "@MoveToHost", "@MoveToDevice"})
"""Labels of the ops that say whether their result lies on the device or on the host."""

_JOINING = (Role.SPREAD, Role.LIGHT, Role.PICK)
_TAKING = (*_JOINING, Role.REDUCTION, Role.UPDATE)
_MOST_COPIES = 8
_LAUNCH_BYTES = 1e6  # about what memory moves in the time that a launch takes


class Kernel:
    """One launch, collective or piece of control flow. Its inputs and outputs are pieces that have buffers."""

    __slots__ = ("bodies", "inputs", "is_open", "operands", "outputs", "position", "product", "role", "task", "tasks")

    def __init__(self, task: Task, role: Role, operands: list[Piece], position: int, *, is_open: bool) -> None:
        self.task, self.role = task, role  # of the last of its tasks
        self.operands = operands  # the buffers of that task's inputs, in order. Those not in `inputs` are fused.
        self.tasks = [task]  # last first. A light one may be in several kernels.
        self.inputs: dict[Piece, float] = {}  # with the share of each that it reads
        self.outputs = list(task.outputs)
        self.product = task if role is Role.PRODUCT else None
        self.bodies: list[FusedBody] = []
        self.position, self.is_open = position, is_open


class FusedBody(NamedTuple):
    """The pieces that it takes from the bodies around it are among the inputs of the kernel that owns it."""

    source: Body
    kernels: list[Kernel]  # in the trace's order
    returned: list[Piece]  # the buffers of `source.returned`


class Fusion(NamedTuple):
    body: FusedBody
    aliases: dict[Piece, Piece]  # for each view and each repeated piece, the piece that it stands for


def fuse(trace: Trace, back_end: str) -> Fusion:
    fuser = _Fuser(fuses_products=back_end == "tpu")
    return Fusion(fuser.fused(trace.body)[0], fuser.aliases)


_Entry = tuple[Task, Role, list[Piece]]
_Readers = dict[Kernel, float]  # with the share of the piece that each reads


class _Fuser:
    def __init__(self, *, fuses_products: bool) -> None:
        """On GPU a product is a library's kernel. On TPU it takes in the light ops before and after it."""
        self.fuses_products = fuses_products
        self.aliases: dict[Piece, Piece] = {}
        self._roles: dict[int, Role] = {}
        self._spread: dict[Piece, float] = {}  # the bytes from which each is made

    def fused(self, body: Body) -> tuple[FusedBody, list[Piece]]:
        """Also returns the pieces that it takes from outside."""
        entries: list[_Entry] = []
        self._simplify(body, entries, {})
        returned = self._buffers(body.returned)
        end = Kernel(Task(body.terminator, returned, []), Role.CONTROL, returned, len(entries), is_open=False)
        readers: dict[Piece, _Readers] = {piece: {end: 1.0} for piece in returned}
        kernels: list[Kernel] = []
        for position in reversed(range(len(entries))):
            task, role, operands = entries[position]
            hosts = self._hosts(task, role, operands, readers)
            if hosts is None:
                is_open = role in _TAKING or (role is Role.PRODUCT and self.fuses_products)
                kernels.append(kernel := Kernel(task, role, operands, position, is_open=is_open))
                hosts = {kernel: 1.0}
                for inner in task.bodies if isinstance(task, Control) else ():
                    fused, taken = self.fused(inner)
                    kernel.bodies.append(fused)
                    operands = operands + taken
            else:
                for host in hosts:
                    host.tasks.append(task)
                    if role is Role.PRODUCT:
                        host.product = task
            for piece in task.outputs:
                readers.pop(piece, None)
            self._read(task, role, operands, hosts, readers)
        kernels.reverse()
        own = set(body.arguments)
        return FusedBody(body, kernels, returned), [piece for piece in readers if piece not in own]

    def _buffers(self, pieces: list[Piece]) -> list[Piece]:
        aliases = self.aliases
        return [aliases.get(piece, piece) for piece in pieces]

    def _simplify(self, body: Body, entries: list[_Entry], seen: dict[object, Task]) -> None:
        """Leaves out views, repeats and the edges of calls."""
        aliases = self.aliases
        for task in body.tasks:
            operands = [aliases.get(piece, piece) for piece in task.inputs]
            key: tuple[object, ...] | None = None
            if isinstance(task, Compute):
                decision = task.decision
                role = self._roles.get(id(decision)) or self._roles.setdefault(id(decision), _role_of(decision))
                signature, context = task.op.signature, decision.site.context
                if signature.is_removable and (not task.op.regions or context.combiner):
                    key = (signature, context.combiner, decision.outputs, *operands)
            elif isinstance(task, Reshard):
                before, after = task.inputs[0].type, task.outputs[0].type
                is_cut = after.local_bytes < before.local_bytes
                role = Role.COLLECTIVE if task.route.collectives else Role.PICK if is_cut else Role.VIEW
                key = (before, after, task.outputs[0].partial, operands[0])
            elif isinstance(task, Control) and task.op.name not in (ops.CALL, ops.NAMED_COMPUTATION):
                role = Role.CONTROL
            else:
                for callee in task.bodies if isinstance(task, Control) else ():
                    aliases.update(zip(callee.arguments, operands))
                    self._simplify(callee, entries, seen)
                    operands = self._buffers(callee.returned)
                aliases.update(zip(task.outputs, operands))
                continue
            if role is Role.VIEW:
                aliases[task.outputs[0]] = operands[0]
            elif key is not None and (first := seen.setdefault(key, task)) is not task:
                aliases.update(zip(task.outputs, first.outputs))
            else:
                if role is Role.SPREAD:
                    self._spread[task.outputs[0]] = self._source_bytes(operands)
                entries.append((task, role, operands))

    def _source_bytes(self, pieces: list[Piece]) -> float:
        spread = self._spread
        return sum([spread.get(piece, piece.type.local_bytes) for piece in pieces])

    def _hosts(self, task: Task, role: Role, operands: list[Piece], readers: dict[Piece, _Readers]) -> _Readers | None:
        """The kernels that the task joins, with the share of its output that each makes. None if it starts one."""
        is_product = role is Role.PRODUCT and self.fuses_products
        if not (role in _JOINING or is_product) or len(task.outputs) != 1:
            return None
        piece = task.outputs[0]
        if not (users := readers.get(piece)):
            return None
        takers = {
            user: share
            for user, share in users.items()
            if user.is_open and not (user.role is Role.UPDATE and user.operands[0] is piece)
            if not (is_product and (user.product or share < 1))
        }
        if self.fuses_products and _is_fetched(operands):  # a TPU is taken to stream from the host, piece by piece
            takers = {user: share for user, share in takers.items() if not _is_fetched(user.inputs)}
        if not takers:
            return None
        if len(takers) == len(users) and (len(users) == 1 or self._is_worth_copying(piece, role, operands, users)):
            for user in takers:
                del user.inputs[piece]
            return takers
        if role is Role.SPREAD:  # those that can make their own do, and one copy is stored for the rest
            for user in takers:
                del user.inputs[piece]
                user.tasks.append(task)
            self._read(task, role, operands, takers, readers)
            return None
        first = min(users, key=lambda user: user.position)
        if takers.get(first) != 1 or first.product or not _walks_alike(first, piece):
            return None
        del first.inputs[piece]
        first.outputs.append(piece)
        return {first: 1.0}

    def _is_worth_copying(self, piece: Piece, role: Role, operands: list[Piece], users: _Readers) -> bool:
        if role is Role.SPREAD:
            return True
        if role is Role.PRODUCT or len(users) > _MOST_COPIES:
            return False
        written, reads = piece.type.local_bytes, sum(users.values())
        read = written if role is Role.PICK else self._source_bytes(operands)
        if piece.type.tensor.element == "i1" and read > written:  # a mask is kept, and not what it was made from
            return False
        return (reads - 1) * read < (reads + 1) * written + _LAUNCH_BYTES

    def _read(
        self, task: Task, role: Role, operands: list[Piece], hosts: _Readers, readers: dict[Piece, _Readers]
    ) -> None:
        for index, piece in enumerate(operands):
            part = 1.0
            if not index and role is Role.PICK:
                part = task.outputs[0].type.local_bytes / (piece.type.local_bytes or 1)
            elif not index and role is Role.UPDATE:
                part = 0.0
            users = readers.get(piece)
            if users is None:
                users = readers[piece] = {}
            for host, share in hosts.items():
                users[host] = host.inputs[piece] = min(1.0, users.get(host, 0.0) + part * share)


def _role_of(decision: Decision) -> Role:
    site = decision.site
    if decision.strategy.collectives:
        return Role.COLLECTIVE
    if site.is_merged_away and decision.inputs:
        return Role.VIEW
    role = _ROLES.get(site.signature.name, Role.LIGHT if site.signature.is_elementwise else Role.OPAQUE)
    if site.signature.name in (ops.BROADCAST, "stablehlo.convert"):
        before, after = decision.inputs[0][-1], decision.outputs[0]
        if (before.local_bytes, before.tensor.element) == (after.local_bytes, after.tensor.element):
            return Role.VIEW
    return role


def _is_fetched(pieces: Iterable[Piece]) -> bool:
    return any(piece.value.op and piece.value.op.signature.label in PLACEMENTS for piece in pieces)


def _walks_alike(kernel: Kernel, piece: Piece) -> bool:
    """Whether the kernel's loop runs over as many elements as the piece has."""
    task = kernel.task
    walked = task.inputs[0] if kernel.role is Role.REDUCTION else task.outputs[0]
    return kernel.role is not Role.UPDATE and math.isclose(elements_of(walked), elements_of(piece))


def elements_of(piece: Piece) -> float:
    return piece.type.local_bytes / (piece.type.tensor.element_bytes or 1)
