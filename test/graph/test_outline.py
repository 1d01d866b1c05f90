"""The outline, which is read from bytecode, says what the bindings say of the same module."""

import pytest

from shardfold.dialect.bindings import ir, make_context, passmanager
from shardfold.passes.graph.outline import Outline
from support.random_programs import random_program

SCALAR = "tensor<f32>"


def parse(text):
    context = make_context()
    context.allow_unregistered_dialects = True
    return ir.Module.parse(text, context)


def function_of(lines):
    return f"func.func @main(%a: {SCALAR}, %b: {SCALAR}) {{\n" + "\n".join(lines) + "\nreturn }"


def follow(outline, op, visible, keys):
    """Walks both in step. `visible` has the values by their numbers, and `keys` gets each op's key."""
    keys.append((outline.op(), op))
    assert [visible[number] for number in outline.operands] == list(op.operands)
    assert outline.region_count == len(op.regions)
    outer = [] if outline.is_isolated else visible
    for region in op.regions:
        values = []
        for block in region.blocks:
            values += [*block.arguments, *(result for inner in block.operations for result in inner.results)]
        assert outline.region() == (len(region.blocks), len(values))
        scope = outer + values
        for block in region.blocks:
            op_count, type_keys = outline.block()
            assert op_count == len(block.operations)
            types = [argument.type for argument in block.arguments]
            assert len(set(zip(type_keys, types, strict=True))) == len(set(type_keys)) == len(set(types))
            for inner in block.operations:
                follow(outline, inner.operation, scope, keys)


def checked_keys(module):
    keys = []
    follow(Outline(module.operation), module.operation, [], keys)
    return keys


@pytest.mark.parametrize("seed", range(10))
def test_random_programs(seed):
    module = parse(random_program(seed, exotic=seed % 2 == 1))
    kinds = {}
    for key, op in checked_keys(module):
        kind = op.name, {name: op.attributes[name] for name in op.attributes}, [each.type for each in op.results]
        assert kinds.setdefault(key, kind) == kind


def test_a_key_depends_on_name_attributes_and_result_types_alone():
    lines = [
        f'%0 = stablehlo.add %a, %b : {SCALAR} loc("here")',
        f'%1 = stablehlo.add %0, %0 : {SCALAR} loc("there")',
        f"%2 = stablehlo.multiply %a, %b : {SCALAR}",
        f"%3 = stablehlo.add %a, %b {{note}} : {SCALAR}",
        f"%4 = stablehlo.reshape %a : ({SCALAR}) -> tensor<1xf32>",
        f"%5 = stablehlo.reshape %a : ({SCALAR}) -> tensor<1x1xf32>",
    ]
    first, second, *others = [key for key, op in checked_keys(parse(function_of(lines))) if op.results]
    assert first == second
    assert len({first, *others}) == 5


def test_numbers_of_several_bytes():
    count = (1 << 14) + 2  # two bytes hold 14 bits
    lines = [f"%{i} = stablehlo.abs %{i - 1 if i else 'a'} : {SCALAR}" for i in range(count)]
    assert len(checked_keys(parse(function_of(lines)))) == count + 3


def test_uses_that_a_pass_has_reordered():
    """The bytecode then has their order, for arguments, for an op's only result and for one of several."""
    lines = [f"%pair:2 = stablehlo.optimization_barrier %a, %b : {SCALAR}, {SCALAR}"]
    for index, value in enumerate(["%a", "%b", "%pair#1", "%copy0"]):
        lines += [
            f"%copy{index} = stablehlo.abs {value} : {SCALAR}",
            f"%same{index} = stablehlo.abs {value} : {SCALAR}",
            *(f'"test.use"(%{name}{index}) : ({SCALAR}) -> ()' for name in ("same", "copy", "same", "copy")),
        ]
    module = parse(function_of(lines))
    passmanager.PassManager.parse("builtin.module(cse)", module.context).run(module.operation)
    function = module.body.operations[0]
    for value in (*function.arguments, function.entry_block.operations[0].results[1]):
        uses = [(use.owner, use.operand_number) for use in value.uses]
        for user, index in uses[:1] + uses[2:] + uses[1:2]:
            user.operands[index] = function.arguments[value == function.arguments[0]]
            user.operands[index] = value
    assert [op.name for _, op in checked_keys(module)].count("stablehlo.abs") == 4


def test_branches_empty_regions_and_resources():
    module = parse("""
        "test.graph"() ({
          ^entry(%x: i32): "test.branch"(%x)[^left, ^right] : (i32) -> ()
          ^left: "test.end"() {weights = dense_resource<blob> : tensor<1xi32>} : () -> ()
          ^right: "test.end"(%x) : (i32) -> ()
        }, {}) : () -> ()
        {-# dialect_resources: { builtin: { blob: "0x4000000001000000" } } #-}
    """)
    assert [op.name for _, op in checked_keys(module)][2:] == ["test.branch", "test.end", "test.end"]


def test_skipping_regions_lands_on_the_next_op():
    module = parse(f'module {{ {random_program(1, exotic=True)} }}\n"test.last"() : () -> ()')
    outline = Outline(module.operation)
    outline.op(), outline.region(), outline.block(), outline.op()
    outline.skip_regions()
    assert outline.op() == checked_keys(module)[-1][0]
