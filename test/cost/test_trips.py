"""Loops count as often as they run."""

import jax.numpy as jnp
import pytest
from jax import lax

import shardfold
from support.jax_programs import array, lower


def counted(goes_on, start, advance):
    """The trips that the model counts, and its report. Each trip has one product of 2 * 4**3 FLOPs."""

    def loop(a, unknown):
        def body(carry):
            return advance(carry[0]), carry[1] @ carry[1]

        return lax.while_loop(lambda carry: goes_on(carry[0], unknown), body, (start, a))

    report = shardfold.report(lower(loop, array((4, 4)), array((), dtype=jnp.int32)), trips=77)
    return report.flops / 128, report


@pytest.mark.parametrize(
    ("goes_on", "start", "advance"),
    [
        (lambda i, _: i < 10, 0, lambda i: i + 1),
        (lambda i, _: i < 10, 2, lambda i: 3 + i),
        (lambda i, _: i <= 10, 0, lambda i: i + 2),
        (lambda i, _: i > 0, 9, lambda i: i - 2),
        (lambda i, _: i >= 0, 8, lambda i: i - 2),
        (lambda i, _: i != 6, 0, lambda i: i + 1),
        (lambda i, _: i < 0, 5, lambda i: i + 1),
        (lambda i, _: jnp.greater(10, i), 0, lambda i: i + 1),
        (lambda i, _: (i < 10) & (i < 4), 0, lambda i: i + 1),
    ],
)
def test_counter_with_a_constant_bound(goes_on, start, advance):
    expected, counter = 0, start
    while goes_on(counter, None):
        expected, counter = expected + 1, advance(counter)
    trips, report = counted(goes_on, start, advance)
    assert (trips, report.unbounded_loops, report.capped_loops) == (expected, (), ())


def test_loop_that_may_stop_early_counts_at_its_cap():
    trips, report = counted(lambda i, n: (i < n) & (i < 10), 0, lambda i: i + 1)
    assert trips == 10
    assert "1 loop that may stop early" in str(report)


@pytest.mark.parametrize(
    ("goes_on", "advance"),
    [
        (lambda i, n: i < n, lambda i: i + 1),
        (lambda i, n: (i < n) | (i < 10), lambda i: i + 1),
        (lambda i, n: (i < n) & (i < 2**31 - 1), lambda i: i + 1),
        (lambda i, _: i < 100, lambda i: 2 * i + 1),
        (lambda i, _: i < 100, lambda i: 200 - i),
    ],
)
def test_any_other_loop_takes_the_assumed_trips(goes_on, advance):
    trips, report = counted(goes_on, 0, advance)
    assert (trips, len(report.unbounded_loops)) == (77, 1)
