"""Users' rules: what they mean, and how bad ones are refused."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardfold
from shardfold.passes.graph.lifetime import reading
from shardfold.passes.shardy.rule_coverage import ExtendedRuleBook

MODULE = """
sdy.mesh @mesh = <["x"=2, "y"=2]>
func.func @main(%a: tensor<4x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>}, %b: tensor<8x2xf32>)
    -> tensor<4x2xf32> {
  %0 = stablehlo.custom_call @op(%a, %b) : (tensor<4x8xf32>, tensor<8x2xf32>) -> tensor<4x2xf32>
  return %0 : tensor<4x2xf32>
}"""


def propagated(rules):
    module = shardfold.load(MODULE)
    shardfold.propagate(module, rules=rules)
    module.operation.verify()
    return str(module)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("ij,jk->ik; reduction={j}", "([i, j], [j, k])->([i, k]) {i=4, j=8, k=2} reduction={j}"),
        ("rows inner, inner cols -> rows cols", "{i=4, j=8, k=2} need_replication={j}"),
        ("...j, jk -> ...k", "([i, j], [j, k])->([i, k])"),
        ("i(jk), _k -> ik", "([i, jk], [l, k])->([i, k]) {i=4, j=4, k=2, l=8}"),
        ("i(ab), (ab)k -> ik; a=2, blocked={i}", "blocked_propagation={i}"),
    ],
)
def test_a_rule_is_written_on_its_call(rule, expected):
    assert expected in propagated({"op": rule})


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("ij, jk", "expected one '->'"),
        ("ii, jk -> ik", "'i' appears twice"),
        ("i(j, jk -> ik", "unexpected '('"),
        ("ij -> ij", "it has 1 operands"),
        ("ij, ik -> ik", "'i' has size 4, but stands for a dimension of 8"),
        ("i(ab), (ab)k -> ik", "cannot be inferred"),
        ("ij, jk -> ik; reduction={q}", "'q' is not a factor"),
        ("ij, jk -> ik; reduction={i}", "cannot be in a result"),
        ("ij, jk -> ik; sum={j}", "'sum' is not one of"),
        ("ij, jk -> ik; flops=2*ijk", "'ijk' in '2*ijk' is not a factor"),
        ("ij, jk -> ik; flops=2i", "is not made of numbers"),
        ("ij, jk -> ik; flops=", "is not made of numbers"),
        ("ij, jk -> ik; flops=i(j)", "is not made of numbers"),
        ("ij, jk -> ik; flops=__import__('os')", "is not a factor"),
        ("ij, jk -> ik; flops=9**9**9**9", "not a finite number"),
        ("ij, jk -> ik; bytes=i/(k-2)", "not a finite number"),
        ("ij, jk -> ik; flops=1; flops=2", "given twice"),
        (3, "a mapping of strings"),
    ],
)
def test_a_bad_rule_is_refused_and_changes_nothing(rule, message):
    module = shardfold.load(MODULE)
    before = str(module)
    with pytest.raises(shardfold.ShardfoldError, match=re.escape(message)):
        shardfold.propagate(module, rules={"op": rule})
    assert str(module) == before


def work_of(text, rule):
    with reading(shardfold.load(text).operation) as graph:
        return ExtendedRuleBook({"op": rule}).rule_of(graph.walk()[0]).work


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("ij, jk -> ik; flops=2*i*j*k", (60, None)),
        ("ij, jk -> ik; flops = 1e3 + i^2 bytes=4*(i*j + k) reduction={j}", (1004, 44)),
        ("...j, jk -> ...k; bytes=...*log2(j+1)", (0, 4)),
        ("in mid, mid out -> in out; reduction={mid}, flops=in*out/4", (2.5, None)),
    ],
)
def test_work_follows_the_local_sizes(rule, expected):
    assert work_of(MODULE, rule).at([2, 3, 5]) == expected


def test_work_outlives_the_writing_of_its_rule():
    rule = "ij, jk -> ik; reduction={j}; flops=2*i*j*k"
    assert work_of(propagated({"op": rule}), rule).at([1, 1, 2]) == (4, None)


def test_a_factor_may_be_called_bytes():
    assert work_of(MODULE, "i (bytes b), (bytes b) k -> i k; bytes=2") is None


def test_an_error_in_a_file_gives_its_line(tmp_path):
    path = tmp_path / "my.rules"
    path.write_text("# mine\nns::other: i -> i\nop: ij, jk\n")
    with pytest.raises(shardfold.ShardfoldError, match=r"my\.rules:3:1: error: in the rule for 'op'"):
        propagated(path)


def test_a_missing_rule_is_a_python_warning():
    with pytest.warns(shardfold.ShardfoldWarning, match="'@op: ij, jk -> ik'"):
        propagated(None)


dimension = st.sampled_from(["i", "j", "k", "_", "...", "(ia)", "(jb)", "(aj)", "(k)"])
tensor = st.lists(dimension, min_size=2, max_size=2).map("".join)
clause = st.sampled_from(["", "a=1", "a=2", "b=0", "blocked={i}", "permutation={k}", "reduction={j}"])


@settings(max_examples=300)
@given(st.builds("{},{}->{};{}".format, tensor, tensor, tensor, clause) | st.text("ijk_.,;()->={} 2é", max_size=20))
def test_any_rule_gives_valid_ir_or_a_clear_error(rule):
    try:
        outcome = propagated({"op": rule})
    except shardfold.ShardfoldError as error:
        outcome = str(error)
    assert "op_sharding_rule" in outcome or "the rule" in outcome
