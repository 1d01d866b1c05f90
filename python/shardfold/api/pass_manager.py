"""`shardfold.add_passes`."""

from shardfold.dialect.bindings import make_context, passmanager
from shardfold.passes.pipeline.manager import add_steps
from shardfold.passes.pipeline.steps import resolve_pipeline


def add_passes(pass_manager: passmanager.PassManager, pipeline: str) -> None:
    """Appends passes, ours and jaxlib's alike, to a pass manager that runs on `builtin.module`.

    A pass of ours that fails does so as a native one does: `pass_manager.run` raises `ir.MLIRError`.

    Args:
        pass_manager: Any jaxlib `PassManager`.
        pipeline: In MLIR's syntax, such as `"cse,sdy-basic-propagate{conservative-propagation=true}"`.

    Raises:
        ShardfoldError: The pipeline is malformed, or names an unknown pass or option. Nothing is added then.
    """
    add_steps(pass_manager, resolve_pipeline(pipeline, make_context()))
