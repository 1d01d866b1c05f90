"""What `optimize` tells users to add to their model, and to take out of it."""

import re
import warnings

import jax
import jax.numpy as jnp
import pytest

import shardfold
from benchmarks.harness import CORPUS
from shardfold.passes.planning.predictions import Predictor
from support.jax_programs import array, constrain, lower

TIED_EMBEDDING = CORPUS / "cases" / "tied_embedding.mlir"
TOP_K = CORPUS / "reported" / "vocab_top_k.mlir"


def optimized(source, hardware="ring", **options):
    with warnings.catch_warnings(action="ignore", category=shardfold.ShardfoldWarning):
        return shardfold.optimize(shardfold.load(source), hardware, **options)


def lines_of(costly, function):
    return [place.line - function.__code__.co_firstlineno for place in costly.places]


def test_entries_come_dearest_first_with_shares_that_add_up():
    result = optimized(TIED_EMBEDDING)
    shares = [each.saving_share for each in result.advice.constraints]
    assert len(shares) > 1 and shares == sorted(shares, reverse=True) and shares[0] > shares[-1] > 0
    assert sum(shares) == pytest.approx(result.advice.saving_share)
    assert re.findall(r"^  +(\d+%) ", str(result), re.MULTILINE) == [f"{share:.0%}" for share in shares]


def test_of_many_separate_mistakes_the_ten_dearest_are_advised():
    def moved(*tensors):
        return [jnp.tanh(each) for each in tensors]

    sizes = [256 * (number + 1) for number in range(13)]
    lowered = lower(moved, *(array((size, 512), "xy,") for size in sizes), out="y,x")
    result = optimized(lowered)
    assert [int(re.search(r"\[(\d+)", each.type)[1]) for each in result.advice.constraints] == sizes[:2:-1]
    after = shardfold.report(optimized(lowered, only_advice=True).module, hardware="ring").step_seconds
    saving = result.before.step_seconds - result.after.step_seconds
    assert result.before.step_seconds - after == pytest.approx(result.advice.saving_share * saving, rel=0.02)


def test_a_gain_from_islands_is_said_to_be_one_and_gets_no_list():
    result = optimized(TOP_K)
    assert not result.advice.constraints and result.advice.island_share > 0.9
    assert re.search(r"as islands:\n  1 x \S*top_?k", str(result), re.IGNORECASE)
    assert "no constraint can give" in str(result) and "constraints bring" not in str(result)
    assert not optimized(TOP_K, only_advice=True).is_planned


def test_a_large_program_gets_few_predictions(monkeypatch):
    predictions, predict = [], Predictor.predict
    monkeypatch.setattr(Predictor, "predict", lambda self, chosen: predictions.append(chosen) or predict(self, chosen))
    monkeypatch.setattr("shardfold.passes.planning.advice._WORK", 1)
    quick = optimized(TIED_EMBEDDING)
    assert len(predictions) == 2 and "spent its budget" in str(quick)
    assert optimized(TIED_EMBEDDING, only_advice=True).advice.saving_share > quick.advice.saving_share > 0


def mlp(x, up, down, hidden="xy,"):
    x = constrain(x, "xy,")
    inner = constrain(x @ up, hidden)
    return constrain(jnp.tanh(inner) @ down, "xy,")


def lower_mlp(function):
    return lower(function, array((4096, 256), "xy"), array((256, 256)), array((256, 256)), out="xy")


def gathering_mlp(*arguments):
    return mlp(*arguments, hidden=",")


def test_a_costly_constraint_is_named_with_what_its_removal_gains():
    result = optimized(lower_mlp(gathering_mlp))
    (costly,) = result.costly_constraints
    without = optimized(lower_mlp(lambda x, up, down: jnp.tanh(x @ up) @ down))
    assert lines_of(costly, mlp) == [2]
    assert costly.speedup == pytest.approx(result.after.step_seconds / without.after.step_seconds, rel=0.02)
    assert f"test_advice.py:{costly.places[0].line}: {costly.speedup:.2f} times" in str(result)


def test_a_costly_constraint_is_named_when_there_is_no_other_gain():
    def gathered(x):
        return constrain(x, ",") + constrain(x, "xy,")

    result = optimized(lower(gathered, array((4096, 256), "xy"), out="xy"))
    assert not result.is_planned
    assert [lines_of(each, gathered) for each in result.costly_constraints] == [[1]]


def test_good_constraints_are_not_named():
    assert not optimized(lower_mlp(mlp)).costly_constraints


def test_the_constraints_of_one_line_count_as_one():
    def loss(x, up, down):
        return gathering_mlp(gathering_mlp(x, up, down), up, down).sum()

    assert [lines_of(each, mlp) for each in optimized(lower_mlp(jax.grad(loss))).costly_constraints] == [[2]]


def test_constraints_that_cost_time_only_together_are_named_together():
    def twice(x):
        x = constrain(x, ",")
        x = constrain(jnp.tanh(x), ",")
        return constrain(x * 2, "xy,")

    dearest = optimized(lower(twice, array((4096, 256), "xy"), out="xy")).costly_constraints[0]
    assert lines_of(dearest, twice) == [1, 2]


def test_without_locations_the_modules_line_is_named(tmp_path):
    (path := tmp_path / "model.mlir").write_text(text := lower_mlp(gathering_mlp).as_text())
    ((place,),) = [each.places for each in optimized(path).costly_constraints]
    assert place.file == str(path)
    assert re.search(r"sharding_constraint .*\[{}, {}\]", text.splitlines()[place.line - 1])
