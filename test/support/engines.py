"""Runs our passes and Shardy's on text."""

import re
from importlib.metadata import version

import pytest

from shardfold.dialect.bindings import ir, make_context, passmanager
from shardfold.dialect.diagnostics import ignore_warning

needs_reference = pytest.mark.skipif(version("jaxlib") != "0.12.2", reason="we follow the Shardy of jaxlib 0.12.2")


def run_ours(text, *passes):
    """A pass of ours is an object; a string names one of jaxlib's."""
    with make_context():
        module = ir.Module.parse(text)
        for step in passes:
            if isinstance(step, str):
                passmanager.PassManager.parse(f"builtin.module({step})").run(module.operation)
            else:
                step.run(module.operation, ignore_warning)
        module.operation.verify()
        return str(module)


def run_native(text, *passes):
    """None where Shardy refuses the program, or leaves it invalid."""
    with make_context() as context:
        context.attach_diagnostic_handler(lambda _: True)
        module = ir.Module.parse(text)
        try:
            passmanager.PassManager.parse(f"builtin.module({','.join(passes)})").run(module.operation)
        except ir.MLIRError:
            return None
        return str(module)


def shardings_in(text):
    """What stays the same when jaxlibs print ops differently."""
    return re.findall(r"<@\w+, \[.*?\][^>]*>", text)
