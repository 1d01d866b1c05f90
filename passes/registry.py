"""The passes that shardfold implements itself. Any other name is looked up in jaxlib."""

from shardfold.passes.declaration import Pass
from shardfold.passes.sdy_passes import SDY_PASSES
from shardfold.passes.shardfold_passes import SHARDFOLD_PASSES

PASSES: dict[str, type[Pass]] = {declared.name: declared for declared in (*SDY_PASSES, *SHARDFOLD_PASSES)}
