"""Values, ops, blocks and functions."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final

from shardfold.dialect import ops
from shardfold.dialect.bindings import ir
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.sharding import Sharding
from shardfold.dialect.signature import Signature
from shardfold.dialect.value_type import ValueType

# How an op stands to its handle. Plain integers, as the hot loops compare them.
IN_PLACE: Final = 0  # the handle is this op
REWIRED: Final = 1  # likewise, but the handle has stale operands
NEW: Final = 2  # to be created; the handle only lends its location
ERASED: Final = 3

Use = tuple["Op", int]


class Arena:
    """Every op and block ever made for one graph, erased ones too."""

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.blocks: list[Block] = []
        self.inlined_calls: dict[Op, Op] = {}  # for each op that inlining made, the call that it came from

    def release(self) -> None:
        """Cuts the graph's cycles, so that it is freed now. The cycle collector would take ten times as long."""
        for block in self.blocks:
            if isinstance(block.owner, Function):
                block.owner.source_ops = []
            block.release()
        self.blocks.clear()
        self.inlined_calls.clear()
        remaining = self.ops
        while remaining:
            op = remaining.pop()
            op.results = op.slots = ()
            op.operands.clear()


class Value:
    __slots__ = ("index", "op", "sharding", "type", "uses")

    def __init__(self, type: ValueType, op: "Op | None", index: int = 0, sharding: Sharding | None = None) -> None:
        self.type = type
        self.op = op
        self.index = index
        self.sharding = sharding
        # Oldest first, as in MLIR. The order can decide a conflict.
        self.uses: list[Use] = []

    @property
    def block(self) -> "Block":
        assert self.op is not None
        return self.op.block

    @property
    def location(self) -> ir.Location:
        return self.op.location if self.op else self.block.handle.arguments[self.index].location


class Argument(Value):
    """A block argument. That of a manual computation holds its local sharding."""

    __slots__ = ("_block",)

    def __init__(self, type: ValueType, block: "Block", index: int, sharding: Sharding | None = None) -> None:
        super().__init__(type, None, index, sharding)
        self._block = block

    @property
    def block(self) -> "Block":
        return self._block


class Op:
    __slots__ = (
        "block",
        "handle",
        "is_stacked",
        "operands",
        "position",
        "regions",
        "results",
        "signature",
        "slots",
        "state",
        "stepper",
    )

    def __init__(self, signature: Signature, operands: list[Value], block: "Block", handle: Any, state: int) -> None:
        """The caller supplies the results."""
        self.signature = signature
        self.operands = operands
        self.block = block
        self.handle = handle
        self.state = state
        self.results: tuple[Value, ...] = ()
        self.regions: tuple[Block, ...] = ()
        # Scratch space, valid while the analysis that set it runs.
        self.position = 0
        self.is_stacked = False
        self.slots: tuple[Value, ...] = ()
        self.stepper: Any = None
        block.arena.ops.append(self)
        for index, operand in enumerate(operands):
            operand.uses.append((self, index))

    @property
    def name(self) -> str:
        return self.signature.name

    @property
    def location(self) -> ir.Location:
        location: ir.Location = self.handle.location
        return location

    def ancestors(self) -> list["Op"]:
        """The enclosing ops, innermost first."""
        found: list[Op] = []
        owner = self.block.owner
        while isinstance(owner, Op):
            found.append(owner)
            owner = owner.block.owner
        return found


class Call(Op):
    __slots__ = ("callee",)
    callee: "Function"


class ManualComputation(Op):
    __slots__ = ("in_shardings", "manual_axes")
    in_shardings: list[Sharding]  # as declared; the free axes that count are on the block's arguments
    manual_axes: tuple[str, ...]

    def global_in_shardings(self) -> list[Sharding]:
        return self.global_shardings([argument.sharding for argument in self.regions[0].arguments])

    def global_shardings(self, of_arguments: list[Sharding | None]) -> list[Sharding]:
        return [
            declared
            if local is None or local is declared.local(self.manual_axes)
            else local.global_like(declared, self.manual_axes)
            for local, declared in zip(of_arguments, self.in_shardings)
        ]


def new_op(signature: Signature, operands: list[Value], block: "Block", handle: Any, state: int) -> Op:
    """Of the class that the signature calls for."""
    if signature.is_landmark:
        if signature.name == ops.CALL:
            return Call(signature, operands, block, handle, state)
        if signature.name == ops.MANUAL_COMPUTATION:
            return ManualComputation(signature, operands, block, handle, state)
    return Op(signature, operands, block, handle, state)


class Block:
    """The one block of a region."""

    __slots__ = ("_landmarks", "_walked_landmarks", "arena", "arguments", "handle", "ops", "owner")
    __deletable__ = ("owner",)  # for mypyc

    def __init__(self, owner: "Op | Function", handle: Any) -> None:
        self.owner = owner
        self.handle = handle
        self.arena: Arena = owner.block.arena if isinstance(owner, Op) else owner.arena
        self.arena.blocks.append(self)
        self.arguments: list[Argument] = []
        self.ops: list[Op] = []
        self._landmarks: list[Op] | None = None
        self._walked_landmarks: list[Op] | None = None

    def release(self) -> None:
        self.ops, self.arguments, self._landmarks, self._walked_landmarks = [], [], None, None
        del self.owner

    @property
    def landmarks(self) -> list[Op] | None:
        """The landmarks among `ops`, so that most steps need not scan them all. Set it to None when `ops` changes."""
        return self._landmarks

    @landmarks.setter
    def landmarks(self, landmarks: list[Op] | None) -> None:
        self._landmarks = landmarks
        block = self
        while True:
            block._walked_landmarks = None
            if not isinstance(block.owner, Op):
                break
            block = block.owner.block

    @property
    def returned(self) -> list[Value]:
        return self.ops[-1].operands

    @property
    def function(self) -> "Function":
        owner = self.owner
        while isinstance(owner, Op):
            owner = owner.block.owner
        return owner

    def walk(self) -> list[Op]:
        """Every op in text order, each before those nested in it."""
        if self._landmarks == []:  # and so no regions
            return self.ops[:]
        walked: list[Op] = []
        for op in self.ops:
            walked.append(op)
            if op.regions:
                for region in op.regions:
                    walked += region.walk()
        return walked

    def own_landmarks(self) -> list[Op]:
        if self._landmarks is None:
            self._landmarks = [op for op in self.ops if op.signature.is_landmark]
        return self._landmarks

    def walk_landmarks(self) -> list[Op]:
        if self._walked_landmarks is None:
            self._walked_landmarks = walked = []
            for op in self.own_landmarks():
                walked.append(op)
                for region in op.regions:
                    if region._landmarks != []:
                        walked += region.walk_landmarks()
        return self._walked_landmarks


class Function:
    def __init__(self, name: str, handle: Any, arena: Arena, *, is_public: bool) -> None:
        self.name = name
        self.arena = arena
        self.origin = name  # the user's function, of which this may be a copy
        self.handle = handle
        self.is_public = is_public
        self.is_copy = False
        self.body = Block(self, None)
        self.results: list[Value] = []  # hold the result shardings; they have no definition and no uses
        self.source_ops: list[Op] = []  # as read, in text order

    @property
    def has_body(self) -> bool:
        return bool(self.body.ops)

    def calls(self) -> list[Call]:
        """The calls of functions that have a body. Any other call is just an op without a rule."""
        return [op for op in self.body.walk_landmarks() if isinstance(op, Call) and op.callee.has_body]


class Graph:
    def __init__(self, module: ir.Operation) -> None:
        self.module = module
        self.arena = Arena()
        self.functions: list[Function] = []
        self.meshes: dict[str, Mesh] = {}
        self.meshes_are_lifted = False
        # What was read, for the writer to compare with.
        self.source_functions: list[Function] = []
        self.mesh_handles: dict[str, Any] = {}
        self.source_shardings: dict[Sharding, None] = {}  # in order of first appearance
        self.attribute_names: set[str] = set()  # of the ops in functions
        self.other_symbols: set[str] = set()  # defined or used at the top level by ops that we leave alone
        self.has_new_types = False
        self.retyped: list[Value] = []  # whose handles have another type
        # Further attributes to write on an op, or on a function's argument or result. None removes one.
        self.extra_attributes: dict[Op | Value, dict[str, ir.Attribute | None]] = {}

    def walk(self) -> list[Op]:
        walked: list[Op] = []
        for function in self.functions:
            walked += function.body.walk()
        return walked

    def landmarks(self, *names: str) -> list[Op]:
        """The landmark ops of those names, in text order."""
        return [
            op for function in self.functions for op in function.body.walk_landmarks() if op.signature.name in names
        ]

    def entry_functions(self) -> list[Function]:
        """The functions whose result annotations bind: the only one, or `main`, or the public ones."""
        defined = [function for function in self.functions if function.has_body]
        if len(defined) == 1:
            return defined
        if named := [function for function in defined if function.name == "main"]:
            return named
        called = {call.callee for function in defined for call in function.calls()}
        return [function for function in defined if function.is_public and function not in called]

    def values(self) -> list[Value]:
        """Every value that can hold a sharding."""
        values: list[Value] = []
        for function in self.functions:
            values += function.body.arguments
            values += function.results
            for op in function.body.walk():
                values += op.results
                if op.regions:
                    for region in op.regions:
                        values += region.arguments
        return values

    def map_shardings(self, change: Callable[[Sharding], Sharding]) -> None:
        changed: dict[Sharding | None, Sharding | None] = {None: None}
        for value in self.values():
            try:
                value.sharding = changed[value.sharding]
            except KeyError:
                assert value.sharding is not None
                value.sharding = changed.setdefault(value.sharding, change(value.sharding))
        for op in self.landmarks(ops.MANUAL_COMPUTATION):
            assert isinstance(op, ManualComputation)
            op.in_shardings = list(map(change, op.in_shardings))

    def annotate(self, holder: Op | Value, key: str, attribute: ir.Attribute | None) -> None:
        self.extra_attributes.setdefault(holder, {})[key] = attribute


def filled(values: Iterable[Value]) -> list[Sharding | None]:
    """The shardings of values that share one attribute: if any has one, the others get an open, empty one."""
    values = list(values)
    meshes = [value.sharding.mesh for value in values if value.sharding]
    return [value.sharding or (Sharding.empty(meshes[0], value.type.rank) if meshes else None) for value in values]


def fill_gaps(values: Sequence[Value]) -> None:
    if len(values) > 1:
        for value, sharding in zip(values, filled(values)):
            value.sharding = sharding
