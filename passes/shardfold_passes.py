"""The `shardfold-` passes: the three rewrites, and the last step before XLA."""

from shardfold.passes.declaration import Pass

SHARDFOLD_PASSES: tuple[type[Pass], ...] = ()
