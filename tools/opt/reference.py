"""Prints docs/passes.md, from the declarations of the passes."""

from collections.abc import Iterator, Sequence

from shardfold.passes.pipeline.declaration import Pass
from shardfold.passes.pipeline.options import Option, options_of
from shardfold.passes.pipeline.sdy_passes import SDY_PASSES
from shardfold.passes.pipeline.shardfold_passes import SHARDFOLD_PASSES

_INTRODUCTION = """\
<!-- Written by `python -m shardfold.tools.opt.reference > docs/passes.md`. Edit the declarations, not this page. -->
# Passes

These run in [`shardfold-opt`](shardfold-opt.md), and in your own pass manager through `shardfold.add_passes`. All are
ours, in Python. They write the `sdy` [form](forms.md), unless they say otherwise.

```sh
shardfold-opt examples/mlp.mlir --shardfold-optimize='hardware=h100 memory=80GB' --shardfold-export-xla
```"""

_FAMILIES: Sequence[tuple[str, str, Sequence[type[Pass]]]] = (
    ("Shardy's", "They give the shardings that Shardy gives, but for [these differences](differences.md).", SDY_PASSES),
    (
        "shardfold's",
        "One named after a [command](commands.md) does the same, with its notes as warnings.",
        SHARDFOLD_PASSES,
    ),
)


def reference_text() -> str:
    paragraphs = [_INTRODUCTION]
    for title, remark, passes in _FAMILIES:
        paragraphs += [f"## {title}", remark, *_family(passes)]
    return "\n\n".join(paragraphs) + "\n"


def _family(passes: Sequence[type[Pass]]) -> Iterator[str]:
    """An option that several passes share is described under the first."""
    described: set[Option] = set()
    for declared in passes:
        yield f"### `--{declared.name}`"
        yield declared.summary()
        options = options_of(declared).values()
        if shared := [f"`{option.name}`" for option in options if option in described]:
            yield f"As above, it takes {', '.join(shared)}."
        if rows := [_row(option) for option in options if option not in described]:
            yield "\n".join(["| Option | Does |", "|---|---|", *rows])
        described.update(options)


def _row(option: Option) -> str:
    cells = (f"`{option.usage}`", option.description)
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    print(reference_text(), end="")
