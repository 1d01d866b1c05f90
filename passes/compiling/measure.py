"""From a module to the compiler's figures for it."""

from typing import NamedTuple

from shardfold.dialect.bindings import ir, make_context
from shardfold.dialect.io.reading import parse_module
from shardfold.dialect.io.sources import Source
from shardfold.dialect.io.writing import to_bytecode
from shardfold.dialect.mesh import Mesh
from shardfold.passes.compiling.hlo_text import parse_hlo
from shardfold.passes.compiling.isolation import call_isolated
from shardfold.passes.compiling.records import Compiled
from shardfold.passes.compiling.replay import Replay
from shardfold.passes.compiling.targets import compiler_name, require_compiler
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.forms.conversion import rewriting_to
from shardfold.passes.forms.reading.vendors import drop_vendor_attributes
from shardfold.passes.graph.ir_editing import cloned
from shardfold.passes.graph.program import main_mesh


class Snapshot(NamedTuple):
    """A module in the `xla` form, which later edits of the module leave alone."""

    bytecode: bytes
    mesh: Mesh

    @classmethod
    def of(cls, module: ir.Operation) -> "Snapshot":
        copy = cloned(module)
        with rewriting_to(copy.operation, "xla") as graph:
            mesh = main_mesh(graph)
        return cls(to_bytecode(copy), mesh)


def measure(snapshot: Snapshot, hardware: Hardware, memory: float | None = None, assumed_trips: int = 1) -> Compiled:
    """Compiles in another process. `memory` is the user's limit, which the compiler is told.

    Raises:
        ShardfoldError: The compiler is not installed, refuses the module, or crashes on it.
    """
    require_compiler(hardware)
    return call_isolated(_measure_here, snapshot, hardware, memory, assumed_trips)


def _measure_here(snapshot: Snapshot, hardware: Hardware, memory: float | None, assumed_trips: int) -> Compiled:
    from shardfold.passes.compiling.xla import compile_without_devices, held_bytes  # only the child imports jax

    module = parse_module(Source(snapshot.bytecode, is_trusted=True), make_context())
    drop_vendor_attributes(module.operation)
    executable = compile_without_devices(module, hardware, snapshot.mesh, memory)
    program = parse_hlo(executable.hlo_modules()[0].to_string())
    line = Replay(program, hardware, snapshot.mesh, assumed_trips).timeline(program.entry)
    collectives = line.collectives()
    return Compiled(
        compiler=compiler_name(hardware),
        peak_memory_bytes=held_bytes(executable),
        step_seconds=line.seconds,
        compute_seconds=line.compute_seconds,
        communication_seconds=sum(each.seconds for each in collectives),
        flops=line.flops,
        collectives=collectives,
    )
