"""`shardfold.add_passes`."""

from collections.abc import Iterable, Sequence

from shardfold.dialect.bindings import make_context, passmanager
from shardfold.dialect.diagnostics import ShardfoldError
from shardfold.passes.pipeline.declaration import Pass
from shardfold.passes.pipeline.manager import add_steps
from shardfold.passes.pipeline.registry import PASSES
from shardfold.passes.pipeline.steps import Stage, resolve_pipeline

_Part = str | Pass | type[Pass]


def add_passes(
    pass_manager: passmanager.PassManager,
    pipeline: _Part | Sequence[_Part],
    *more: _Part,
    passes: Iterable[type[Pass]] = (),
) -> None:
    """Appends passes, ours, jaxlib's and your own alike, to a pass manager that runs on `builtin.module`.

    A `Pass` that fails does so as a native one does: `pass_manager.run` raises `ir.MLIRError`.

    Args:
        pass_manager: Any jaxlib `PassManager`.
        pipeline: Text in MLIR's syntax, such as `"cse,sdy-basic-propagate{conservative-propagation=true}"`; a `Pass`
            of your own, as an instance or as a class that runs with its defaults; or a list of these.
        more: Further parts of the pipeline.
        passes: Your own `Pass` classes, for the text to name and give options to.

    Raises:
        ShardfoldError: The pipeline is malformed, or names an unknown pass or option. Nothing is added then.
    """
    context = make_context()
    known = PASSES | {_checked(declared).name: declared for declared in passes}
    steps: list[Stage] = []
    for part in (*(pipeline if isinstance(pipeline, list | tuple) else [pipeline]), *more):
        if isinstance(part, str):
            steps += resolve_pipeline(part, context, known)
        elif isinstance(part, Pass):
            _checked(type(part))
            steps.append(part)
        else:
            steps.append(_checked(part)())
    add_steps(pass_manager, steps)


def _checked(declared: object) -> type[Pass]:
    if not (isinstance(declared, type) and issubclass(declared, Pass)):
        raise ShardfoldError(f"expected a pipeline's text or a subclass of shardfold.Pass, not {declared!r}")
    if not isinstance(getattr(declared, "name", None), str):
        raise ShardfoldError(f"{declared.__name__} needs a name, as in: name = 'my-pass'")
    return declared
