"""The passes that shardfold implements itself. Any other name is looked up in jaxlib."""

from shardfold.passes.pipeline.declaration import Pass
from shardfold.passes.pipeline.sdy_passes import SDY_PASSES
from shardfold.passes.pipeline.shardfold_passes import SHARDFOLD_PASSES

_DECLARED: tuple[type[Pass], ...] = (*SDY_PASSES, *SHARDFOLD_PASSES)

PASSES = {declared.name: declared for declared in _DECLARED}
