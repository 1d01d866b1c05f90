import math
import re

import jax
import numpy as np
import pytest

import shardfold
from benchmarks.xla_judge import measure
from examples import mixture_of_experts, pass_manager


def test_our_passes_between_native_ones(capsys):
    pass_manager.main()
    printed = capsys.readouterr().out
    assert re.search(r'sdy.sharding_constraint %\d+ <@mesh, \[{"data"}, {"model"}\]>', printed)
    assert measure(printed).collectives == {"all-reduce": 1}


@pytest.mark.parametrize(
    ("function", "all_to_alls"),
    [(mixture_of_experts.layer, 2), (jax.value_and_grad(mixture_of_experts.loss, argnums=(0, 1)), 4)],
    ids=["forward", "with the backward pass"],
)
def test_gshard_layer_moves_tokens_and_not_experts(function, all_to_alls):
    collectives = measure(
        shardfold.load(shardfold.jax.jit(function, rewrite="propagate").lower(*mixture_of_experts.arguments()))
    ).collectives
    assert collectives["all-to-all"] == all_to_alls
    assert set(collectives) <= {"all-to-all", "all-reduce"}  # the latter for the loss and the gate's gradient


def test_gshard_layer_computes_what_it_does_unsharded(monkeypatch):
    weights, tokens = mixture_of_experts.arguments()
    sharded = shardfold.jax.jit(mixture_of_experts.layer, rewrite="propagate")(weights, tokens)
    assert math.prod(sharded.sharding.shard_shape(sharded.shape)) == sharded.size // 8
    for annotation in ("split", "replicate"):
        monkeypatch.setattr(mixture_of_experts, annotation, lambda tensor, *_: tensor)
    np.testing.assert_allclose(sharded, mixture_of_experts.layer(weights, tokens), atol=1e-5)
