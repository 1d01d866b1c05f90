"""`shardfold.report` and `shardfold report`."""

import json
import os
import pickle
import re
import subprocess
from pathlib import Path

import jax.numpy as jnp
import pytest
from jax import lax

import shardfold
from benchmarks.harness import CORPUS
from shardfold.dialect.bindings import passmanager
from support.hostile_names import HOSTILE_MODULE
from support.jax_programs import array, lower
from support.random_programs import random_program

CASES = CORPUS / "cases"
STOCK, BETTER = "tied_embedding.mlir", "tied_embedding.better.mlir"


def run(*arguments, **options):
    return subprocess.run(["shardfold", "report", *arguments], cwd=CASES, capture_output=True, text=True, **options)


def test_totals_of_a_row_parallel_product():
    report = shardfold.report(lower(jnp.matmul, array((64, 128), "x,y"), array((128, 32), "y")), hardware="ring")
    lhs, rhs, result = 16 * 64 * 4, 64 * 32 * 4, 16 * 32 * 4
    assert (report.sent_bytes, report.flops) == (result, 2 * 16 * 64 * 32)
    # Before and after the sum, and a tenth of the temporary as slack.
    assert report.peak_memory_bytes == lhs + rhs + 2 * result + result // 10
    assert (
        report.peak.held_bytes == sum(group.held_bytes for group in report.tensors_at_peak) == report.peak_memory_bytes
    )


def test_every_form_names_the_hardware():
    report = shardfold.report(CASES / STOCK, hardware="h100")
    assert all("h100" in form for form in (str(report), report._repr_html_(), report.to_json()))


def test_module_is_unchanged_and_the_report_is_plain_data():
    module = shardfold.load(CASES / STOCK)
    before = module.operation.get_asm(enable_debug_info=True)
    report = shardfold.report(module)
    assert module.operation.get_asm(enable_debug_info=True) == before
    assert pickle.loads(pickle.dumps(report)) == report


@pytest.mark.parametrize("form", ["sdy", "xla", "gspmd"])
def test_propagated_module_costs_the_same(form):
    module = shardfold.load(CASES / STOCK)
    stock = shardfold.report(module)
    shardfold.propagate(module)
    assert shardfold.report(shardfold.export(module, form=form)).sent_bytes == stock.sent_bytes


def test_trips_are_assumed_only_where_unknown():
    def looping(a, count):
        return lax.fori_loop(0, count, lambda _, c: c @ c, lax.fori_loop(2, 9, lambda _, c: c @ c, a))

    lowered = lower(looping, array((64, 64), "x"), array((), dtype=jnp.int32))
    once, often = shardfold.report(lowered), shardfold.report(lowered, trips=10)
    assert (once.flops, often.flops) == ((7 + 1) * 2 * 16 * 64 * 64, (7 + 10) * 2 * 16 * 64 * 64)
    assert re.search(r"Assumed 1 trip for 1 loop .*test_report\.py:\d+", str(once))


@pytest.mark.parametrize("text", ["module {}", "func.func @main() { return }", "func.func private @f(tensor<2xf32>)\n"])
def test_empty_program(text):
    report = shardfold.report(text)
    assert (report.step_seconds, report.peak_memory_bytes) == (0, 0)
    assert "on one device" in str(report)
    assert json.loads(report.to_json())["collectives"] == []


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("module {}", {"trips": 0}, "trips is 0"),
        ("module {}", {"hardware": "abacus"}, "unknown hardware"),
        ("module { module { func.func @main() { return } } }", {}, "nested module"),
        (
            "func.func @a() { return } func.func @b() { return }",
            {},
            "which of @a, @b is the program",
        ),
    ],
)
def test_refusals(text, options, message):
    with pytest.raises(shardfold.ShardfoldError, match=message):
        shardfold.report(text, **options)


@pytest.mark.parametrize("seed", range(60))
def test_parts_add_up_in_random_programs(seed):
    module = shardfold.load(random_program(seed, exotic=seed % 2))
    if seed % 3 == 0:
        passmanager.PassManager.parse("builtin.module(strip-debuginfo)", module.context).run(module.operation)
    report = shardfold.report(module)
    slack = len(report.collectives) + 1
    assert sum(group.sent_bytes for group in report.collectives) == pytest.approx(report.sent_bytes, abs=slack)
    assert sum(group.held_bytes for group in report.tensors_at_peak) == report.peak_memory_bytes
    assert sum(each.sent_bytes for each in report.findings if each.kind == "lost-axis") <= report.sent_bytes + slack
    assert "UNKNOWN" not in report.to_json() + str(report)  # MLIR's name for a value of another function


def test_names_stay_text():
    report = shardfold.report(HOSTILE_MODULE)
    assert "\\x1b[2J" in str(report)
    assert str(report).replace("\n", "").isprintable()
    assert "&lt;img" in report._repr_html_()
    assert "<img" not in report._repr_html_()


def test_printed_command_explains_the_conflict():
    command = re.search(r"shardfold explain .*", run(STOCK, check=True).stdout)[0]
    explained = subprocess.run(command, shell=True, cwd=CASES, capture_output=True, text=True, check=True)
    assert re.search(r"conflict .* stablehlo\.gather", explained.stdout)


def keys_of(form):
    if isinstance(form, dict):
        return {*form, *keys_of([value for key, value in form.items() if key != "mesh"])}
    return {key for each in form for key in keys_of(each)} if isinstance(form, list) else set()


def test_json_is_stable_and_documented():
    first, second = (
        run(STOCK, "--json", "--against", BETTER, env={**os.environ, "PYTHONHASHSEED": seed}).stdout for seed in "12"
    )
    assert first == second
    assert str(CASES) not in first
    form = json.loads(first)
    assert all(type(form[key]) is int for key in ("sent_bytes", "flops", "peak_memory_bytes"))
    against = form["against"]
    assert sum(change["sent_bytes"] for change in against["changes"]) == form["sent_bytes"] - against["sent_bytes"]
    manual = (Path(__file__).parents[2] / "docs" / "report.md").read_text()
    assert {key for key in keys_of(form) if f"`{key}`" not in manual} == set()


def test_against():
    text = run("-", "--against", BETTER, input=(CASES / STOCK).read_text(), check=True).stdout
    assert re.search(rf"Sent +10\.5 MB +6\.\d+ times the 1\.\d+ MB of {BETTER}", text)
    assert f"Collectives that differ from {BETTER}" in text
    reverse = run(BETTER, "--against", STOCK, check=True).stdout
    assert re.search(rf"Sent +[\d.]+ MB +[78]\d(\.\d)?% less than the 10\.5 MB of {STOCK}", reverse)
    assert re.search(rf"Sent .* the same as the 10\.5 MB of {STOCK}", run(STOCK, "--against", STOCK).stdout)


def test_a_row_names_every_line_that_it_merges():
    moves = [f'%{i} = sdy.reshard %a{i} <@mesh, [{{}}]> : !t loc("m.mlir":{10 + i}:1)' for i in range(6)]
    arguments = [f'%a{i}: !t {{sdy.sharding = #sdy.sharding<@mesh, [{{"x"}}]>}}' for i in range(6)]
    report = shardfold.report(f"""
        !t = tensor<64xf32>
        sdy.mesh @mesh = <["x"=4, "idle"=1]>
        func.func @main({", ".join(arguments)}) -> ({", ".join(["!t"] * 6)}) {{
          {" ".join(moves)}
          return %0, %1, %2, %3, %4, %5 : !t, !t, !t, !t, !t, !t
        }}""")
    (row,) = json.loads(report.to_json())["collectives"]
    assert [row["source"], *row["other_sources"]] == [f"m.mlir:{line}:1" for line in range(10, 16)]
    assert "m.mlir:10, 11, 12, 13 and 2 more lines" in str(report)
    assert "on 4 devices (x=4)" in str(report)


@pytest.mark.parametrize(
    ("option", "key"),
    [("--max-step-time", "step_seconds"), ("--max-sent", "sent_bytes"), ("--memory", "peak_memory_bytes")],
)
def test_budget(option, key):
    amount = getattr(shardfold.report(CASES / STOCK), key)
    assert run(STOCK, option, str(amount)).returncode == 0
    over = run(STOCK, "--json", option, str(amount * 0.999))
    assert over.returncode == 3
    assert f"over {option}" in over.stderr
    assert json.loads(over.stdout)[key] == pytest.approx(amount, rel=1e-5)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["absent.mlir"], 1, "cannot read 'absent.mlir'"),
        ([STOCK, "--html", "absent/page.html"], 1, "cannot write"),
        ([STOCK, "--memory", "lots"], 2, "'--memory': cannot read 'lots'"),
        ([STOCK, "--hardware", "abacus"], 2, "unknown hardware 'abacus'"),
        (["-", "--against", "-"], 2, "both be standard input"),
    ],
)
def test_bad_command_line(arguments, status, message):
    result = run(*arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr


def test_page_does_not_replace_the_input(tmp_path):
    path = tmp_path / "model.mlir"
    path.write_text("module {}")
    assert "would overwrite the input" in run(path, "--html", path).stderr
    assert path.read_text() == "module {}"
