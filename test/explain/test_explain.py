"""Each rule that can settle a conflict is named, and every account agrees with the propagation that it explains."""

import re

import jax
import jax.numpy as jnp
import pytest

import shardfold
from support.hostile_names import HOSTILE_MODULE, MARKUP

T = "tensor<8x8xf32>"


def annotated(dims, type=T, mesh="mesh"):
    return f"{type} {{sdy.sharding = #sdy.sharding<@{mesh}, {dims}>}}"


def module_of(arguments, body, result=T):
    """The body defines %r."""
    signature = ", ".join(f"%arg{index}: {argument}" for index, argument in enumerate(arguments))
    return f"""sdy.mesh @mesh = <["x"=2, "y"=2, "z"=2]>
    sdy.mesh @other = <["w"=8]>
    func.func @main({signature}) -> ({result}) {{
      {body}
      return %r : {result.partition(" ")[0]}
    }}"""


ROWS, COLUMNS = annotated('[{"x"}, {}]'), annotated('[{}, {"x"}]')
ADD = f"%r = stablehlo.add %arg0, %arg1 : {T}"
NEGATE = f"%r = stablehlo.negate %arg0 : {T}"
DOT = f"stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : ({T}, {T}) -> {T}"
WIDE = "tensor<8x32xf32>"

# The rule, the module, and the dimensions of the winner and the loser.
CONFLICTS = [
    ("operand order", module_of([ROWS, COLUMNS], ADD), 0, 1),
    ("more devices", module_of([ROWS, annotated('[{}, {"x", "y"}]')], ADD), 1, 0),
    (
        "larger tensor",
        module_of(
            [ROWS, annotated('[{}, {"x"}]', WIDE)],
            f"%r = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : ({T}, {WIDE}) -> {WIDE}",
            WIDE,
        ),
        1,
        0,
    ),
    ("user priority", module_of([annotated('[{"x"}p1, {}]'), COLUMNS], ADD), 1, 0),
    (
        "op priority",
        module_of([ROWS, T, COLUMNS], f"%d = {DOT}\n%r = stablehlo.add %d, %arg2 : {T}"),
        1,
        0,
    ),
    ("disagreement", module_of([ROWS, annotated('[{"y"}, {}]')], ADD), None, 0),
    (
        "closed dimension",
        module_of(
            [ROWS], f"%n = stablehlo.negate %arg0 : {T}\n%r = sdy.sharding_constraint %n <@mesh, [{{}}, {{}}]> : {T}"
        ),
        None,
        0,
    ),
    (
        "reserved axis",
        module_of([ROWS], f'%r = sdy.sharding_constraint %arg0 <@mesh, [{{?}}, {{?}}], replicated={{"x"}}> : {T}'),
        None,
        0,
    ),
    ("annotation", module_of([ROWS], f'%r = sdy.sharding_constraint %arg0 <@mesh, [{{?}}, {{"x"}}]> : {T}'), 1, 0),
    ("barrier", module_of([ROWS], f"%r = sdy.propagation_barrier %arg0 allowed_direction=NONE : {T}"), None, 0),
    ("different meshes", module_of([ROWS, annotated("[{}, {}]", mesh="other")], ADD), None, 0),
    (
        "does not divide",
        module_of([COLUMNS], f"%r = stablehlo.reshape %arg0 : ({T}) -> tensor<64xf32>", "tensor<64xf32>"),
        None,
        0,
    ),
    (
        "missing rule",
        module_of([ROWS], f"%c = stablehlo.custom_call @mine(%arg0) : ({T}) -> {T}\n%r = stablehlo.abs %c : {T}"),
        None,
        0,
    ),
]


def account_of(module, value):
    (account,) = shardfold.explain(module, value).accounts
    return account


@pytest.mark.parametrize(("rule", "module", "won", "lost"), CONFLICTS, ids=[case[0] for case in CONFLICTS])
def test_the_rule_is_named(rule, module, won, lost):
    conflict = account_of(module, "%0").conflicts[0]
    assert (conflict.rule, conflict.winner and conflict.winner.dim, conflict.losers[0].dim) == (rule, won, lost)


def test_program_order():
    body = f"""%a = stablehlo.negate %arg0 : {T}
      %b = stablehlo.abs %a : {T}
      %r = stablehlo.negate %b : {T}"""
    conflicts = account_of(module_of([ROWS], body, COLUMNS), "%1").conflicts
    assert {conflict.rule for conflict in conflicts} == {"program order"}
    assert conflicts[0].losers[0].origin.value.name == "@main:result0"


def test_a_chain_follows_the_axis_through_loops_calls_and_groups():
    body = f"""%t = stablehlo.transpose %arg0, dims = [1, 0] : ({T}) -> {T}
      %w = stablehlo.while(%carry = %t) : {T} cond {{
        stablehlo.return %arg1 : tensor<i1>
      }} do {{
        stablehlo.return %carry : {T}
      }}
      %c = call @helper(%w) : ({T}) -> {T}
      sdy.sharding_group %c group_id=0 : {T}
      sdy.sharding_group %arg2 group_id=0 : {T}
      %r = stablehlo.abs %arg2 : {T}"""
    helper = f"func.func private @helper(%arg0: {T}) -> {T} {{ return %arg0 : {T} }}"
    (chain,) = account_of(module_of([ROWS, "tensor<i1>", T], body) + helper, "%3").chains
    assert [(hop.value.name, hop.dim, hop.how) for hop in chain.hops] == [
        ("@main:%arg0", 0, "annotated argument"),
        ("@main:%0", 1, "forward through stablehlo.transpose"),
        ("@main:%1", 1, "forward through stablehlo.while"),
        ("@helper:%arg0", 1, "forward through func.call"),
        ("@main:%2", 1, "forward through func.call"),
        ("@main:%arg2", 1, "in one sharding group"),
        ("@main:%3", 1, "forward through stablehlo.abs"),
    ]


def test_a_long_chain_is_shortened_unless_asked_for():
    steps = [f"%v{index + 1} = stablehlo.abs %v{index} : {T}" for index in range(200)]
    body = "\n".join([f"%v0 = stablehlo.abs %arg0 : {T}", *steps, f"%r = stablehlo.abs %v200 : {T}"])
    module = module_of([ROWS], body)
    assert "... 196 more: 196 abs" in str(shardfold.explain(module, "%201"))
    assert str(shardfold.explain(module, "%201", full=True)).count("stablehlo.abs") > 200


def lookup(params, ids):
    embedded = params["table"][ids]  # the lookup
    return jnp.tanh(embedded) @ params["table"].T


@pytest.fixture(scope="module")
def embedding():
    mesh = jax.make_mesh((4, 2), ("data", "model"), axis_types=(jax.sharding.AxisType.Auto,) * 2)

    def array(shape, dtype, *spec):
        return jax.ShapeDtypeStruct(shape, dtype, sharding=jax.NamedSharding(mesh, jax.P(*spec)))

    return jax.jit(lookup).lower({"table": array((64, 32), "float32", "model", "data")}, array((8, 4), "int32", "data"))


@pytest.mark.parametrize("offset", [1, 2])
def test_source_lines_lead_to_the_conflict_at_the_lookup(embedding, offset):
    line = lookup.__code__.co_firstlineno
    accounts = shardfold.explain(embedding, f"test_explain.py:{line + offset}").accounts
    conflict = next(conflict for account in accounts for conflict in account.conflicts)
    assert conflict.op == "stablehlo.gather"
    assert conflict.source.startswith(f"{__file__}:{line + 1}:")
    assert (conflict.winner.origin.value.argument_name, conflict.winner.dim) == ("params['table']", 2)
    assert (conflict.losers[0].origin.value.argument_name, conflict.losers[0].dim) == ("ids", 0)
    assert conflict.rule == "larger tensor"


@pytest.mark.parametrize("query", ["params['table']", 'params["table"]', "params", "%arg0", "@main:%arg0"])
def test_ways_to_name_an_argument(embedding, query):
    assert account_of(embedding, query).value.name == "@main:%arg0"


@pytest.mark.parametrize("debug_info", [False, True])
def test_a_line_of_the_file(embedding, tmp_path, debug_info):
    path = tmp_path / "model.mlir"
    path.write_text(text := embedding.as_text(debug_info=debug_info))
    line = text.count("\n", 0, text.index("stablehlo.tanh")) + 1
    assert account_of(path, f"{path}:{line}").op == "stablehlo.tanh"


def test_one_of_several_results():
    module = module_of([ROWS, COLUMNS], f"%q, %r = stablehlo.optimization_barrier %arg0, %arg1 : {T}, {T}")
    assert account_of(module, "%0#1").sharding == '[{}, {"x"}]'
    assert len(shardfold.explain(module, "%0").accounts) == 2


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("%99", "@main has no value %99"),
        ("@mian:%0", "no function @mian; it has @main"),
        ("params['tabel']", "did you mean params['table']"),
        ("nowhere.py:3", "no value is defined at nowhere.py:3"),
    ],
)
def test_unknown_values(embedding, query, message):
    with pytest.raises(shardfold.ShardfoldError, match=re.escape(message)):
        shardfold.explain(embedding, query)


def test_an_unused_value():
    with pytest.raises(shardfold.ShardfoldError, match="nothing uses @main:%0"):
        shardfold.explain(module_of([ROWS], f"%u = stablehlo.abs %arg0 : {T}\n{NEGATE}"), "%0")


def test_the_module_is_unchanged_and_names_stay_text_in_notebooks():
    module = shardfold.load(module_of([f'{ROWS} loc("<b>")'], NEGATE))
    before = str(module)
    page = shardfold.explain(module, "%0")._repr_html_()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert str(module) == before


def test_names_stay_text():
    explanation = shardfold.explain(HOSTILE_MODULE, "%arg0")
    assert f"{MARKUP}\\x1b[2J" in str(explanation)
    assert "\x1b" not in str(explanation) + explanation._repr_html_()
    assert "<img" not in explanation._repr_html_()


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        ("/env/lib/python3.12/site-packages/my_model/layers.py", "layers.py:7"),
        ("/env/lib/python3.12/site-packages/optax/_src/update.py", "train.py:3"),
        ("/env/lib/python3.12/functools.py", "train.py:3"),
    ],
)
def test_an_installed_model_has_its_own_lines(frame, expected):
    body = f'%r = stablehlo.negate %arg0 : {T} loc(callsite("{frame}":7:1 at "/home/me/train.py":3:1))'
    assert f"negate at {expected}" in str(shardfold.explain(module_of([T], body), "%0"))
