"""`shardfold.jax.plan_together`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.sharding import AbstractMesh, Mesh

from shardfold.api.planning import announced
from shardfold.api.together import JointPlan, together_with
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.jax.planning import Lowering, Plan, Venue
from shardfold.passes.planning.sharing.parameters import Interface, Parameter, Slot


class Program:
    """A function with its arguments, as for `plan`.

    Args:
        weight: How often it runs.
        returns: For a function that makes parameters, such as an `init`: its results, made of the objects that the
            other programs take.
    """

    def __init__(
        self,
        fun: Callable[..., Any],
        *args: Any,
        weight: float = 1,
        donate_argnums: int | Sequence[int] = (),
        returns: Any = None,
    ) -> None:
        self.fun, self.args, self.weight, self.donate_argnums, self.returns = fun, args, weight, donate_argnums, returns


def plan_together(
    programs: Mapping[str, Program],
    *,
    mesh: Mesh | AbstractMesh | Mapping[str, int] | None = None,
    devices: Sequence[Any] | int | None = None,
    **options: Any,
) -> JointPlan[Plan]:
    """Plans several functions, with one sharding for each array or `jax.ShapeDtypeStruct` that several are given.

    It goes by the objects' identity. The other arguments are as for `plan`.
    """
    venue = Venue(mesh, devices, options)
    lowerings = {name: venue.lower(each.fun, each.args, each.donate_argnums) for name, each in programs.items()}
    joint = together_with(
        {name: lowering.module for name, lowering in lowerings.items()},
        {name: each.weight for name, each in programs.items()},
        lambda interfaces: _same_objects(programs, lowerings, interfaces),
        venue.options,
    )
    plans = {name: venue.plan(lowerings[name], announced(result)) for name, result in joint.items()}
    return JointPlan(plans, joint.comparison, repr(joint))


def _same_objects(
    programs: Mapping[str, Program], lowerings: Mapping[str, Lowering], interfaces: Mapping[str, Interface]
) -> list[Parameter]:
    """One `ShapeDtypeStruct` often stands for a weight of every layer, so its occurrences are paired in order."""
    found: dict[tuple[int, int], Parameter] = defaultdict(dict)
    for name, program in programs.items():
        made, given = (jax.tree.leaves(tree) for tree in (lowerings[name].results, program.returns))
        if given and [each.shape for each in made] != list(map(jax.numpy.shape, given)):
            raise ShardfoldError(f"{name} does not return arrays of the shapes that its returns= has")
        seen = Counter[int]()
        for is_result, leaves in (False, jax.tree.leaves(program.args)), (True, given):
            # Tokens come before the arrays.
            for position, leaf in enumerate(leaves, lowerings[name].token_count):
                if (slot := Slot(is_result, position)) in interfaces[name].tensors:
                    found[id(leaf), seen[id(leaf)]][name] = slot
                    seen[id(leaf)] += 1
    if shared := [where for where in found.values() if len(where) > 1 and not all(s.is_result for s in where.values())]:
        return shared
    raise ShardfoldError("the programs share no argument; give them the very same arrays or ShapeDtypeStructs")
