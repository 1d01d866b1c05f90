"""Programs that are short to write and vast to expand are refused before they fill the memory."""

import subprocess

import pytest

T = "tensor<8xf32>"
PIPELINE = "--sdy-propagation-pipeline"


def function(title, *body):
    return "\n".join([f"func.func {title}(%a: {T}) -> {T} {{", *body, f"return %r : {T}", "}"])


def call(result, callee, operand):
    return f"{result} = call @{callee}({operand}) : ({T}) -> {T}"


def doubling(depth, *, constant=False, roots=1):
    source = f"%c = stablehlo.iota dim = 0 : {T}" if constant else f"%c = stablehlo.abs %a : {T}"
    levels = [
        function(f"private @f{level}", source, call("%h", f"f{level + 1}", "%c"), call("%r", f"f{level + 1}", "%h"))
        for level in range(depth)
    ]
    entries = [function(f"@entry{index}", call("%r", "f0", "%a")) for index in range(roots)]
    return "\n".join([*entries, *levels, function(f"private @f{depth}", f"%r = stablehlo.abs %a : {T}")])


def long_constant_with_many_users(length):
    chain = [f"%c{index + 1} = stablehlo.abs %c{index} : {T}" for index in range(length)]
    users = [f"%u{index} = stablehlo.add %a, %c{length} : {T}" for index in range(length)]
    return function("@main", f"%c0 = stablehlo.iota dim = 0 : {T}", *chain, *users, f"%r = stablehlo.abs %a : {T}")


def nested_regions(depth):
    opening, closing = 'sdy.named_computation<"n">() () {', "sdy.return } : () -> ()"
    return "\n".join(["func.func @main() {", *[opening] * depth, *[closing] * depth, "return }"])


INLINE_MESH = '{sdy.sharding = #sdy.sharding<mesh<["x"=1000000000]>, [{}]>}'
CASES = {
    "doubling calls": (doubling(40), PIPELINE, "expanding the calls in @f"),
    "doubling constant calls": (doubling(40, constant=True), PIPELINE, "expanding the calls in @f"),
    "shared constant calls": (
        doubling(40, constant=True),
        f"{PIPELINE}=dedup-functions-fully=true",
        "copying constants",
    ),
    "many roots": (doubling(14, roots=1000), PIPELINE, "expanding the module's calls"),
    "constant copies": (long_constant_with_many_users(5000), PIPELINE, "copying constants"),
    "mutual recursion": (
        "\n".join(function(f"@{one}", call("%r", other, "%a")) for one, other in ("fg", "gf")),
        PIPELINE,
        "recursion is not supported",
    ),
    "nested regions": (nested_regions(120), PIPELINE, "nested too deeply"),
    "large mesh": ('sdy.mesh @m = <["x"=65536, "y"=65536]>', PIPELINE, "4,294,967,296 devices"),
    "large inline mesh": (f"func.func private @f({T} {INLINE_MESH})", PIPELINE, "1,000,000,000 devices"),
}


@pytest.mark.parametrize("name", CASES)
def test_refusal(name):
    text, flag, message = CASES[name]
    run = subprocess.run(
        # `preexec_fn` could deadlock once jax has started its threads.
        ["sh", "-c", 'ulimit -v 4194304 && exec "$@"', "sh", "shardfold-opt", flag],
        input=text,
        text=True,
        capture_output=True,
        timeout=120,
    )
    assert (run.returncode, run.stdout) == (1, "")
    assert message in run.stderr
    assert "Traceback" not in run.stderr
