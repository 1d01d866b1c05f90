"""HLO, as text or as a protocol buffer, by way of jaxlib's converter.

That runs in a child process, since XLA ends its own on some malformed input.
"""

import re
import resource
import subprocess
import sys
from typing import Any

from shardfold.dialect import ops
from shardfold.dialect.bindings import ir, xla_hlo, xla_mlir
from shardfold.dialect.diagnostics import UNNAMED_FILE, Place, ShardfoldError
from shardfold.dialect.gspmd import HLO_SHARDING
from shardfold.dialect.io.sources import Source

_WHOLE_FILE = Place(UNNAMED_FILE, 0, 0)
_FIRST_FIELD = b"\n"  # the tag of a protocol buffer's field 1, where that has a length
_ELIDED = "shardfold.elided"
_COMPILED = re.compile(r"^HloModule.* is_scheduled=true|^ENTRY \S+_spmd(?:\.\d+)? ", re.MULTILINE)
_SYNTAX_ERROR = re.compile(r"(\d+):(\d+): error: (.*)")
_ALIASES = "mhlo.input_output_alias"  # the converter's spelling of donation, which no front end uses


def parse_hlo(data: bytes, context: ir.Context) -> ir.Module:
    child = subprocess.run([sys.executable, "-P", "-m", __name__], input=data, capture_output=True, check=False)
    if child.returncode < 0:
        raise ShardfoldError("the HLO is malformed: XLA's reader crashes on it", _WHOLE_FILE)
    if child.returncode:
        complaint = (child.stdout or child.stderr).decode(errors="replace").strip()
        if found := _SYNTAX_ERROR.search(complaint):
            raise ShardfoldError(f"in HLO: {found[3]}", Place(UNNAMED_FILE, int(found[1]), int(found[2])))
        raise ShardfoldError("cannot read the HLO: " + complaint.partition("\n")[0], _WHOLE_FILE)
    header, _, bytecode = child.stdout.partition(b"\n")
    try:
        module = ir.Module.parse(bytecode, context)
    except ir.MLIRError as error:
        raise ShardfoldError.from_mlir(error) from None
    with context, module.operation.location:
        _apply_header(module.operation, header.decode(errors="replace"))
        _respell_ops(module.operation)
    return module


def _apply_header(module: Any, header: str) -> None:
    """The converter drops what the module's first line says of devices, donation and free shardings."""
    main: Any = ir.SymbolTable(module)["main"].operation
    function_type = main.attributes["function_type"].value
    arguments, results = (
        [{named.name: named.attr for named in entry} for entry in main.attributes.get(key, [()] * len(types))]
        for key, types in (("arg_attrs", function_type.inputs), ("res_attrs", function_type.results))
    )
    i32 = ir.IntegerType.get_signless(32)
    for key, name in (("num_partitions", "mhlo.num_partitions"), ("replica_count", "mhlo.num_replicas")):
        if stated := re.search(rf" {key}=(\d+)", header):
            module.attributes[name] = ir.IntegerAttr.get(i32, int(stated[1]))
    # A parameter is its number, or its place in the one tuple that holds them all.
    for result, number, place in re.findall(r"\{(\d*)\}: \((\d+), \{(\d*)\}", header):
        for entry in arguments[int(place or number) :][:1]:
            entry["tf.aliasing_output"] = ir.IntegerAttr.get(i32, int(result or 0))
    for donors in re.findall(r" buffer_donor=\{(.*?\)) \}", header):
        for number, place in re.findall(r"\((\d+), \{(\d*)\}\)", donors):
            for entry in arguments[int(place or number) :][:1]:
                entry["jax.buffer_donor"] = ir.BoolAttr.get(True)
    if _ALIASES in module.attributes:
        del module.attributes[_ALIASES]

    # A tuple's sharding has no gaps, so a free result says `{replicated}`. A protocol buffer lacks the flags that tell
    # such a one, but where shardings name their mesh, a true one does so too.
    names_meshes = any("mesh[" in str(entry.get(HLO_SHARDING)) for entry in (*arguments, *results))
    for key, side, entries in (("arg_attrs", "parameters", arguments), ("res_attrs", "output", results)):
        stated = re.search(rf" allow_spmd_sharding_propagation_to_{side}=\{{(.+?)\}}", header)
        flags = [flag == "true" for flag in stated[1].split(",")] if stated else [names_meshes]
        for entry, is_free in zip(entries, flags * len(entries)):
            if is_free and HLO_SHARDING in entry and entry[HLO_SHARDING].value == "{replicated}":
                del entry[HLO_SHARDING]
        if entries:
            main.attributes[key] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, entries)))


def _respell_ops(module: Any) -> None:
    """Elided constants become MLIR's own kind, and `mhlo.topk` the op that front ends write."""
    found: list[Any] = []

    def visit(op: Any) -> ir.WalkResult:
        is_elided = op.name == ops.CUSTOM_CALL and op.attributes["call_target_name"].value == _ELIDED
        if is_elided or (op.name == "mhlo.topk" and op.attributes.get("largest", True)):
            found.append(op)
        return ir.WalkResult.ADVANCE

    module.walk(visit)
    for op in found:
        types = [result.type for result in op.results]
        attributes = {key: op.attributes[key] for key in ("k", HLO_SHARDING) if key in op.attributes}
        if op.name == ops.CUSTOM_CALL:
            attributes["value"] = ir.Attribute.parse(f"dense_resource<__elided__> : {types[0]}")
        name = ops.CONSTANT if op.name == ops.CUSTOM_CALL else "chlo.top_k"
        new = ir.Operation.create(name, types, list(op.operands), attributes, loc=op.location, ip=ir.InsertionPoint(op))
        for result, replacement in zip(op.results, new.results):
            result.replace_all_uses_with(replacement)
        op.erase()


def _unwrapped(message: bytes) -> bytes:
    """An `HloProto` or `HloSnapshot` starts with what it wraps, and an `HloModuleProto` with its name."""
    while True:
        length = re.match(rb"\n([\x80-\xff]{0,9}[\x00-\x7f])", message)
        if not length or not message.startswith(_FIRST_FIELD, length.end()):
            return message
        size = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(length[1]))
        message = message[length.end() : length.end() + size]


def _convert(data: bytes) -> bytes:
    """The module's first line, and then StableHLO as bytecode."""
    if Source(data).is_hlo_proto:
        module = xla_hlo().HloModule.from_serialized_hlo_module_proto(_unwrapped(data))
        text = module.to_string()
    else:
        # XLA would fill a constant that the dump left out with numbers of its own.
        text = data.decode().replace("constant({...})", f'custom-call(), custom_call_target="{_ELIDED}"')
        module = xla_hlo().hlo_module_from_text(text.replace("\r\n", "\n"))
    if _COMPILED.search(text):
        raise ValueError("XLA has already partitioned or compiled it; give the dump named before_optimizations")
    header = next(iter(re.findall(r"^\s*(HloModule.*)", text, re.MULTILINE)), "")
    bytecode: bytes = xla_mlir().hlo_to_stablehlo(module.as_serialized_hlo_module_proto())
    return header.encode() + b"\n" + bytecode


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        sys.stdout.buffer.write(_convert(sys.stdin.buffer.read()))
    except (RuntimeError, ValueError) as refusal:
        print(refusal)
        sys.exit(1)
