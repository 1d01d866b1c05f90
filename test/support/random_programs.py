"""Small random modules that exercise every construct that propagation crosses."""

import itertools
import math
import random

AXES = {"a": 2, "b": 4, "c": 6, "u": 1}
SUB_AXES = {"b": ['"b":(1)2', '"b":(2)2'], "c": ['"c":(1)2', '"c":(1)3', '"c":(2)3', '"c":(3)2']}
SHAPES = [(12, 12), (12, 12), (12, 12), (144,), (8, 18), (6, 24), (4, 3, 12)]


def tensor(shape):
    return f"tensor<{''.join(f'{size}x' for size in shape)}f32>"


def types(values):
    return ", ".join(tensor(shape) for _, shape in values)


def names(values):
    return ", ".join(name for name, _ in values)


def random_program(seed, *, priorities=True, exotic=False):
    """`exotic` adds further meshes, tokens, collectives and side effects, with which a program cannot be run."""
    return _Generator(random.Random(seed), priorities, exotic).module()


class _Generator:
    """A value is a pair of name and shape, and a scope is the list of values in sight."""

    def __init__(self, rng, priorities, exotic):
        self.rng, self.priorities, self.exotic = rng, priorities, exotic
        self.numbers = itertools.count()
        self.callees = []
        self.manual_axes = set()
        self.groups = {}

    def module(self):
        constants = [self.constant_function(index) for index in range(self.rng.randrange(3) if self.exotic else 0)]
        functions = [self.function(f"private @f{index}") for index in range(self.rng.choice([0, 0, 1, 2, 3]))]
        functions.insert(self.rng.choice([0, len(functions)]), self.function("@main"))
        mesh = ", ".join(f'"{name}"={size}' for name, size in AXES.items())
        meshes = [f"sdy.mesh @m = <[{mesh}]>"]
        if self.exotic:
            meshes += [
                f"sdy.mesh @reversed = <[{mesh}], device_ids={list(reversed(range(math.prod(AXES.values()))))}>",
                'sdy.mesh @line = <["z"=48]>',
                "sdy.mesh @empty = <[]>",
                "sdy.mesh @device = <[], device_ids=[3]>",
            ]
        return "\n".join([*meshes, *constants, *functions])

    def constant_function(self, index):
        shape = self.rng.choice(SHAPES)
        arguments = [self.fresh(shape) for _ in range(self.rng.randrange(2))]
        iota, made = self.op("iota", [], shape, "iota_dimension = 0")
        total, results = self.op("add", [*made, *arguments, *made][:2], shape)
        self.callees.append((f"@k{index}", arguments, results))
        inputs = ", ".join(f"{name}: {tensor(shape)}" for name, _ in arguments)
        ending = f"func.return {names(results)} : {types(results)}"
        return f"func.func private @k{index}({inputs}) -> {tensor(shape)} {{\n{iota}\n{total}\n{ending}\n}}"

    def function(self, title):
        arguments = [self.fresh(self.rng.choice(SHAPES)) for _ in range(self.rng.randint(1, 4))]
        is_main = title == "@main"
        lines, scope = self.block(arguments, self.rng.randint(6, 20) if is_main else self.rng.randint(1, 5), 0)
        # Unused values stay behind as dead ops.
        used = " ".join(line.partition("=")[2] for line in lines) + " "
        loose = [value for value in scope if value[0] + " " not in used.replace(",", " ").replace(")", " ")]
        results = [value for value in loose if self.rng.random() < 0.85] or scope[-1:]
        self.callees.append((title.split()[-1], arguments, results))
        chance = 0.6 if is_main else 0.1
        inputs = ", ".join(f"{name}: {tensor(shape)}{self.annotation(shape, chance)}" for name, shape in arguments)
        outputs = ", ".join(f"{tensor(shape)}{self.annotation(shape, chance / 3)}" for _, shape in results)
        ending = f"func.return {names(results)} : {types(results)}"
        return "\n".join([f"func.func {title}({inputs}) -> ({outputs}) {{", *lines, ending, "}"])

    def fresh(self, shape):
        return f"%v{next(self.numbers)}", tuple(shape)

    def sharding(self, shape, *, closed=None, priorities=True, leading=None):
        rng, mesh = self.rng, "m"
        if self.exotic and not (leading or self.manual_axes) and rng.random() < 0.15:
            mesh = rng.choice(["reversed", "line", "empty", "empty"])
        if mesh in ("line", "empty"):
            dims = [rng.choice(["{}", "{?}", "{?}"]) for _ in shape]
            if mesh == "line":
                dims[rng.randrange(len(dims))] = '{"z", ?}'
            return f"<@{mesh}, [{', '.join(dims)}]>"
        free = [name for name in rng.sample(list(AXES), len(AXES)) if name not in self.manual_axes]
        dims = []
        for index in range(len(shape)):
            axes = [free.pop() for _ in range(min(len(free), rng.choice([0, 0, 1, 1, 1, 2])))]
            entries = [rng.choice(SUB_AXES[a]) if a in SUB_AXES and rng.random() < 0.2 else f'"{a}"' for a in axes]
            entries = [f'"{leading}"', *entries] if leading and index == 0 else entries
            entries += [] if (closed if closed is not None else rng.random() < 0.4) else ["?"]
            is_ranked = entries and priorities and self.priorities and rng.random() < 0.15
            dims.append("{" + ", ".join(entries) + "}" + (f"p{rng.randint(0, 2)}" if is_ranked else ""))
        replicated = f', replicated={{"{free[0]}"}}' if free and rng.random() < 0.1 else ""
        return f"<@{mesh}, [{', '.join(dims)}]{replicated}>"

    def annotation(self, shape, chance):
        return f" {{sdy.sharding = #sdy.sharding{self.sharding(shape)}}}" if self.rng.random() < chance else ""

    def block(self, scope, length, depth):
        lines, scope = [], list(scope)
        makers = [self.plain] * 8 + [self.constant, self.constant, self.marker, self.marker, self.call, self.call]
        makers += [self.loop, self.branch, self.computation] if depth < 2 else []
        makers += [self.pair, self.pair, self.update, self.effect, self.effect, self.collective] if self.exotic else []
        for _ in range(length):
            text, values = self.rng.choice(makers)(scope, depth)
            lines.append(text)
            scope += values
        return lines, scope

    def like(self, scope, shape):
        return self.rng.choice([value for value in scope if value[1] == shape][-4:])

    def pick(self, scope):
        return self.rng.choice(scope[-6:])

    def op(self, name, operands, shape, attributes=""):
        result = self.fresh(shape)
        # Shardy crashes on a dead op with a priority.
        own = f" {{sdy.sharding = #sdy.sharding_per_value<[{self.sharding(shape, priorities=False)}]>}}"
        own = own if self.rng.random() < 0.08 else ""
        signature, properties = f"({types(operands)}) -> {tensor(shape)}", attributes and f" <{{{attributes}}}>"
        return f'{result[0]} = "stablehlo.{name}"({names(operands)}){properties}{own} : {signature}', [result]

    def plain(self, scope, depth):
        rng, value = self.rng, self.pick(scope)
        shape, rank = value[1], len(value[1])
        other, dim = self.like(scope, shape), rng.randrange(rank)

        def array(numbers):
            return f"array<i64: {', '.join(map(str, numbers))}>"

        def resized(size):
            return (*shape[:dim], size, *shape[dim + 1 :])

        match rng.choice(["add", "add", "negate", "transpose", "reshape", "dot", "dot", "join", "slice", "broadcast"]):
            case "add":
                return self.op("add", [value, other], shape)
            case "transpose":
                order = rng.sample(range(rank), rank)
                return self.op("transpose", [value], [shape[i] for i in order], f"permutation = {array(order)}")
            case "reshape" if shape in SHAPES:
                return self.op("reshape", [value], rng.choice(SHAPES))
            case "dot" if rank == 2:
                numbers = f"lhs_contracting_dimensions = [{dim}], rhs_contracting_dimensions = [{dim}]"
                attributes = f"dot_dimension_numbers = #stablehlo.dot<{numbers}>"
                return self.op("dot_general", [value, other], [shape[1 - dim]] * 2, attributes)
            case "join":
                return self.op("concatenate", [value, other], resized(2 * shape[dim]), f"dimension = {dim}")
            case "slice" if shape[dim] > 2:
                half = resized(shape[dim] // 2)
                bounds = f"start_indices = {array([0] * rank)}, limit_indices = {array(half)}"
                return self.op("slice", [value], half, f"{bounds}, strides = {array([1] * rank)}")
            case "broadcast" if rank < 3:
                dims = f"broadcast_dimensions = {array(range(1, rank + 1))}"
                return self.op("broadcast_in_dim", [value], (12, *shape), dims)
        return self.op("negate", [value], shape)

    def constant(self, scope, depth):
        shape, kind = self.pick(scope)[1], self.rng.randrange(3)
        if kind == 0:
            return self.op("iota", [], shape, "iota_dimension = 0")
        if kind == 1:
            return self.op("constant", [], shape, f"value = dense<1.0> : {tensor(shape)}")
        scalar = self.fresh(())
        text, values = self.op("broadcast_in_dim", [scalar], shape, "broadcast_dimensions = array<i64>")
        return f"{scalar[0]} = stablehlo.constant dense<2.0> : tensor<f32>\n{text}", values

    def marker(self, scope, depth):
        rng, (name, shape) = self.rng, self.pick(scope)
        result = self.fresh(shape)
        kind = rng.choice(["constraint"] * 4 + ["reshard", "barrier", "optimization", "group"])
        if kind == "group" and not self.manual_axes and (self.exotic or not depth):
            number = self.groups.setdefault(
                (shape, rng.randrange(2), self.exotic or len(self.callees)), len(self.groups)
            )
            return f"sdy.sharding_group {name} group_id={number} : {tensor(shape)}", []
        direction = rng.choice(["NONE", "FORWARD", "BACKWARD"])
        text = {
            "reshard": f"sdy.reshard {name} {self.sharding(shape, priorities=False)}",
            "barrier": f"sdy.propagation_barrier {name} allowed_direction={direction}",
            "optimization": f"stablehlo.optimization_barrier {name}",
        }.get(kind, f"sdy.sharding_constraint {name} {self.sharding(shape, closed=rng.choice([True, None]))}")
        return f"{result[0]} = {text} : {tensor(shape)}", [result]

    def call(self, scope, depth):
        shapes = {shape for _, shape in scope}
        usable = [callee for callee in self.callees if all(shape in shapes for _, shape in callee[1])]
        if not usable or self.manual_axes:
            return self.plain(scope, depth)
        symbol, arguments, returned = self.rng.choice(usable)
        operands = [self.like(scope, shape) for _, shape in arguments]
        results = [self.fresh(shape) for _, shape in returned]
        signature = f"({types(operands)}) -> ({types(results)})"
        return f"{names(results)} = func.call {symbol}({names(operands)}) : {signature}", results

    def region(self, scope, arguments, like, depth, dialect="stablehlo"):
        lines, inner = self.block([*scope, *arguments], self.rng.randint(0, 4), depth + 1)
        returned = [self.like(inner, shape) for _, shape in like]
        return "\n".join([*lines, f"{dialect}.return {names(returned)} : {types(returned)}"])

    def loop(self, scope, depth):
        operands = [self.pick(scope) for _ in range(self.rng.randint(1, 2))]
        carried, results = ([self.fresh(shape) for _, shape in operands] for _ in range(2))
        bindings = ", ".join(f"{inner} = {outer}" for (inner, _), (outer, _) in zip(carried, operands))
        go = self.fresh(())[0]
        condition = f"{go} = stablehlo.constant dense<false> : tensor<i1>\nstablehlo.return {go} : tensor<i1>"
        head = f"{names(results)} = stablehlo.while({bindings}) : {types(operands)}"
        return f"{head} cond {{\n{condition}\n}} do {{\n{self.region(scope, carried, carried, depth)}\n}}", results

    def branch(self, scope, depth):
        results, index = [self.fresh(self.pick(scope)[1]) for _ in range(self.rng.randint(1, 2))], self.fresh(())[0]
        regions = ", ".join(f"{{\n{self.region(scope, [], results, depth)}\n}}" for _ in range(2))
        name, element = ("if", "i1") if self.exotic and self.rng.random() < 0.5 else ("case", "i32")
        case = f'{names(results)} = "stablehlo.{name}"({index}) ({regions}) : (tensor<{element}>) -> ({types(results)})'
        return f"{index} = stablehlo.constant dense<0> : tensor<{element}>\n{case}", results

    def pair(self, scope, depth):
        """An op with two results."""
        shape = (first := self.pick(scope))[1]
        operands, results = [first, self.like(scope, shape)], [self.fresh(shape), self.fresh(shape)]
        signature = f"({types(operands)}) -> ({types(results)})"
        if self.rng.random() < 0.4:
            return f'{names(results)} = "stablehlo.optimization_barrier"({names(operands)}) : {signature}', results
        inner, less = [self.fresh(())[0] for _ in range(4)], self.fresh(())[0]
        return (
            f"""{names(results)} = "stablehlo.sort"({names(operands)}) <{{dimension = 0}}> ({{
            ^bb0({", ".join(f"{name}: tensor<f32>" for name in inner)}):
            {less} = stablehlo.compare LT, {inner[0]}, {inner[1]} : (tensor<f32>, tensor<f32>) -> tensor<i1>
            stablehlo.return {less} : tensor<i1>
            }}) : {signature}""",
            results,
        )

    def update(self, scope, depth):
        shape = (target := self.pick(scope))[1]
        operands, result, zero = [target, self.like(scope, shape)], self.fresh(shape), self.fresh(())[0]
        return (
            f"""{zero} = stablehlo.constant dense<0> : tensor<i32>
            {result[0]} = stablehlo.dynamic_update_slice {names(operands)}{f", {zero}" * len(shape)}
            : ({types(operands)}{", tensor<i32>" * len(shape)}) -> {tensor(shape)}""",
            [result],
        )

    def effect(self, scope, depth):
        """A custom call that threads a token, runs on one device, or brings its own rule."""
        rng, (name, shape) = self.rng, self.pick(scope)
        result, plain = self.fresh(shape), tensor(shape)
        call = f"stablehlo.custom_call @sdy_testonly({name}) {{has_side_effect = {rng.choice(['true', 'false'])}"
        match rng.choice(["token", "device", "rule", "sink"]):
            case "token":
                tokens, both = [self.fresh(())[0] for _ in range(3)], f"!stablehlo.token, {plain}"
                middle = self.fresh(shape)[0]
                return (
                    f"""{tokens[0]} = stablehlo.create_token : !stablehlo.token
                    {tokens[1]}, {middle} = stablehlo.optimization_barrier {tokens[0]}, {name} : {both}
                    {tokens[2]}, {result[0]} = stablehlo.custom_call @sdy_testonly({tokens[1]}, {middle})
                    {{has_side_effect = true}} : ({both}) -> ({both})""",
                    [result],
                )
            case "device" if not self.manual_axes:
                call += ", sdy.sharding = #sdy.sharding_per_value<[<@device, []>]>"
            case "rule":
                factors = "ijklm"[: len(shape)]
                sizes = ", ".join(f"{factor}={size}" for factor, size in zip(factors, shape))
                mapping = f"([{', '.join(factors)}])"
                rule = f"{mapping}->{mapping} {{{sizes}}}{rng.choice(['', ', custom'])}"
                call += f", sdy.sharding_rule = #sdy.op_sharding_rule<{rule}>"
            case "sink":
                return f"{call}}} : ({plain}) -> ()", []
        return f"{result[0]} = {call}}} : ({plain}) -> {plain}", [result]

    def collective(self, scope, depth):
        name, shape = self.pick(scope)
        pinned, result, rest = self.fresh(shape)[0], self.fresh(shape), ", {}" * (len(shape) - 1)
        return (
            f"""{pinned} = sdy.reshard {name} <@m, [{{"b"}}{rest}]> : {tensor(shape)}
            {result[0]} = sdy.all_gather [{{"b"}}{rest}] {pinned} out_sharding=<@m, [{{}}{rest}]> : {tensor(shape)}""",
            [result],
        )

    def computation(self, scope, depth):
        name, shape = self.pick(scope)
        result, signature = self.fresh(shape), f"({tensor(shape)}) -> {tensor(shape)}"
        if self.manual_axes or shape[0] % 2 or self.rng.random() < 0.3:
            inner = self.fresh(shape)
            head = f'sdy.named_computation<"n">({name})'
            body = self.region([], [inner], [inner], depth, "sdy")
        else:
            inner = self.fresh((shape[0] // 2, *shape[1:]))
            self.manual_axes = {"a"}
            declared = [self.sharding(shape, leading="a") for _ in range(2)]
            head = f"sdy.manual_computation({name}) in_shardings=[{declared[0]}] out_shardings=[{declared[1]}]"
            head += ' manual_axes={"a"}'
            body = self.region([], [inner], [inner], depth, "sdy")
            self.manual_axes = set()
        return f"{result[0]} = {head} ({inner[0]}: {tensor(inner[1])}) {{\n{body}\n}} : {signature}", [result]
