import warnings
from dataclasses import dataclass
from pathlib import Path

import pytest

import shardfold
from shardfold import Pass, option
from shardfold.dialect.bindings import ir, passmanager

EXAMPLE = Path(__file__).parents[1] / "Inputs" / "mlp.mlir"


@dataclass(frozen=True)
class Complain(Pass):
    name = "complain"
    how: str = option("error", "")

    def run(self, module, warn):
        location = module.regions[0].blocks[0].operations[0].location
        if self.how != "warning":
            raise KeyboardInterrupt if self.how == "interrupt" else shardfold.ShardfoldError("no good", location)
        warn("not so good", location)


@pytest.fixture
def module():
    return shardfold.load(EXAMPLE)


def run(module, pipeline, anchor="builtin.module"):
    manager = passmanager.PassManager(anchor, module.context)
    shardfold.add_passes(manager, pipeline, passes=[Complain])
    manager.run(module.operation)


@pytest.mark.parametrize("anchor", ["builtin.module", "any"])
def test_our_pass_runs_between_native_ones(module, anchor):
    run(module, "builtin.module(sdy-add-data-flow-edges,func.func(sdy-basic-propagate),sdy-close-shardings)", anchor)
    assert 'tanh %0 {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"data"}, {"model"}]>]>}' in str(module)


@pytest.mark.parametrize(("how", "message"), [("error", 'mlp.mlir":3:1: no good'), ("interrupt", "KeyboardInterrupt")])
def test_a_failure_stops_the_pipeline_as_a_native_one_does(module, how, message):
    before = str(module)
    with pytest.raises(ir.MLIRError, match=message):
        run(module, f"complain{{how={how}}},sdy-basic-propagate")
    assert str(module) == before


def test_a_warning_reaches_mlir_or_else_python(module):
    heard = []
    module.context.attach_diagnostic_handler(lambda diagnostic: heard.append(diagnostic.message) or True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", shardfold.ShardfoldWarning)
        run(module, "complain{how=warning}")
    (message,) = heard + [str(warning.message) for warning in caught]
    assert message.endswith("not so good")


@dataclass(frozen=True)
class Stamp(Pass):
    name = "stamp"
    weight: "float" = option(1.0, "")  # noqa: RUF009

    def run(self, module, warn):
        module.attributes["my.weight"] = ir.StringAttr.get(str(self.weight))


@pytest.mark.parametrize(
    ("parts", "weight"), [([Stamp], 1.0), (["cse", Stamp(2.0)], 2.0), ([[Stamp, "cse,stamp{weight=.5}"]], 0.5)]
)
def test_a_users_pass_is_a_class_an_instance_or_a_name(module, parts, weight):
    manager = passmanager.PassManager("builtin.module", module.context)
    shardfold.add_passes(manager, *parts, passes=[Stamp])
    manager.run(module.operation)
    assert module.operation.attributes["my.weight"].value == str(weight)


@pytest.mark.parametrize(("part", "message"), [(print, "a subclass of shardfold.Pass"), (Pass, "needs a name")])
def test_what_is_no_pass_is_refused(module, part, message):
    with pytest.raises(shardfold.ShardfoldError, match=message):
        run(module, part)


def test_a_bad_pipeline_adds_nothing(module):
    manager = passmanager.PassManager("builtin.module", module.context)
    with pytest.raises(shardfold.ShardfoldError, match="'no-such-pass'"):
        shardfold.add_passes(manager, "cse,no-such-pass")
    assert str(manager) == "builtin.module()"


def test_a_pass_manager_on_functions_is_refused(module):
    with pytest.raises(shardfold.ShardfoldError, match=r"not on 'func\.func'"):
        run(module, "sdy-basic-propagate", "func.func")
