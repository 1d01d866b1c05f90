"""Training steps in float32, written with logical axis names so that each standard plan is one table.

Under a plan, every parameter and every activation is constrained. Without one, nothing is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

_BOTH = ("data", "model")
_TENSOR_PARALLEL = dict.fromkeys(("heads", "hidden", "vocabulary"), "model")


class StandardPlan(NamedTuple):
    """Mesh axes by logical name, or by all of a tensor's names.

    Where two names of a tensor ask for one axis, the first has it.
    """

    activations: dict[str, Any]
    parameters: dict[str, Any]


STANDARD_PLANS = {
    "data parallel": StandardPlan({"batch": _BOTH}, {}),
    "FSDP": StandardPlan({"batch": _BOTH}, {"width": _BOTH}),
    "Megatron": StandardPlan({"batch": "data", **_TENSOR_PARALLEL}, _TENSOR_PARALLEL),
    "FSDP + Megatron": StandardPlan({"batch": "data", **_TENSOR_PARALLEL}, {"width": "data", **_TENSOR_PARALLEL}),
    "data parallel, split classifier": StandardPlan(
        {"batch": _BOTH, "batch vocabulary": (None, _BOTH)}, {"vocabulary": _BOTH}
    ),
    "expert parallel": StandardPlan({"experts": _BOTH, "batch": _BOTH}, {"experts": _BOTH}),
}


class Tensor:
    """A shape, with the logical name of each dimension."""

    def __init__(self, dtype: Any = jnp.float32, **sizes: int) -> None:
        self.dtype, self.shape, self.names = dtype, tuple(sizes.values()), " ".join(sizes)


Constrain = Callable[[Any, str], Any]


@dataclass(frozen=True)
class Model:
    parameters: Any  # a pytree of Tensor
    batch: Any
    loss: Callable[[Any, Any, Constrain], Any]

    def step(self, constrain: Constrain = lambda value, names: value) -> Callable[..., Any]:
        def train(parameters: Any, means: Any, squares: Any, batch: Any) -> Any:
            loss, gradients = jax.value_and_grad(self.loss)(parameters, batch, constrain)
            means = jax.tree.map(lambda mean, g: 0.9 * mean + 0.1 * g, means, gradients)
            squares = jax.tree.map(lambda square, g: 0.99 * square + 0.01 * g * g, squares, gradients)
            updated = jax.tree.map(lambda p, m, s: p - 1e-3 * m / (jnp.sqrt(s) + 1e-8), parameters, means, squares)
            return updated, means, squares, loss

        return train

    def lower(self, sizes: dict[str, int] | None = None, plan: StandardPlan | None = None) -> Any:
        """The step with Adam and donated state, under that plan on a mesh of those sizes, or unannotated."""
        mesh = sizes and AbstractMesh(tuple(sizes.values()), tuple(sizes), axis_types=(AxisType.Auto,) * len(sizes))

        def sharding(names: str, table: dict[str, Any]) -> NamedSharding:
            entries = table[names] if " " in names and names in table else list(map(table.get, names.split()))
            return NamedSharding(mesh, PartitionSpec(*(None if e in entries[:i] else e for i, e in enumerate(entries))))

        def abstract(tree: Any, side: int) -> Any:
            return jax.tree.map(
                lambda t: jax.ShapeDtypeStruct(t.shape, t.dtype, sharding=plan and sharding(t.names, plan[side])), tree
            )

        state, step, options = abstract(self.parameters, 1), self.step(), {}
        if plan:
            step = self.step(lambda value, names: jax.lax.with_sharding_constraint(value, sharding(names, plan[0])))
            options["out_shardings"] = (*[jax.tree.map(lambda leaf: leaf.sharding, state)] * 3, None)
        traced = jax.jit(step, donate_argnums=(0, 1, 2), **options).trace(state, state, state, abstract(self.batch, 0))
        return traced.lower(lowering_platforms=("cpu",))


_STREAM = "batch length width"


def _normed(x: Any, scale: Any, constrain: Constrain) -> Any:
    return constrain(x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * scale, _STREAM)


def _attention_weights(width: int, heads: int) -> dict[str, Tensor]:
    projections = {name: Tensor(width=width, heads=heads, depth=width // heads) for name in "qkv"}
    return {**projections, "out": Tensor(heads=heads, depth=width // heads, width=width), "scale": Tensor(n=width)}


def _attention(weights: Any, x: Any, memory: Any, constrain: Constrain) -> Any:
    h = _normed(x, weights["scale"], constrain)
    q, k, v = (
        constrain(jnp.einsum("blw,whd->blhd", source, weights[name]), "batch length heads depth")
        for name, source in (("q", h), *((name, h if memory is None else memory) for name in "kv"))
    )
    scores = constrain(jnp.einsum("blhd,bmhd->bhlm", q, k), "batch heads length keys")
    mixed = constrain(jnp.einsum("bhlm,bmhd->blhd", jax.nn.softmax(scores), v), "batch length heads depth")
    return constrain(x + jnp.einsum("blhd,hdw->blw", mixed, weights["out"]), _STREAM)


def _mlp_weights(width: int, **experts: int) -> dict[str, Tensor]:
    up, down = Tensor(**experts, width=width, hidden=4 * width), Tensor(**experts, hidden=4 * width, width=width)
    return {"up": up, "down": down, "scale": Tensor(n=width)}


def _mlp(weights: Any, x: Any, constrain: Constrain) -> Any:
    hidden = constrain(_normed(x, weights["scale"], constrain) @ weights["up"], "batch length hidden")
    return constrain(x + jax.nn.relu(hidden) @ weights["down"], _STREAM)


def _experts(weights: Any, x: Any, constrain: Constrain) -> Any:
    """GShard's layer with top-1 routing. Each sequence is a group."""
    h = _normed(x, weights["scale"], constrain)
    gates = jax.nn.softmax(constrain(h @ weights["gate"], "batch length choices"))
    count = gates.shape[-1]
    chosen = jax.nn.one_hot(gates.argmax(-1), count)
    slots = jax.nn.one_hot((chosen.cumsum(1) - 1).astype(jnp.int32), 2 * x.shape[1] // count)
    dispatch = constrain(chosen[..., None] * slots, "batch length choices slots")
    inputs = constrain(jnp.einsum("gsec,gsm->egcm", dispatch, h), "experts batch slots width")
    hidden = constrain(jnp.einsum("egcm,emh->egch", inputs, weights["up"]), "experts batch slots hidden")
    outputs = constrain(jnp.einsum("egch,ehm->egcm", jax.nn.relu(hidden), weights["down"]), "experts batch slots width")
    outputs = constrain(outputs, "choices batch slots width")
    return constrain(x + jnp.einsum("gsec,egcm->gsm", dispatch * gates[..., None], outputs), _STREAM)


def _cross_entropy(logits: Any, labels: Any) -> Any:
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, logits.shape[-1])).sum(-1).mean()


def transformer(
    *,
    layers: int = 2,
    width: int = 2048,
    batch: int = 32,
    length: int = 512,
    vocabulary: int = 32768,
    experts: int = 0,
    has_encoder: bool = False,
    remat: bool = False,
) -> Model:
    """A decoder; with `experts`, every other layer is a mixture of them; with an encoder, it is shaped like T5."""

    def layer(index: int, *attentions: str) -> dict[str, Any]:
        weights = {name: _attention_weights(width, 16) for name in attentions}
        if experts and index % 2:
            return weights | {"experts": _mlp_weights(width, experts=experts) | {"gate": Tensor(n=width, m=experts)}}
        return weights | {"mlp": _mlp_weights(width)}

    def loss(parameters: Any, tokens: Any, constrain: Constrain) -> Any:
        def block(weights: Any, x: Any, memory: Any) -> Any:
            x = _attention(weights["self"], x, None, constrain)
            x = _attention(weights["cross"], x, memory, constrain) if "cross" in weights else x
            return (
                _mlp(weights["mlp"], x, constrain) if "mlp" in weights else _experts(weights["experts"], x, constrain)
            )

        def stack(name: str, ids: Any, memory: Any) -> Any:
            x = constrain(parameters["embedding"][ids], _STREAM)
            for weights in parameters[name]:
                x = (jax.checkpoint(block) if remat else block)(weights, x, memory)
            return x

        x = stack("decoder", tokens["inputs"], stack("encoder", tokens["source"], None) if has_encoder else None)
        return _cross_entropy(constrain(x @ parameters["output"], "batch length vocabulary"), tokens["labels"])

    parameters = {
        "embedding": Tensor(vocabulary=vocabulary, width=width),
        "encoder": [layer(index, "self") for index in range(layers * has_encoder)],
        "decoder": [layer(index, "self", *["cross"] * has_encoder) for index in range(layers)],
        "output": Tensor(width=width, vocabulary=vocabulary),
    }
    ids = Tensor(jnp.int32, batch=batch, length=length)
    return Model(parameters, dict.fromkeys(("inputs", "labels", *["source"] * has_encoder), ids), loss)


def resnet(*, blocks: int = 2, batch: int = 256, classes: int = 262144, channels: int = 128, pixels: int = 64) -> Model:
    """A small trunk before a huge classifier."""
    image = "batch rows columns channels"

    def kernel(inputs: int, outputs: int) -> Tensor:
        return Tensor(rows=3, columns=3, inputs=inputs, width=outputs)

    def loss(parameters: Any, data: Any, constrain: Constrain) -> Any:
        def convolved(x: Any, weights: Any, stride: int = 1) -> Any:
            numbers = ("NHWC", "HWIO", "NHWC")
            y = constrain(
                jax.lax.conv_general_dilated(x, weights, (stride, stride), "SAME", None, None, numbers), image
            )
            return jax.nn.relu((y - y.mean((0, 1, 2))) * jax.lax.rsqrt(y.var((0, 1, 2)) + 1e-5))

        x = convolved(data["images"], parameters["stem"], 2)
        for first, second in parameters["blocks"]:
            x = constrain(x + convolved(convolved(x, first), second), image)
        features = constrain(convolved(x, parameters["neck"], 4).mean((1, 2)), "batch channels")
        return _cross_entropy(constrain(features @ parameters["classifier"], "batch vocabulary"), data["labels"])

    parameters = {
        "stem": kernel(3, channels),
        "blocks": [(kernel(channels, channels), kernel(channels, channels)) for _ in range(blocks)],
        "neck": kernel(channels, 8 * channels),
        "classifier": Tensor(width=8 * channels, vocabulary=classes),
    }
    images = Tensor(batch=batch, rows=pixels, columns=pixels, channels=3)
    return Model(parameters, {"images": images, "labels": Tensor(jnp.int32, batch=batch)}, loss)
