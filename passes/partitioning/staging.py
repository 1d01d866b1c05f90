"""Orders a trace so that large collectives travel while products that do not depend on them are computed.

XLA's GPU scheduler works backwards from the results, has one collective in flight, and waits for each as late as it
can. So a weight is gathered just when an activation needs the links, and gradients are combined into one collective
that nothing follows. Here each *stage* is a collective and the products that hide it, and ends in a barrier on
their results. That leaves the scheduler nothing else to do with them. Scheduling annotations could say the same, but
XLA refuses a program once its own passes have combined or pipelined annotated collectives.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from shardfold.dialect import ops
from shardfold.dialect.signature import Signature
from shardfold.passes.graph.nodes import NEW, Op
from shardfold.passes.partitioning.collectives import Collective
from shardfold.passes.partitioning.trace import Body, Compute, Control, Piece, Reshard, Task, Trace

_LEAST_SECONDS = 1e-4  # anything shorter is left to XLA, which also combines small collectives
_HORIZON = 24  # how many products and collectives one may overtake; each holds memory meanwhile
_PATIENCE = 0.8  # as a rule, a collective that can wait goes only if this share of it is then hidden
_COMBINED_BYTES = 30 << 20  # up to this, XLA makes one collective of several
_BARRIER = Signature(ops.OPTIMIZATION_BARRIER, ())


@dataclass(eq=False)
class _Node:
    """A large product or collective, or a loop."""

    task: Task
    seconds: float  # for a product, with the light ops that lead up to it
    collective: Collective | None
    is_product: bool
    bit: int
    needs: int  # the bits of the nodes that it depends on, however indirectly
    remaining: float = 0  # the longest way from its start to the body's end


class _Stage(NamedTuple):
    sent: list[_Node]
    computed: list[_Node]

    @property
    def seconds(self) -> float:
        return max(sum([node.seconds for node in self.sent]), sum([node.seconds for node in self.computed]))

    @property
    def bits(self) -> int:
        return sum([node.bit for node in (*self.sent, *self.computed)])


def stage(trace: Trace, seconds: Callable[[Task], float]) -> None:
    """The trace must be all ours."""
    bodies = [trace.body, *(b for task, _ in trace.body.walk() if isinstance(task, Control) for b in task.bodies)]
    for body in bodies:
        behind: dict[Piece, int] = {}
        nodes = _nodes(body, seconds, behind)
        if any(node.collective for node in nodes) and any(node.is_product for node in nodes):
            stages = list(_schedule(nodes))
            if any(all(stage) for stage in stages):
                _reorder(body, *_add_barriers(body, stages, behind))


def _piece_lists(task: Task) -> list[list[Piece]]:
    """All that it reads, within its bodies too."""
    if not isinstance(task, Control):
        return [task.inputs]
    inner = [each for body in task.bodies for nested in body.tasks for each in _piece_lists(nested)]
    return [task.inputs, *inner, *(body.returned for body in task.bodies)]


def _nodes(body: Body, seconds: Callable[[Task], float], behind: dict[Piece, int]) -> list[_Node]:
    """Notes in `behind` the nodes that each piece depends on."""
    nodes: dict[Task, _Node] = {}
    for task in body.tasks:
        needs = 0
        for pieces in _piece_lists(task):
            for piece in pieces:
                needs |= behind.get(piece, 0)
        sent = task.route.collectives if isinstance(task, Reshard) else ()
        is_product = isinstance(task, Compute) and task.decision.strategy.flops > 0
        if (isinstance(task, Control) and task.bodies) or ((sent or is_product) and seconds(task) >= _LEAST_SECONDS):
            nodes[task] = _Node(task, seconds(task), sent[0] if sent else None, is_product, 1 << len(nodes), needs)
            needs |= nodes[task].bit
        if needs:
            behind.update(dict.fromkeys(task.outputs, needs))
    first_needed_by: dict[Piece, _Node] = {}
    for task in reversed(body.tasks):
        users = [first_needed_by[piece] for piece in task.outputs if piece in first_needed_by]
        if node := nodes.get(task) or min(users, key=lambda user: user.bit, default=None):
            node.seconds += (
                seconds(task) if node.is_product and node.task is not task and isinstance(task, Compute) else 0
            )
            for piece in task.inputs:
                if piece not in first_needed_by or node.bit < first_needed_by[piece].bit:
                    first_needed_by[piece] = node
    listed = list(nodes.values())
    for at in reversed(range(len(listed))):
        node, later = listed[at], listed[at + 1 : at + 4 * _HORIZON]
        node.remaining = node.seconds + max((each.remaining for each in later if each.needs & node.bit), default=0)
    return listed


def _schedule(nodes: list[_Node]) -> Iterator[_Stage]:
    """Tries each way to go on, finishes the nodes in sight by rule of thumb, and takes the way that ends soonest."""
    pending, done = list(nodes), 0
    known: dict[object, int] = {}  # layers repeat
    while pending:
        sight = pending[:_HORIZON]
        window = sorted(sight, key=lambda node: -node.remaining)
        options = list(_options(window, done))
        first = sight[0].bit.bit_length() - 1
        likeness = tuple([(node.seconds, node.bit >> first, (node.needs & ~done) >> first) for node in window])
        if len(options) > 1 and likeness not in known:
            ends = [_seconds_to_finish(window, done, option) for option in options]
            known[likeness] = next(at for at, end in enumerate(ends) if end <= min(ends) * (1 + 1e-9))
        yield (stage := options[known.get(likeness, 0)])
        done |= stage.bits
        pending[:_HORIZON] = [node for node in sight if not node.bit & done]


def _seconds_to_finish(window: list[_Node], done: int, stage: _Stage) -> float:
    seconds = 0.0
    while True:
        seconds, done = seconds + stage.seconds, done | stage.bits
        if not (window := [node for node in window if not node.bit & done]):
            return seconds
        stage = next(_options(window, done))


def _options(window: list[_Node], done: int) -> Iterator[_Stage]:
    """The stages that can come next. The first follows the rule that the longest way ahead goes first."""
    ready = [node for node in window if not node.needs & ~done]
    collectives = [node for node in ready if node.collective]
    for node in collectives:
        stage = _covered(node, collectives, window, done)
        if node is ready[0] or sum(each.seconds for each in stage.computed) >= _PATIENCE * node.seconds:
            yield stage
            break
    else:
        yield _Stage([], ready[:1])
    products = [node for node in ready if not node.collective]
    yield from (_Stage([], [node]) for node in products)
    for node in collectives:
        yield _Stage([node], [])
        yield from (_covered(node, collectives, [first, *window], done) for first in products if first.is_product)


def _covered(first: _Node, collectives: list[_Node], products: list[_Node], done: int) -> _Stage:
    """The collective, with the first products that hide it, and with those like it for which there is then room."""
    cover, spare = [], -first.seconds
    for node in products:
        if spare < 0 and node.is_product and not (node.needs & ~done or node.bit & done):
            cover.append(node)
            spare, done = spare + node.seconds, done | node.bit
    assert first.collective is not None
    sent, size = [first], first.collective.result_bytes
    for node in collectives:
        alike = node.collective if node is not first and node.seconds <= spare else None
        if alike and alike[:2] == first.collective[:2] and size + alike.result_bytes <= _COMBINED_BYTES:
            sent.append(node)
            spare, size = spare - node.seconds, size + alike.result_bytes
    return _Stage(sent, cover)


def _add_barriers(
    body: Body, stages: list[_Stage], behind: dict[Piece, int]
) -> tuple[list[Task], dict[Task, list[Task]]]:
    """Returns the barriers, and for the members of each stage what they are to come after."""
    barriers: list[Task] = []
    renamed: dict[Piece, Piece] = {}
    after: dict[Task, list[Task]] = {}
    previous: list[Task] = []
    done = 0
    for at, (sent, computed) in enumerate(stages):
        members = [node.task for node in (*sent, *computed)]
        after.update(dict.fromkeys(members, previous))
        previous, done = members, done | stages[at].bits
        last = [node for node in computed if not any(other.needs & node.bit for other in computed)]
        inputs = [piece for node in (*sent, *last) for piece in node.task.outputs]
        # XLA cuts a collective's cover short once another is free to go, so the next product must hold this one back.
        following = next((each.computed[0] for each in stages[at + 1 : at + _HORIZON] if each.computed), None)
        held = None
        if following and following.is_product and not following.needs & sum(node.bit for node in (*sent, *last)):
            operands = enumerate(following.task.inputs)
            held = next((index for index, piece in operands if not behind.get(piece, 0) & ~done), None)
        if not sent or not (computed or held is not None):
            continue
        outputs = [Piece(piece.value, piece.type, piece.partial) for piece in inputs]
        renamed.update(zip(inputs, outputs))
        like = sent[0].task.op
        barriers.append(barrier := Control(Op(_BARRIER, [], like.block, like.handle, NEW), inputs, outputs, ()))
        previous = [barrier]
        if following and held is not None:
            piece = following.task.inputs[held]
            inputs.append(renamed.get(piece, piece))
            outputs.append(copy := Piece(piece.value, piece.type, piece.partial))
            following.task.inputs[held], behind[copy] = copy, behind.get(piece, 0)
    for pieces in (*(each for task in body.tasks for each in _piece_lists(task)), body.returned):
        pieces[:] = [renamed.get(piece, piece) for piece in pieces]
    return barriers, after


def _reorder(body: Body, barriers: list[Task], after: dict[Task, list[Task]]) -> None:
    """Keeps the order of the light tasks as far as the stages allow."""
    tasks = [*barriers, *body.tasks]
    makers = {piece: task for task in tasks for piece in task.outputs}
    waiting: list[int] = []
    followers: dict[Task, list[int]] = defaultdict(list)
    for number, task in enumerate(tasks):
        sources = {makers[piece] for pieces in _piece_lists(task) for piece in pieces if piece in makers}
        sources.update(after.get(task, ()))
        waiting.append(len(sources))
        for source in sources:
            followers[source].append(number)
    ready, body.tasks = [number for number, count in enumerate(waiting) if not count], []
    while ready:
        body.tasks.append(task := tasks[heapq.heappop(ready)])
        for number in followers[task]:
            waiting[number] -= 1
            if not waiting[number]:
                heapq.heappush(ready, number)
    assert len(body.tasks) == len(tasks)
