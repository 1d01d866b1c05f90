"""The work of hand-written kernels, as far as their custom calls reveal it."""

import functools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from shardfold.dialect.bindings import ir
from shardfold.dialect.factors import Shape
from shardfold.dialect.sharding import Layout
from shardfold.dialect.signature import Signature
from shardfold.passes.partitioning.collectives import local_shape
from shardfold.passes.partitioning.sites import Site

# For each score, how many products run over the width of the keys, and how many over that of the values.
_FORWARD, _BACKWARD = (1, 1), (3, 2)
_SPLASH_PRODUCTS = {"fwd": _FORWARD, "dq": (2, 1), "dkv": (2, 2)}
_CUDNN_OPERANDS = {10: _FORWARD, 13: _BACKWARD}  # of the calls that JAX wraps in a custom partitioner


class KernelWork(NamedTuple):
    flops: float
    touched_bytes: float | None = None  # None for those of its operands and results
    element: str = "bf16"  # of its products' operands
    head_width: int = 0  # if it is attention


def kernel_work(site: Site, layouts: Sequence[Layout]) -> KernelWork | None:
    """On one device. None for a custom call that we know nothing of."""
    label, shapes = site.signature.label, [local_shape(t.shape, layout) for t, layout in zip(site.tensors, layouts)]
    if label == "@tpu_custom_call":
        return _splash(site, shapes) or _stated(site, shapes)
    if label.startswith("@__cudnn$fmha") and site.rule.operand_count >= 3:
        return _cudnn(site, shapes, _BACKWARD if "Backward" in label else _FORWARD)
    if label == "@CustomSPMDPartitioning" and (products := _CUDNN_OPERANDS.get(site.rule.operand_count)):
        has_placeholders = any(shape == (0,) for shape in shapes[3:10])  # for the options that it does not use
        return _cudnn(site, shapes, products) if has_placeholders else None
    return None


def _attention(scores: float, products: tuple[int, int], keys: Shape, values: Shape, element: str) -> KernelWork:
    return KernelWork(2 * scores * (products[0] * keys[-1] + products[1] * values[-1]), None, element, keys[-1])


def _splash(site: Site, shapes: list[Shape]) -> KernelWork | None:
    """It takes tables of its blocks, then queries, keys and values, then segments and the mask."""
    kind = re.match(r"splash_m[hq]a_(fwd|dq|dkv)", _text(site.signature, "kernel_name"))
    elements = [tensor.element for tensor in site.tensors[: site.rule.operand_count]]
    first = next((slot for slot, element in enumerate(elements) if "f" in element), len(elements))
    if not kind or first + 3 > len(elements) or min(map(len, shapes[first : first + 3])) < 2:
        return None
    queries, keys, values = shapes[first : first + 3]
    pairs, share = queries[-2] * keys[-2], 1.0
    metadata, suffix = _text(site.signature, "mhlo.frontend_attributes"), "" if kind[1] == "fwd" else f"_{kind[1]}"
    rows, columns = (_number(metadata, f"block_{side}{suffix}") or 1 for side in ("q", "kv"))
    # A mask comes as a third table, or as the queries' positions after any pair of segment ids.
    if pairs and first and (first > 2 or elements[first:].count("i32") % 2):
        grid = math.prod(shapes[0][-2:]) * rows * columns / pairs if rows > 1 else 1
        # A window shrinks the grid. A full one is taken to be causal, and skips the blocks above the diagonal.
        share = grid if grid < 1 else min(1, 0.5 + max(rows, columns) / (2 * keys[-2]))
    is_fused = kind[1] == "dkv" and len(shapes) - len(elements) > 2
    scores = math.prod(queries[:-1]) * keys[-2] * share
    return _attention(scores, _BACKWARD if is_fused else _SPLASH_PRODUCTS[kind[1]], keys, values, elements[first])


def _stated(site: Site, shapes: list[Shape]) -> KernelWork | None:
    """The `cost_estimate` of a Pallas kernel, which is for the shapes that it was traced with."""
    estimate = _text(site.signature, "backend_config").partition('"cost_estimate"')[2]
    if not estimate or not shapes:
        return None
    share = math.prod(shapes[-1]) / (math.prod(site.tensors[-1].shape) or 1)
    largest = max(site.tensors[: site.rule.operand_count or None], key=lambda tensor: math.prod(tensor.shape))
    touched = _number(estimate, "bytes_accessed") * share
    return KernelWork(_number(estimate, "flops") * share, touched or None, largest.element)


def _cudnn(site: Site, shapes: list[Shape], products: tuple[int, int]) -> KernelWork | None:
    """Its tensors are [batch, sequence, heads, width], or have the heads first, as the softmax statistics always do."""
    queries, keys, values = (tensor.shape for tensor in site.tensors[:3])
    if not len(queries) == len(keys) == len(values) == 4:
        return None
    has_heads_first = any(tensor.shape == queries[:3] and tensor.element == "f32" for tensor in site.tensors)
    length, config = keys[2 if has_heads_first else 1], _text(site.signature, "backend_config")
    # A custom partitioner hides the mask. Most attention of a sequence to itself is causal.
    is_causal = "CAUSAL" in config if "mask_type" in config else length == queries[2 if has_heads_first else 1]
    seen = min(length / 2 if is_causal else length, _number(config, "sliding_window_length") or length)
    return _attention(math.prod(shapes[0][:-1]) * seen, products, keys, values, site.tensors[0].element)


@functools.lru_cache(maxsize=256)
def _text(signature: Signature, key: str) -> str:
    """A string attribute, or the kernel's metadata among a dictionary's."""
    attribute = signature.attributes.get(key)
    if isinstance(attribute, ir.DictAttr) and "kernel_metadata" in attribute:
        attribute = attribute["kernel_metadata"]
    return attribute.value_bytes.decode(errors="replace") if isinstance(attribute, ir.StringAttr) else ""


def _number(json: str, key: str) -> int:
    """0 if it is absent. The JSON may be escaped within another."""
    match = re.search(rf'"{key}\\*":\s*"?(\d{{1,30}})', json)
    return int(match[1]) if match else 0
