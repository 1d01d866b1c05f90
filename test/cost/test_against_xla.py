"""Compiles small programs, and holds the cost model to the collectives that XLA's partitioner emits."""

from collections import Counter
from importlib.metadata import version

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import shardfold
from benchmarks.xla_judge import measure
from support.jax_programs import MESH, array, constrain, lower, spec

pytestmark = pytest.mark.skipif(version("jaxlib") != "0.12.2", reason="the model follows the XLA of jaxlib 0.12.2")

AG, AR, RS, A2A, CP = "all-gather", "all-reduce", "reduce-scatter", "all-to-all", "collective-permute"
CUBE = (32, 32, 32)


def check(lowered, kinds, *, tolerance=0.0):
    """`kinds` says what the case is about. With a tolerance, only the bytes and FLOPs have to agree with XLA's."""
    report, xla = shardfold.report(lowered, hardware="ring"), measure(shardfold.load(lowered))
    counts = Counter()
    for group in report.collectives:
        counts[group.kind] += group.times
    assert report.sent_bytes == pytest.approx(xla.sent_bytes, rel=tolerance), (counts, xla)
    assert report.flops == xla.flops
    assert counts == Counter(kinds)
    if not tolerance:
        assert counts == xla.collectives
        assert report.step_seconds == pytest.approx(xla.step_seconds)
    return report


@pytest.mark.parametrize(
    ("source", "target", "kinds"),
    [
        ("", "x,y", []),
        ("x", "xy", []),
        ("x", "", [AG]),
        ("xy", "x", [AG]),
        ("x,y", "", [AG, AG]),
        ("x", ",x", [A2A]),
        ("xy", ",xy", [A2A]),
        ("x,y", ",y,x", [A2A]),
        ("xy", "yx", [CP]),
        ("y", "xy", [CP]),
        ("xy", "y", [CP, AG]),
        ("x,y", "y,x", [A2A, CP]),
        ("x,y", ",,x", [AG, A2A]),
    ],
)
def test_reshard(source, target, kinds):
    check(lower(lambda a: constrain(a, target), array(CUBE, source), out=target), kinds)


def test_full_rematerialization():
    report = check(lower(lambda a: constrain(a, ",xy"), array(CUBE, "y,,x"), out=",xy"), [AG, AG])
    assert {group.cause for group in report.collectives} == {"full rematerialization"}


def test_users_share_one_reshard():
    rows = array((64, 64), "x")
    check(lower(lambda a, b, w: (a @ w, b @ w), rows, rows, rows, out="x"), [AG])


@pytest.mark.parametrize(
    ("lhs", "rhs", "out", "kinds"),
    [
        pytest.param("x", "", "x", [], id="data parallel"),
        pytest.param("x", ",y", "x,y", [], id="column parallel"),
        pytest.param("x,y", "y", "x", [AR], id="row parallel"),
        pytest.param(",x", "x", "x", [RS], id="reduce-scatter"),
        pytest.param(",xy", "xy", "", [AR], id="sum over two axes"),
        pytest.param("x", "x", "x", [AG], id="gathered weights"),
        pytest.param("x", "x,y", "x,y", [AG], id="gathered, column parallel"),
        pytest.param("x", ",x", ",x", [AG], id="rivals for one axis"),
        pytest.param("x,y", "x,y", "x,y", [AG, AG], id="both in blocks"),
        pytest.param("", "", "", [], id="repeated on every device"),
    ],
)
def test_dot(lhs, rhs, out, kinds):
    check(lower(jnp.matmul, array((64, 128), lhs), array((128, 32), rhs), out=out), kinds)


def test_batched_dot():
    check(lower(jnp.matmul, array(CUBE, "x,,y"), array(CUBE, "x,y"), out="x"), [AR])


@pytest.mark.parametrize(("layout", "out", "kinds"), [("x,y", "x", [AR]), (",x", "x", [RS]), ("x", "x", [])])
def test_reduction(layout, out, kinds):
    check(lower(lambda a: a.sum(1), array(CUBE, layout), out=out), kinds)


@pytest.mark.parametrize("layout", [",x", ",xy"])
def test_argmax_gathers_its_partial_results(layout):
    check(lower(lambda a: a.argmax(1), array((64, 1024), layout), out=""), [AG, AG])


@pytest.mark.parametrize("layout", ["x", ",x"])
def test_top_k_is_never_split(layout):
    check(lower(lambda a: lax.top_k(a, 4), array((64, 1024), layout), out=layout.split(",")[0]), [AG])


def convolve(image, kernel):
    return lax.conv_general_dilated(image, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda a: convolve(a, jnp.ones((3, 3, 8, 8))), id="convolution"),
        pytest.param(lambda a: lax.reduce_window(a, 0.0, lax.add, (1, 5, 1, 1), (1,) * 4, "SAME"), id="window"),
        pytest.param(lambda a: a[:, 4:], id="slice"),
        pytest.param(lambda a: jnp.pad(a, ((0, 0), (4, 0), (0, 0), (0, 0))), id="pad"),
        pytest.param(lambda a: a[:, ::-1], id="reverse"),
        pytest.param(lambda a: a[:, 32:], id="far slice"),
        pytest.param(lambda a: a[:, :20], id="a third"),
        pytest.param(lambda a: jnp.roll(a, -2, 1), id="roll"),
        pytest.param(lambda a: jnp.pad(a, ((0, 0), (1, 1), (0, 0), (0, 0)))[:, 2:], id="pad and slice"),
        pytest.param(
            lambda a: lax.conv_general_dilated(
                a, jnp.ones((3, 3, 8, 8)), (1, 1), "SAME", None, (4, 4), ("NHWC", "HWIO", "NHWC")
            ),
            id="dilated convolution",
        ),
    ],
)
def test_halo(function):
    # The model has one permute where XLA has one for each direction.
    report = check(lower(function, array((2, 64, 16, 8), ",x"), out=",x"), [CP], tolerance=1e-9)
    assert report.collectives[0].cause == "halo"


def test_one_row_of_a_split_dimension():
    check(lower(lambda a: a[3], array(CUBE, "x"), out=""), [AR])


@pytest.mark.parametrize(
    ("function", "dtype", "layout", "kinds"),
    [
        pytest.param(jnp.sort, jnp.float32, "x", [], id="sort, across"),
        pytest.param(jnp.sort, jnp.float32, ",,x", [A2A, A2A], id="sort, along"),
        pytest.param(jnp.fft.fft, jnp.complex64, "x", [], id="fft, across"),
        pytest.param(lambda a: jnp.fft.fft(a[0])[None], jnp.complex64, ",,x", [AG], id="fft, along"),
        pytest.param(
            lambda a: lax.linalg.cholesky(a, symmetrize_input=False), jnp.float32, "x", [], id="cholesky, across"
        ),
        pytest.param(
            lambda a: lax.linalg.cholesky(a, symmetrize_input=False), jnp.float32, ",x", [AG], id="cholesky, along"
        ),
        pytest.param(lambda a: lax.linalg.qr(a)[0], jnp.float32, ",x", [AG], id="qr, along"),
    ],
)
def test_op_that_needs_a_whole_dimension(function, dtype, layout, kinds):
    check(lower(function, array(CUBE, layout, dtype), out=layout), kinds)


@pytest.mark.parametrize(("rows", "layout", "kinds"), [(8, ",x", []), (1, "x", []), (8, "x", [AG, AG])])
def test_slice_update(rows, layout, kinds):
    arguments = array((64, 32), layout), array((rows, 32), layout if rows > 1 else ""), array((), dtype=jnp.int32)
    check(lower(lambda a, b, at: lax.dynamic_update_slice(a, b, (at, 0)), *arguments, out=layout), kinds)


def test_dynamic_slice_of_a_split_dimension():
    arguments = array((64, 32), "x"), array((), dtype=jnp.int32)
    check(lower(lambda a, at: lax.dynamic_slice(a, (at, 0), (8, 32)), *arguments, out=""), [AG])


LOOKUPS = ("table", "ids", "rows", "kinds")


@pytest.mark.parametrize(LOOKUPS, [("", "x", "x", []), (",y", "x", "x,y", []), ("y", "x", "x", [AR])])
def test_gather(table, ids, rows, kinds):
    check(lower(lambda t, i: t[i], array((256, 32), table), array((64,), ids, jnp.int32), out=rows), kinds)


def test_gather_whose_table_takes_the_axis_of_its_indices():
    arguments = array((256, 32), ",xy"), array((64,), "xy", jnp.int32)
    check(lower(lambda t, i: t[i], *arguments, out=",xy"), [AG])


@pytest.mark.parametrize(LOOKUPS, [("", "x", "x", [AR]), (",y", "", ",y", []), ("y", "x", "x", [AR])])
def test_scatter(table, ids, rows, kinds):
    arguments = array((256, 32), table), array((64,), ids, jnp.int32), array((64, 32), rows)
    check(lower(lambda t, i, u: t.at[i].add(u), *arguments, out=table), kinds)


def test_uneven_size_is_padded():
    report = check(lower(lambda a, w: constrain(a @ w, "x"), array((30, 16)), array((16, 8)), out=""), [AG])
    assert report.sent_bytes == 3 * 8 * 8 * 4  # three shards of eight rows


@pytest.mark.parametrize(("outer", "inner"), [(1, 7), (3, 5)])
def test_loops_count_by_trips(outer, inner):
    def program(a, w):
        def repeat(step, length):
            return lambda start: lax.scan(lambda carry, _: (step(carry), None), start, length=length)[0]

        return repeat(repeat(lambda carry: carry @ w, inner), outer)(a)

    check(lower(program, array((16, 64), ",x"), array((64, 64), "x"), out=",x"), [RS] * outer * inner)


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        (lambda a: lax.psum(a, "x"), [AR]),
        (lambda a: lax.psum(a, ("x", "y")), [AR]),
        (lambda a: lax.all_gather(a, "y", tiled=True), [AG]),
        (lambda a: lax.psum_scatter(a, "x", tiled=True), [RS]),
        (lambda a: lax.all_to_all(a, "x", 0, 1, tiled=True), [A2A]),
        (lambda a: lax.ppermute(a, "x", [(i, (i + 1) % 4) for i in range(4)]), [CP]),
        (lambda a: a @ a.T, []),
    ],
)
def test_manual_computation(body, kinds):
    function = jax.shard_map(body, mesh=MESH, in_specs=spec("x,y"), out_specs=spec("x,y"), check_vma=False)
    check(lower(function, array((64, 64), "x,y"), out="x,y"), kinds)


def test_manual_computation_reshards_its_operand():
    function = jax.shard_map(jnp.sin, mesh=MESH, in_specs=spec(",x"), out_specs=spec(",x"))
    check(lower(function, array((64, 64), "x"), out=",x"), [A2A])


def test_a_reshape_keeps_the_axes_that_both_sides_have():
    check(lower(lambda a: constrain(a.reshape(8, 3, 16, 4), "x,,y"), array((8, 192), "x,y"), out="x,,y"), [AG])


@pytest.mark.parametrize(("groups", "kinds"), [(2, [AG]), (16, [])])
def test_a_grouped_convolution_is_gathered_unless_it_is_depthwise(groups, kinds):
    def convolve(images, kernel):
        return lax.conv_general_dilated(images, kernel, (1, 1), "VALID", feature_group_count=groups)

    check(lower(convolve, array((8, 16, 6, 6), "xy"), array((16, 16 // groups, 3, 3)), out="xy"), kinds)


def test_an_operand_that_cannot_make_room_for_the_batch_is_gathered():
    operands = array((8, 16, 32), "y,x"), array((8, 16, 8), ",xy")
    check(lower(lambda a, b: jnp.einsum("ebf,ebd->efd", a, b), *operands, out="y"), [AG, AG])


def test_setting_one_row_sends_nothing():
    check(lower(lambda a: a.at[:1].set(2.0), array((64, 64), "x"), out="x"), [])
