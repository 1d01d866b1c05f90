"""The ways in which XLA and PyTorch/XLA spell shardings."""

import re
from pathlib import Path

import pytest

import shardfold

INPUTS = Path(__file__).parents[1] / "Inputs"
T = "tensor<8x8xf32>"


def respelled(source):
    return str(shardfold.export(shardfold.load(source), form="sdy"))


def on_argument(sharding):
    return f'func.func @main(%a: {T} {{mhlo.sharding = "{sharding}"}}) {{ return }}'


@pytest.mark.parametrize(
    ("text", "mesh", "sharding"),
    [
        ("{mesh['a'=2,'b'=4], [{'b'}, {'a', ?}]}", '["a"=2, "b"=4]', '[{"b"}, {"a", ?}]'),
        ("{mesh['a-}'=4], [{'a-}':(2)2}, {}], replicated={'a-}':(1)2}}", '["a-}"=4]', '{}], replicated={"a-}":(1)2}'),
        ("{mesh['a'=2,'b'=3], device_ids=([3,2]T(1,0)), [{'a'}, {}]}", "device_ids=[0, 2, 4, 1, 3, 5]", '[{"a"}, {}]'),
        ("{mesh['a'=2], device_ids=(1,0), replicated}", "device_ids=[1, 0]", "[{}, {}]"),
        ("{mesh['a'=2], [{}, {}], unreduced={'a'}}", '["a"=2]', '[{}, {}], unreduced={"a"}'),
        ("{mesh['a'=2], [{'a'}, {}], metadata={op_name=\\22it's/{\\22}}", '["a"=2]', '[{"a"}, {}]'),
        ("{single_device[device_id=3]}", "device_ids=[3]", "@single_device_3, []"),
        ("{devices=[2,1]<=[2] metadata={{op_name=\\22a\\22}, {op_name=\\22b\\22}}}", "=2]", '[{"axis_0"}, {}]'),
    ],
)
def test_a_sharding_keeps_all_that_it_says(text, mesh, sharding):
    assert re.search(rf"{re.escape(mesh)}.*@main\(.*{re.escape(sharding)}>", respelled(on_argument(text)), re.DOTALL)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{mesh['a'=2], [{'b'}, {}]}", "the axis 'b' is not in its mesh"),
        ("{mesh['a'=2], [{'a'}]}", "has 1 dimensions"),
        ("{mesh['a'=4], [{'a':(0)2}, {}]}", "is no part of an axis of size 4"),
        ("{mesh['a'=2], device_ids=(1,1), replicated}", "each number from 0 to 1 once"),
        ("{mesh['a'=99999999999], replicated}", "the limit is"),
        ("{mesh[$7=2], replicated}", "expected a mesh and dimensions"),
        ("{mesh['a'=2], [{'a'}, {}]", "in braces"),
    ],
)
def test_a_bad_sharding_is_refused_at_its_place(text, message):
    with pytest.raises(shardfold.ShardfoldError, match=f"-:1:1: error: .*{message}"):
        respelled(on_argument(text))


def test_a_long_tuple_has_comments():
    assert respelled(INPUTS / "tuple_index_comment.mlir").count("<@mesh, [{}]>") == 6


def test_each_nested_module_has_its_own_mesh():
    assert respelled(INPUTS / "gspmd_two_modules.mlir").count("sdy.mesh @") == 1


@pytest.mark.parametrize("kind", ["shard_as", "shard_like"])
def test_values_of_one_group_are_sharded_alike(kind):
    module = shardfold.load(f"""
    func.func @main(%a: {T} {{mhlo.sharding = "{{devices=[1,2]<=[2]}}"}}, %b: {T}, %c: {T})
        -> ({T}, {T} {{mhlo.sharding = "{{unknown {kind} 4}}"}}, {T}) {{
      %0 = stablehlo.custom_call @Sharding(%a) {{mhlo.sharding = "{{unknown {kind} 4}}"}} : ({T}) -> {T}
      %1 = stablehlo.negate %c {{mhlo.sharding = "{{unknown {kind} 5}}"}} : {T}
      return %0, %b, %1 : {T}, {T}, {T}
    }}""")
    shardings = [shardfold.explain(module, f"%arg{index}").accounts[0].sharding for index in range(3)]
    assert shardings[0] == shardings[1] == '[{}, {"axis_0"}]' != shardings[2]


def test_a_scalar_enters_manual_mode_replicated():
    module = shardfold.load(INPUTS / "scalar_into_manual.mlir")
    plain = shardfold.load("""func.func @main(%s: tensor<f32>, %x: tensor<8xf32>) -> tensor<8xf32> {
      %0 = stablehlo.broadcast_in_dim %s, dims = [] : (tensor<f32>) -> tensor<8xf32>
      %1 = stablehlo.multiply %x, %0 : tensor<8xf32>
      return %1 : tensor<8xf32>
    }""")
    assert shardfold.check(module, plain)


def test_annotations_beside_a_mesh_are_honoured():
    text = f"""sdy.mesh @mesh = <["x"=2, "y"=2]>
    func.func @main(%a: {T}) -> {T} {{
      %0 = stablehlo.custom_call @Sharding(%a) {{mhlo.sharding = "{{devices=[2,2]<=[2,2]T(1,0)}}"}} : ({T}) -> {T}
      %1 = stablehlo.negate %0 {{
        mhlo.sharding = "{{replicated}}", sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{{"x"}}, {{}}]>]>
      }} : {T}
      return %1 : {T}
    }}"""
    shardfold.propagate(module := shardfold.load(text))
    assert re.search(r'%arg0: [^)]*\[{"y"}, {"x"}\].*negate.*\[{"x"}, {}\]', str(module), re.DOTALL)
    assert "mhlo.sharding" not in str(module)
    assert shardfold.report(text).sent_bytes == shardfold.report(module).sent_bytes > 0
