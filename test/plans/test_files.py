"""A plan file gives the program that was planned, or is refused with the cause."""

import functools
import json
import subprocess
from pathlib import Path

import jax.numpy as jnp
import pytest

import shardfold
from benchmarks.xla_judge import measure
from shardfold.passes.planning.saved import json_form
from support.jax_programs import array, constrain, lower

ROOT = Path(__file__).parents[2]
PROGRAM, STORED = (Path(__file__).parent / "Inputs" / f"version_1.{suffix}" for suffix in ("mlir", "json"))
CASES = ROOT / "benchmarks" / "corpus" / "cases"

pytestmark = pytest.mark.filterwarnings("ignore:the result is what `propagate` gives")


def followed(source, path):
    shardfold.follow(module := shardfold.load(source), shardfold.load_plan(path))
    return shardfold.export(module)


def run(*arguments):
    return subprocess.run(["shardfold", *map(str, arguments)], capture_output=True, text=True)


def test_a_stored_file_of_version_1_still_gives_its_program():
    module, promised = followed(PROGRAM, STORED), shardfold.load_plan(STORED).record
    assert measure(module).sent_bytes == pytest.approx(promised.promise.sent_bytes, rel=0.01)
    assert promised.promise.sent_bytes < 0.5 * promised.original.sent_bytes
    assert shardfold.check(module, PROGRAM)


def test_reading_and_writing_change_no_byte(tmp_path):
    shardfold.load_plan(STORED).save(tmp_path / "plan.json")
    assert (tmp_path / "plan.json").read_text() == STORED.read_text()


@pytest.mark.parametrize("name", ["fused_qkv", "microbatch_scan", "top_p", "two_axis_move"])
@pytest.mark.parametrize("options", [None, {"ignore_annotations": True, "devices": 4}], ids=["optimize", "plan"])
def test_following_gives_the_module_that_the_search_gave(name, options, tmp_path):
    module = shardfold.load(CASES / f"{name}.mlir")
    result = shardfold.plan(module, "ring", **options) if options else shardfold.optimize(module, "ring", advice=False)
    result.save(tmp_path / "plan.json")
    assert str(followed(CASES / f"{name}.mlir", tmp_path / "plan.json")) == str(shardfold.export(module))


def test_a_detour_by_the_users_constraint_is_kept(tmp_path):
    def detour(x):
        return constrain(constrain(constrain(constrain(x, "x,y"), "y,x"), "x,y"), "xy,") * 2

    source = lower(detour, array((64, 64), "xy,"))
    shardfold.plan(module := shardfold.load(source), "ring").save(tmp_path / "plan.json")
    assert measure(followed(source, tmp_path / "plan.json")) == measure(shardfold.export(module))


def test_a_program_that_is_one_island_stays_one_though_it_returns_a_scalar(tmp_path):
    def loss(weights, x):
        return functools.reduce(lambda x, weight: jnp.tanh(x @ weight), weights, x).sum()

    source = lower(loss, [array((16384, 16384), ",xy", jnp.bfloat16)] * 4, array((8192, 16384), "xy", jnp.bfloat16))
    result = shardfold.optimize(module := shardfold.load(source), "h100", advice=False)
    assert result.record.is_one_island
    result.save(tmp_path / "plan.json")
    assert str(followed(source, tmp_path / "plan.json")) == str(shardfold.export(module))


def test_where_nothing_gains_the_plan_is_to_propagate(tmp_path):
    source = CASES / "elementwise_chain.better.mlir"
    result = shardfold.optimize(module := shardfold.load(source), "ring")
    assert not result.is_planned
    result.save(tmp_path / "plan.json")
    assert str(followed(source, tmp_path / "plan.json")) == str(shardfold.export(module))


def test_users_rules_and_hardware_travel_with_the_plan(tmp_path):
    source = """
    sdy.mesh @mesh = <["x"=4]>
    func.func @main(%a: tensor<64x64xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> tensor<64x64xf32> {
      %0 = stablehlo.custom_call @kernel(%a) : (tensor<64x64xf32>) -> tensor<64x64xf32>
      return %0 : tensor<64x64xf32>
    }"""
    (hardware := tmp_path / "mine.toml").write_text(
        'base = "tpu-v5p"\naxis_bandwidth = { x = 1e9 }\ntopology = "2x2x1"'
    )
    shardfold.optimize(shardfold.load(source), hardware, rules={"kernel": "ij -> ij"}).save(tmp_path / "plan.json")
    hardware.unlink()
    assert "(tensor<16x64xf32>) -> tensor<16x64xf32>" in str(followed(source, tmp_path / "plan.json"))


def test_locations_constants_annotations_and_function_names_do_not_count():
    text = "\n\n" + PROGRAM.read_text().replace("dense<0.5>", "dense<0.25>").replace("@layer", "@block")
    text = text.replace('%product <@mesh, [{"x", "y"}, {}]>', "%product <@mesh, [{}, {}]>")
    assert measure(followed(text, STORED)) == measure(followed(PROGRAM, STORED))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("8x65536", "8x32768", r"its argument scores is f32\[8,65536\], and here it is f32\[8,32768\]"),
        ("stablehlo.tanh", "stablehlo.sine", r"has `%2 = stablehlo.tanh\(%1\).*this one has `%2 = stablehlo.sine"),
        ("[1] x [0]", "[1] x [1]", r"\[1,0\].*\[1,1\]"),
        ("@layer(%h, %w)", "@layer(%batch, %w)", r"this one has `%\d+ = stablehlo.dot_general\(%arg1"),
        ('out_shardings=[<@mesh, [{"x", "y"}, {}]>] manual_axes={"x"}', None, "sdy.manual_computation"),
    ],
)
def test_another_program_is_refused_and_left_as_it_was(old, new, cause):
    text = PROGRAM.read_text()
    if new is None:  # the same local shapes, but other elements on each device
        text = text.replace('["x"=4, "y"=2]', '["x"=4, "y"=2, "z"=4]').replace('manual_axes={"x"}', 'manual_axes={"z"}')
        text = text.replace('shardings=[<@mesh, [{"x", "y"}', 'shardings=[<@mesh, [{"z", "y"}')
    module = shardfold.load(text.replace(old, new or old))
    before = str(module)
    with pytest.raises(shardfold.ShardfoldError, match=f"the plan is for another program: .*{cause}"):
        shardfold.follow(module, shardfold.load_plan(STORED))
    assert str(module) == before


def with_checksum(text):
    document = json.loads(text)
    del document["checksum"]
    return json.dumps({**document, "checksum": json_form._checksum(document)})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:700], "is damaged, or is no JSON: .*line"),
        (lambda text: "[" * 100_000, "is damaged, or is no JSON"),
        (lambda text: "[1]", "is no plan"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "has version 2.*upgrade"),
        (lambda text: text.replace('["x", null]', '["y", null]', 1), "does not match its checksum"),
        (lambda text: with_checksum(text.replace('["x", null]', '["z", null]', 1)), 'has no axis "z"'),
        (lambda text: with_checksum(text.replace('["x", null]', '["x", "x"]', 1)), "uses an axis twice"),
        (lambda text: with_checksum(text.replace('"ops"', '"other"')), "lacks ops"),
        (lambda text: with_checksum(text.replace('"hoisted": 1', '"hoisted": 7')), "lacks an operand or a loop"),
    ],
)
def test_a_bad_file_is_refused(change, cause, tmp_path):
    (tmp_path / "plan.json").write_text(change(STORED.read_text()))
    with pytest.raises(shardfold.ShardfoldError, match=cause):
        followed(PROGRAM, tmp_path / "plan.json")


def test_other_line_ends_and_indentation_do_no_harm(tmp_path):
    text = json.dumps(json.loads(STORED.read_text()), indent=1, sort_keys=True)
    (tmp_path / "plan.json").write_bytes(text.replace("\n", "\r\n").encode())
    assert shardfold.load_plan(tmp_path / "plan.json").record.ops == shardfold.load_plan(STORED).record.ops


def test_the_commands_save_follow_and_keep_an_old_file_on_failure(tmp_path):
    path, source = tmp_path / "plan.json", ROOT / "examples" / "mlp.mlir"
    planned = run("plan", source, "--ignore-annotations", "--save-plan", path)
    saved = path.read_text()
    assert run("follow", source, "--plan", path).stdout == planned.stdout != ""
    failed = run("plan", source, "--memory", "1kB", "--save-plan", path)
    assert "no plan fits" in failed.stderr
    assert path.read_text() == saved and list(tmp_path.iterdir()) == [path]
    refused = run("follow", PROGRAM, "--plan", path)
    assert refused.returncode == 1 and "the plan is for another program" in refused.stderr
