"""Parses, runs the passes and prints, for one input or for each of its parts."""

import sys
from typing import IO, Any

from shardfold.dialect.bindings import ir, make_context, passmanager
from shardfold.dialect.diagnostics import Diagnostic, ShardfoldError, place_of
from shardfold.dialect.io.reading import parse_module
from shardfold.dialect.io.sources import Source
from shardfold.dialect.io.writing import write_module
from shardfold.dialect.ops import MODULE
from shardfold.passes.pipeline.declaration import Pass
from shardfold.passes.pipeline.steps import Stage, resolve, resolve_pipeline
from shardfold.tools.opt.chunks import MARKER, Chunk, split
from shardfold.tools.opt.command_line import OPTIONS, CommandLine
from shardfold.tools.opt.expectations import mismatches, parse_expectations
from shardfold.tools.opt.timing import Timer


class Driver:
    """Runs the steps itself: a pass manager can neither print around one chosen pass nor pass on Ctrl-C."""

    def __init__(self, command: CommandLine) -> None:
        self.timer = Timer()
        self._settings = settings = command.settings
        self._context = make_context(allow_unregistered_dialects=settings.allow_unregistered_dialect)
        self._context.attach_diagnostic_handler(self._on_native_diagnostic)
        if settings.mlir_disable_threading:
            self._context.enable_multithreading(False)
        if settings.pass_pipeline is None:
            self._steps = [resolve(element, self._context, OPTIONS) for element in command.passes]
        else:
            self._steps = resolve_pipeline(settings.pass_pipeline, self._context)
        self._diagnostics: list[Diagnostic] = []
        # Freeing a large module takes time. The context holds us through its handler, so the last one never is.
        self._module: ir.Module | None = None

    def process(self, source: Source, output: IO[bytes]) -> bool:
        """Whether every part succeeded."""
        is_split = self._settings.split_input_file and source.is_text
        succeeded = True
        with self._context, ir.Location.unknown():
            for index, chunk in enumerate(split(source) if is_split else [Chunk(source, source.name)]):
                if index:
                    output.write(MARKER + b"\n")
                succeeded &= self._process_chunk(chunk, output)
        return succeeded

    def _process_chunk(self, chunk: Chunk, output: IO[bytes]) -> bool:
        expectations = []
        if self._settings.verify_diagnostics and chunk.source.is_text:
            text = chunk.source.data.decode(errors="replace")
            expectations = parse_expectations(text, chunk.file, chunk.lines_before + 1)
        module = self._transform(chunk.source)
        diagnostics = list(map(chunk.locate, self._diagnostics))
        self._diagnostics.clear()
        if self._settings.verify_diagnostics:
            diagnostics = list(mismatches(expectations, diagnostics))
        for diagnostic in diagnostics:
            print(diagnostic, file=sys.stderr)
        if module is not None:
            with self.timer.stage("Output"):
                self._write(module, output, "bytecode" if self._settings.emit_bytecode else "text")
            output.flush()  # keeps the order of output and diagnostics that go to one place
        return not diagnostics if self._settings.verify_diagnostics else module is not None

    def _transform(self, source: Source) -> ir.Module | None:
        """The module after all steps, or None if one failed."""
        try:
            with self.timer.stage("Parser"):
                self._module = module = parse_module(source, self._context)
            for number, step in enumerate(self._steps, 1):
                self._run(step, module, is_last=number == len(self._steps))
            return module
        except ir.MLIRError as error:
            self._diagnostics += ShardfoldError.from_mlir(error).diagnostics
        except ShardfoldError as error:
            self._diagnostics += error.diagnostics
        return None

    def _run(self, step: Stage, module: ir.Module, is_last: bool) -> None:
        settings = self._settings
        if settings.mlir_print_ir_before_all or step.name in settings.mlir_print_ir_before.split(","):
            self._dump(module, f"Before {step.name}")
        with self.timer.stage(step.name):
            if isinstance(step, Pass):
                step.run(module.operation, self._warn)
            else:
                manager = passmanager.PassManager(MODULE)
                manager.enable_verifier(bool(settings.verify_each))
                manager.add(str(step))
                manager.run(module.operation)
        # The output is printed unchecked, and some of jaxlib's passes leave IR that would crash the next.
        if is_last or (not isinstance(step, Pass) if settings.verify_each is None else settings.verify_each):
            with self.timer.stage("Verifier"):
                module.operation.verify()
        if settings.mlir_print_ir_after_all or step.name in settings.mlir_print_ir_after.split(","):
            self._dump(module, f"After {step.name}")

    def _dump(self, module: ir.Module, when: str) -> None:
        module.operation.verify()
        print(f"// -----// IR Dump {when} //----- //", file=sys.stderr, flush=True)
        self._write(module, sys.stderr.buffer, "text")

    def _write(self, module: ir.Module, file: IO[bytes], format: str) -> None:
        write_module(
            module,
            file,
            format,
            print_generic_op_form=self._settings.mlir_print_op_generic,
            enable_debug_info=self._settings.mlir_print_debuginfo,
            use_local_scope=self._settings.mlir_print_local_scope,
            large_elements_limit=self._settings.mlir_elide_elementsattrs_if_larger,
        )
        if format == "text":
            file.write(b"\n")

    def _warn(self, message: str, location: ir.Location | None) -> None:
        self._diagnostics.append(Diagnostic("warning", message, place_of(location)))

    def _on_native_diagnostic(self, reported: Any) -> bool:
        """Gets warnings and remarks; errors arrive as exceptions."""
        self._diagnostics.append(Diagnostic.from_mlir(reported))
        return True
