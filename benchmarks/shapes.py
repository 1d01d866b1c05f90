"""Programs of any size, each of a shape on which a careless engine would be quadratic."""

from collections.abc import Callable, Iterable, Sequence

Shape = Callable[[int], str]

_T = "tensor<16x16xf32>"
_ROWS, _OPEN_COLUMNS = '<@mesh, [{"x"}, {}]>', '<@mesh, [{?}, {"y", ?}]>'


def _argument(name: str, sharding: str = "") -> str:
    return f"{name}: {_T}" + (f" {{sdy.sharding = #sdy.sharding{sharding}}}" if sharding else "")


def _function(title: str, arguments: Iterable[str], body: Iterable[str], returned: Sequence[str]) -> str:
    types = ", ".join([_T] * len(returned))
    head = f"func.func {title}({', '.join(arguments)}) -> ({types}) {{"
    return "\n".join([head, *body, f"return {', '.join(returned)} : {types}", "}"])


def _module(arguments: Iterable[str], body: Iterable[str], returned: Sequence[str], *callees: str) -> str:
    return "\n".join(['sdy.mesh @mesh = <["x"=4, "y"=2]>', _function("@main", arguments, body, returned), *callees])


def _add(result: str, lhs: str, rhs: str) -> str:
    return f"{result} = stablehlo.add {lhs}, {rhs} : {_T}"


def layers(size: int) -> str:
    """Ten ops a layer, with a weight each, much as in a model."""
    count = -(-size // 10)
    body = [
        f"""%d{i} = stablehlo.dot_general %h{i}, %w{i % 100}, contracting_dims = [1] x [0] : ({_T}, {_T}) -> {_T}
        %c{i} = stablehlo.constant dense<0.5> : tensor<f32>
        %b{i} = stablehlo.broadcast_in_dim %c{i}, dims = [] : (tensor<f32>) -> {_T}
        %m{i} = stablehlo.multiply %d{i}, %b{i} : {_T}
        %t{i} = stablehlo.tanh %m{i} : {_T}
        %r{i} = stablehlo.reshape %t{i} : ({_T}) -> tensor<16x4x4xf32>
        %p{i} = stablehlo.transpose %r{i}, dims = [0, 2, 1] : (tensor<16x4x4xf32>) -> tensor<16x4x4xf32>
        %s{i} = stablehlo.reshape %p{i} : (tensor<16x4x4xf32>) -> {_T}
        %n{i} = stablehlo.negate %s{i} : {_T}
        %h{i + 1} = stablehlo.add %n{i}, %h{i} : {_T}"""
        for i in range(count)
    ]
    weights = [_argument(f"%w{i}", _OPEN_COLUMNS) for i in range(100)]
    return _module([_argument("%h0", _ROWS), *weights], body, [f"%h{count}"])


def chain(size: int) -> str:
    """The only sharding is at the far end, and travels against the order of the text."""
    body = [f"%v{i + 1} = stablehlo.negate %v{i} : {_T}" for i in range(size)]
    return _module([_argument("%v0"), _argument("%a", _ROWS)], [*body, _add("%r", f"%v{size}", "%a")], ["%r"])


def _users_of(definition: str, size: int, extra: Callable[[int], str] = lambda _: "") -> str:
    body = [f"{_add(f'%v{i + 1}', f'%v{i}', '%shared')}\n{extra(i)}" for i in range(size)]
    return _module([_argument("%v0", _ROWS), _argument("%a")], [f"%shared = {definition} : {_T}", *body], [f"%v{size}"])


def live_users(size: int) -> str:
    return _users_of("stablehlo.negate %a", size)


def dead_users(size: int) -> str:
    return _users_of("stablehlo.negate %a", size, lambda i: f"%dead{i} = stablehlo.abs %shared : {_T}")


def constant_users(size: int) -> str:
    return _users_of("stablehlo.constant dense<1.0>", size)


def constraints(size: int) -> str:
    return _users_of(
        "stablehlo.negate %a", size, lambda i: f"%pinned{i} = sdy.sharding_constraint %shared {_ROWS} : {_T}"
    )


def arguments(size: int) -> str:
    """All of them pass through one call and one barrier."""
    names, types = [f"%a{i}" for i in range(size)], ", ".join([_T] * size)
    body = [
        f"%c:{size} = call @f({', '.join(names)}) : ({types}) -> ({types})",
        f"%b:{size} = stablehlo.optimization_barrier {', '.join(f'%c#{i}' for i in range(size))} : {types}",
    ]
    callee = _function("private @f", map(_argument, names), [], names)
    return _module([_argument(name, _ROWS) for name in names], body, [f"%b#{i}" for i in range(size)], callee)


def deep_calls(size: int) -> str:
    def call(index: int) -> list[str]:
        return [f"%r = call @f{index}(%a) : ({_T}) -> {_T}" if index < size else _add("%r", "%a", "%a")]

    callees = [_function(f"private @f{i}", [_argument("%a")], call(i + 1), ["%r"]) for i in range(size)]
    return _module([_argument("%a", _ROWS)], call(0), ["%r"], *callees)


def priorities(size: int) -> str:
    """Each argument has its own, and every other one contradicts the sum that it joins."""
    spellings = ['<@mesh, [{{"x"}}p{}, {{?}}]>', '<@mesh, [{{"y"}}p{}, {{?}}]>']
    inputs = [_argument(f"%a{i}", spellings[i % 2].format(i)) for i in range(size)]
    body = [_add(f"%v{i + 1}", f"%v{i}", f"%a{i}") for i in range(size)]
    return _module([_argument("%v0"), *inputs], body, [f"%v{size}"])


SHAPES: dict[str, tuple[Shape, int]] = {
    "ops in layers": (layers, 1_000_000),
    "ops in one chain": (chain, 200_000),
    "live users of a value": (live_users, 50_000),
    "dead users of a value": (dead_users, 50_000),
    "users of a constant": (constant_users, 50_000),
    "constraints on a value": (constraints, 50_000),
    "arguments": (arguments, 20_000),
    "nested calls": (deep_calls, 10_000),
    "priorities": (priorities, 10_000),
}
