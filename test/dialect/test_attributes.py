"""What is read from an attribute is written back as the same attribute."""

import pytest

from shardfold.dialect import attributes
from shardfold.dialect.bindings import ir, make_context
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.dialect.mesh import Mesh

MESHES = {"m": Mesh.of_sizes("m", [("x", 8), ("y", 2), ("größe", 3)])}


@pytest.fixture(autouse=True)
def context():
    with make_context():
        yield


@pytest.mark.parametrize(
    "text",
    [
        "@m, []",
        '@m, [{"x", "y"}, {}]',
        '@m, [{"x":(1)2, ?}p1, {?}, {"x":(4)2}p0]',
        '@m, [{"größe"}], replicated={"x":(2)2, "y"}',
        '@m, [{?}], unreduced={"x"}',
        'mesh<["z"=2], device_ids=[1, 0]>, [{"z"}]',
        "mesh<[], device_ids=[5]>, []",
    ],
)
def test_sharding(text):
    attribute = ir.Attribute.parse(f"#sdy.sharding<{text}>")
    sharding = attributes.read_sharding(attribute, MESHES)
    assert attributes.sharding_attribute(sharding) == attribute
    assert attributes.read_sharding(attribute, MESHES) is sharding


@pytest.mark.parametrize("text", ["[]", "[], device_ids=[2]", '["a"=2, "b"=1]', '["a"=3], device_ids=[2, 0, 1]'])
def test_mesh(text):
    attribute = ir.Attribute.parse(f"#sdy.mesh<{text}>")
    assert attributes.mesh_attribute(attributes.read_mesh(attribute)) == attribute


@pytest.mark.parametrize(
    "text",
    [
        "([], [i])->([i]) {i=4}",
        "([ij, k])->([i, j], [k]) {i=2, j=3, k=4}, custom",
        "([i, j, k])->([j, k]) {i=2, j=3, k=4} reduction={i} need_replication={j} permutation={k}",
        "([i])->([i]) {i=2} blocked_propagation={i}",
    ],
)
def test_rule(text):
    attribute = ir.Attribute.parse(f"#sdy.op_sharding_rule<{text}>")
    assert attributes.rule_attribute(attributes.read_rule(attribute)) == attribute


@pytest.mark.parametrize(("text", "message"), [("@lost, []", "unknown mesh @lost"), ('@m, [{"w"}]', '"w" is not in')])
def test_unknown_names_are_refused(text, message):
    with pytest.raises(ShardfoldError, match=message):
        attributes.read_sharding(ir.Attribute.parse(f"#sdy.sharding<{text}>"), MESHES)
