"""The memory estimate: each mechanism on a program small enough to count by hand, and XLA's own figure beside it."""

import csv
import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import shardfold
from benchmarks.harness import CORPUS
from shardfold.api.xla import compile_module
from shardfold.passes.cost.hardware import find_hardware
from support.jax_programs import MESH, array, constrain, lower

MIB = 1 << 20
BLOCK = array((4096, 256), "x")  # 1 MiB on each device
WORKSPACE = 4 * MIB
TO_HOST, TO_DEVICE = jax.memory.Space.Host, jax.memory.Space.Device


def without_slack(report):
    return sum(group.held_bytes for group in report.tensors_at_peak if group.origin.op != "slack")


def peak(function, *arguments, hardware="tpu-v5p", **options):
    """In MiB. Scalars and indices are rounded away."""
    return round(without_slack(shardfold.report(lower(function, *arguments, **options), hardware=hardware)) / MIB, 2)


def for_tpu(function, *arguments, **options):
    return jax.jit(function, **options).trace(*arguments).lower(lowering_platforms=("tpu",))


def on_host(shape):
    return jax.ShapeDtypeStruct(shape.shape, shape.dtype, sharding=shape.sharding.with_memory_kind("pinned_host"))


def tpu_with(mebibytes):
    return replace(find_hardware("tpu-v5p"), memory=mebibytes * MIB)


@pytest.mark.parametrize("hardware", ["ring", "h100", "tpu-v5p"])
class TestOnEveryBackEnd:
    def test_fused_results_take_no_room(self, hardware):
        assert peak(lambda x: jnp.tanh(x * 2 + jnp.ones_like(x)) - x, BLOCK, hardware=hardware) == 2

    def test_result_reuses_a_donated_argument(self, hardware):
        assert peak(jnp.tanh, BLOCK, hardware=hardware, donate_argnums=0) == 1

    def test_update_is_in_place_only_in_a_donated_argument(self, hardware):
        def write(cache, at):
            return lax.dynamic_update_slice(cache, jnp.ones((4096, 1)), (0, at))

        at = array((), dtype=jnp.int32)
        assert peak(write, BLOCK, at, hardware=hardware, donate_argnums=0) == 1
        assert peak(write, BLOCK, at, hardware=hardware) == 2

    def test_loop_copies_what_it_changes_and_nothing_else(self, hardware):
        def repeat(x, fixed):
            return lax.fori_loop(0, 5, lambda _, carried: jnp.tanh(carried) + fixed, x)

        assert peak(repeat, BLOCK, BLOCK, hardware=hardware) == 3
        assert peak(repeat, BLOCK, BLOCK, hardware=hardware, donate_argnums=0) == 2

    def test_results_have_their_room_from_the_start(self, hardware):
        def gather_early(x):
            return x * lax.optimization_barrier(constrain(x, "")).sum()

        assert peak(gather_early, BLOCK, hardware=hardware, out="x") == 1 + 4 + 1


def test_tpu_fuses_into_a_product_where_gpu_calls_a_library():
    def layer(x, w):
        return jnp.tanh(x @ w)

    weights = array((256, 256))
    assert peak(layer, BLOCK, weights) == 1 + 0.25 + 1
    assert peak(layer, BLOCK, weights, hardware="h100") == 1 + 0.25 + 1 + 1 + WORKSPACE / MIB


ON_CPU = {
    "bf16 travels as f32": (lambda x: constrain(x * 2, ""), [array((4096, 512), "x", jnp.bfloat16)], ""),
    "a gather of columns is laid out again": (lambda x: x, [array((1024, 1024), ",x")], ""),
    "a reduce-scatter is an all-reduce": (jnp.matmul, [array((1024, 512), ",x"), array((512, 1024), "x")], "x"),
    "a result lends its room": (lambda x, w: ((x @ w) @ w) @ w, [BLOCK, array((256, 256))], "x"),
}


@pytest.mark.parametrize("name", ON_CPU)
def test_agrees_with_the_cpu_compiler(name):
    function, arguments, out = ON_CPU[name]
    module = shardfold.load(lower(function, *arguments, out=out))
    compiled = compile_module(module, MESH.size, {"xla_backend_optimization_level": 0}).memory_bytes
    assert without_slack(shardfold.report(module, hardware="ring")) == pytest.approx(compiled, rel=0.01)


class TestTheHost:
    def test_holds_its_arguments_which_a_tpu_streams(self):
        def visit(total, states):
            return sum((jax.device_put(state, TO_DEVICE) for state in states), total)

        report = shardfold.report(for_tpu(visit, BLOCK, [on_host(BLOCK)] * 32), hardware="tpu-v5p")
        assert report.host_memory_bytes == 32 * MIB
        assert report.peak_memory_bytes <= 4 * MIB
        assert "Host memory" in str(report)
        assert '"host_memory_bytes": 33554432' in report.to_json()

    def test_holds_its_results(self):
        lowered = for_tpu(lambda x: [x * n for n in (2, 3)], BLOCK, out_shardings=on_host(BLOCK).sharding)
        assert shardfold.report(lowered, hardware="tpu-v5p").host_memory_bytes == 2 * MIB

    def test_holds_the_stack_that_a_scan_offloads(self):
        def there_and_back(x, space):
            x, stack = lax.scan(lambda x, _: (jnp.tanh(x), jax.device_put(x, space)), x, length=64)
            return lax.scan(lambda x, saved: (x * jax.device_put(saved, TO_DEVICE), None), x, stack)[0]

        kept, offloaded = (
            shardfold.report(for_tpu(lambda x: there_and_back(x, space), BLOCK), hardware="tpu-v5p")  # noqa: B023
            for space in (TO_DEVICE, TO_HOST)
        )
        assert kept.host_memory_bytes == 0
        assert kept.peak_memory_bytes > 64 * MIB
        assert offloaded.host_memory_bytes >= 64 * MIB
        assert offloaded.peak_memory_bytes < 4 * MIB

    def test_is_not_mentioned_when_unused(self):
        assert "Host memory" not in str(shardfold.report(lower(jnp.tanh, BLOCK)))


class TestATpuThatIsTooFull:
    @staticmethod
    def gathers_twice_used(x, weights):
        """Each gathered weight waits, from its first use until its second."""
        whole = [constrain(each, "") for each in weights]
        for each in (*whole, *reversed(whole)):
            x = x @ each
        return x

    arguments = (array((32, 1024), "x"), [array((1024, 1024), "x")] * 8)  # 8 MiB, and 32 once gathered

    def test_gathers_again_to_fit(self):
        assert peak(self.gathers_twice_used, *self.arguments) >= 8 + 32
        assert 8 + 4 < peak(self.gathers_twice_used, *self.arguments, hardware=tpu_with(24)) <= 24

    def test_still_refuses_what_cannot(self):
        assert peak(self.gathers_twice_used, *self.arguments, hardware=tpu_with(11)) >= 8 + 4


def test_deep_model_does_not_put_off_every_gradient():
    """With remat, a layer more keeps its input, and about one of its three wide activations."""

    @jax.checkpoint
    def layer(x, w):
        return constrain(x + (jax.nn.silu(x @ w[0]) * (x @ w[1])) @ w[2].T, "x")

    def gradients(layers, x):
        return jax.grad(lambda layers: functools.reduce(layer, layers, x).sum())(layers)

    def report(depth):
        layers, x = [[array((256, 4096))] * 3] * depth, array((4 * 16384, 256), "x")
        return shardfold.report(lower(gradients, layers, x), hardware="h100")

    wide = 16384 * 4096 * 4
    assert (report(24).peak_memory_bytes - report(12).peak_memory_bytes) / 12 < 1.2 * wide


with (CORPUS / "published" / "runs.csv").open(encoding="utf-8") as runs:
    PUBLISHED = {run["name"]: run["hardware"] for run in csv.DictReader(runs)}


def fits(run, hardware):
    report = shardfold.report(CORPUS / "published" / f"{run}.mlir.xz", hardware=hardware)
    return report.peak_memory_bytes <= find_hardware(hardware).memory


@pytest.mark.parametrize("run", PUBLISHED)
def test_published_run_fits_the_chip_that_it_ran_on(run):
    assert fits(run, PUBLISHED[run])


@pytest.mark.parametrize("run", ["v6e_gemma3_12b_256", "v6e_mixtral_8x7b_256"])
def test_published_run_does_not_fit_a_chip_of_half_the_size(run):
    assert not fits(run, "tpu-v5e")


def test_scratch_and_slack_are_named_in_the_report():
    product = shardfold.report(lower(jnp.matmul, BLOCK, array((256, 256))), hardware="h100")
    scratch = [group for group in product.tensors_at_peak if group.origin.op.startswith("scratch for")]
    assert [group.held_bytes for group in scratch] == [WORKSPACE]
    model = shardfold.report(CORPUS / "small" / "scan_remat_fsdp_tp_train.mlir.xz", hardware="h100")
    assert sum(group.held_bytes for group in model.tensors_at_peak) == model.peak_memory_bytes
    assert "slack" in {group.origin.op for group in model.tensors_at_peak}


def uneven_result(x):
    return constrain(jnp.pad(constrain(x, ""), ((0, 1), (0, 0))) * 2, "x")


PROGRAMS = {
    "mlp": lambda: CORPUS.parents[1] / "examples" / "mlp.mlir",
    "halo_update": lambda: CORPUS / "cases" / "halo_update.mlir",
    "microbatch_scan": lambda: CORPUS / "cases" / "microbatch_scan.mlir",
    "prefix_sum": lambda: lower(lambda x: jnp.cumsum(jnp.tanh(x), axis=0), BLOCK),
    "uneven_result": lambda: lower(uneven_result, array((4096, 4096), "x")),
}


@pytest.mark.filterwarnings("ignore::shardfold.ShardfoldWarning")
@pytest.mark.parametrize("hardware", ["ring", "h100", "tpu-v5p"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_optimize_and_report_give_one_peak_in_every_form(name, hardware):
    module = shardfold.load(PROGRAMS[name]())
    before = shardfold.report(module, hardware=hardware).peak_memory_bytes
    outcome = shardfold.optimize(module, hardware, advice=False)
    forms = [str(module), *(str(shardfold.export(module, form)) for form in ("xla", "gspmd"))]
    assert outcome.before.peak_memory_bytes == before
    assert [shardfold.report(each, hardware=hardware).peak_memory_bytes for each in forms] == 3 * [
        outcome.after.peak_memory_bytes
    ]
