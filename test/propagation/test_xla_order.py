"""`propagate` settles conflicts as XLA does, and so as `report` expects."""

import re
from pathlib import Path

import pytest

import shardfold

T = "tensor<8x8xf32>"
# Both products want `%c`, and the second in the text comes first in HLO.
CONTEST = f"""
sdy.mesh @mesh = <["x"=8]>
func.func @main(%a: {T} {{sdy.sharding = #sdy.sharding<@mesh, [{{"x"}}, {{}}]>}},
                %b: {T} {{sdy.sharding = #sdy.sharding<@mesh, [{{}}, {{"x"}}]>}}, %c: {T}) -> ({T}, {T}) {{
  %0 = PRODUCT(%a, %c) : ({T}, {T}) -> {T}
  %1 = PRODUCT(%b, %c) : ({T}, {T}) -> {T}
  return %1, %0 : {T}, {T}
}}
func.func private @product(%a: {T}, %b: {T}) -> {T} {{
  %0 = stablehlo.multiply %a, %b : {T}
  return %0 : {T}
}}"""


@pytest.mark.parametrize("product", ['"stablehlo.multiply"', "call @product"])
def test_ops_are_taken_depth_first_from_the_results(product):
    text = CONTEST.replace("PRODUCT", product)
    shardfold.propagate(module := shardfold.load(text))
    assert re.search(r'%arg2: \S+ {sdy.sharding = #sdy.sharding<@mesh, \[{}, {"x"}\]>', str(module))
    assert shardfold.report(module).sent_bytes == shardfold.report(text).sent_bytes


def test_shardings_cross_a_move_to_the_host():
    module = shardfold.load(Path(__file__).parents[1] / "Inputs" / "offloaded_activations.mlir")
    shardfold.propagate(module)
    assert shardfold.report(module).sent_bytes == 58_720_256  # as XLA sends for the original
