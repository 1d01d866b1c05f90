"""The fixed parts of the generated code, for `str.format`."""

_JAX = r'''"""A mesh, and the shardings of a function's arguments and results, from a plan by shardfold."""

{notes}
import re

import jax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

MESH = {mesh}

# A leaf takes the first rule that matches the end of its path, such as params/layers/0/kernel.
ARGUMENT_RULES = [
{rules}]
RESULT_RULES = [
{results}]


def make_mesh(devices=None):
    return jax.make_mesh(tuple(MESH.values()), tuple(MESH), (AxisType.Auto,) * len(MESH), devices=devices)


def in_shardings(mesh, /, **arguments):
    """Give the arguments in order, under the names of the function's parameters."""
    return tuple(_shardings(mesh, name, tree, ARGUMENT_RULES) for name, tree in arguments.items())


def out_shardings(mesh, results):
    """`results` may come from `jax.eval_shape`."""
    return _shardings(mesh, "result", results, RESULT_RULES)


def _shardings(mesh, name, tree, rules):
    def sharding(keys, leaf):
        path = "/".join(re.findall(r"""{name_part}""", name + jax.tree_util.keystr(keys)))
        for pattern, spec, *memory_kind in rules:
            if re.search(rf"(^|/){{pattern}}\Z", path):
                return NamedSharding(mesh, spec, memory_kind=next(iter(memory_kind), None))
        raise KeyError(f"no rule matches {{path}}")

    return jax.tree.map_with_path(sharding, tree)
'''

_TORCH_RULES = r'''MESH = {mesh}

# A tensor takes the first rule that matches the end of its name, such as layers.0.weight.
RULES = [
{rules}]


def rule_of(name):
    path = ".".join(re.findall(r"""{name_part}""", name))
    for pattern, rule in RULES:
        if re.search(rf"(^|\.){{pattern}}\Z", path):
            return rule
    raise KeyError(f"no rule matches {{name}}")
'''

_TORCH_XLA = f'''"""A mesh, and specs for PyTorch/XLA's mark_sharding, from a plan by shardfold."""

{{notes}}
import math
import re

import torch_xla.distributed.spmd as xs

{_TORCH_RULES}

def make_mesh():
    return xs.Mesh(list(range(math.prod(MESH.values()))), tuple(MESH.values()), tuple(MESH))


def shard(name, tensor, mesh):
    spec = rule_of(name)
    return xs.mark_sharding(tensor, mesh, spec + (None,) * (tensor.ndim - len(spec)))


def shard_model(model, mesh):
    for name, parameter in model.named_parameters():
        shard(name, parameter, mesh)
'''

_DTENSOR = f'''"""A mesh, and DTensor placements, from a plan by shardfold."""

{{notes}}
import re

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

{_TORCH_RULES}

def make_mesh(device_type="cuda"):
    return init_device_mesh(device_type, tuple(MESH.values()), mesh_dim_names=tuple(MESH))


def shard(name, tensor, mesh):
    return distribute_tensor(tensor, mesh, rule_of(name))


def shard_model(model, mesh):
    sharded = {{{{}}}}  # tied parameters stay tied
    for name, parameter in list(model.named_parameters(remove_duplicate=False)):
        if parameter not in sharded:
            sharded[parameter] = torch.nn.Parameter(shard(name, parameter.detach(), mesh), parameter.requires_grad)
        owner, _, attribute = name.rpartition(".")
        model.get_submodule(owner).register_parameter(attribute, sharded[parameter])
'''

BY_FRAMEWORK = {"jax": _JAX, "torch-xla": _TORCH_XLA, "dtensor": _DTENSOR}
