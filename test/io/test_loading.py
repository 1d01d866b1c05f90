import codecs
import io
import lzma
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from shardfold import ShardfoldError, export, load, report
from shardfold.dialect.bindings import make_context
from shardfold.dialect.io.writing import FORMATS, to_bytecode, to_portable_artifact, write_module

EXAMPLE = Path(__file__).parents[1] / "Inputs" / "mlp.mlir"
TEXT = EXAMPLE.read_bytes()


def with_locations(module):
    return module.operation.get_asm(enable_debug_info=True)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace(b"\n", b"\r\n"),
        codecs.BOM_UTF8 + TEXT,
        TEXT.rstrip(),
        "// größe 形\n".encode() + TEXT,
        lzma.compress(codecs.BOM_UTF8 + TEXT),
    ],
    ids=["crlf", "bom", "no-final-newline", "non-ascii", "xz"],
)
def test_variants_read_as_the_clean_file(tmp_path, data):
    path = tmp_path / "modèle {1}.mlir"
    path.write_bytes(data)
    assert str(load(path)) == str(load(str(path))) == str(load(data)) == str(load(TEXT.decode()))


@pytest.mark.parametrize("source", ["", b"", "// nothing", "module {}"])
def test_empty_module(source):
    assert len(load(source).body.operations) == 0


def test_locations_name_the_file():
    assert str(load(EXAMPLE).body.operations[0].location).endswith('mlp.mlir":3:1)')


@pytest.mark.parametrize("format", FORMATS)
def test_what_is_written_reads_back(format):
    module, file = load(EXAMPLE), io.BytesIO()
    before = str(module)
    write_module(module, file, format)
    assert str(load(file.getvalue())) == str(module) == before


@pytest.mark.parametrize("format", ["text", "bytecode"])
def test_elided_constants_read_back(format):
    module, file = load("%c = stablehlo.constant dense_resource<__elided__> : tensor<99xf32>\n"), io.BytesIO()
    write_module(module, file, format)
    assert "dense_resource<__elided__>" in str(load(file.getvalue()))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: TEXT[:-3], r"bad:14:\d+: error: .*truncated"),
        (lambda: to_bytecode(load(TEXT))[:99], "bad: error: the bytecode is truncated"),
        (lambda: to_portable_artifact(load(TEXT))[:99], "bad: error: the bytecode is truncated"),
        (lambda: lzma.compress(TEXT)[:99], "bad' is a truncated or damaged xz"),
        (lambda: bytes(range(256)), "bad: error: the input is binary"),
        (lambda: TEXT.decode().encode("utf-16"), "must be UTF-8"),
        (lambda: b'\nmodule attributes {"\xe9" = 1} {}', "bad:2:21: error: .* not UTF-8"),
        (lambda: codecs.BOM_UTF8 + TEXT.replace(b'{"data"}', b'{"typo"}'), r"bad:5:1: error: .*\"typo\""),
    ],
)
def test_bad_files_name_the_cause(tmp_path, make, message):
    (tmp_path / "bad").write_bytes(make())
    with pytest.raises(ShardfoldError, match=message):
        load(tmp_path / "bad")


@pytest.mark.parametrize(
    ("source", "message"),
    [("missing.mlir", "No such file"), (".", "Is a directory"), (3, "cannot load a int"), (jax.jit(abs), r"\.lower")],
)
def test_bad_sources(source, message):
    with pytest.raises(ShardfoldError, match=message):
        load(source)


def test_loading_a_file_does_not_import_jax():
    script = "import sys, shardfold; shardfold.load(sys.argv[1]); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script, EXAMPLE], check=False).returncode == 0


@pytest.fixture
def jitted():
    mesh = Mesh(np.array(jax.devices()[:2]), ("rows",))
    return jax.jit(lambda x: jax.lax.erf(x) * x, in_shardings=NamedSharding(mesh, PartitionSpec("rows")))


ARGUMENT = jax.ShapeDtypeStruct((8,), "float32")


@pytest.mark.parametrize("route", ["lowered", "exported", "artifact", "serialized", "rewritten"])
def test_jax_programs_keep_shardings_and_locations(jitted, route):
    if route == "serialized":
        pytest.importorskip("flatbuffers", reason="jax needs it to serialize an Exported")
    exported = jax.export.export(jitted)(ARGUMENT)
    source = {
        "lowered": lambda: jitted.lower(ARGUMENT),
        "exported": lambda: exported,
        "artifact": lambda: exported.mlir_module_serialized,
        "serialized": lambda: exported.serialize(vjp_order=1),
        "rewritten": lambda: to_portable_artifact(load(jitted.lower(ARGUMENT))),
    }[route]()
    text = with_locations(load(source))
    assert '#sdy.sharding<@mesh, [{"rows"}]>' in text
    assert "test_loading.py" in text
    assert text.count("%arg1") == 0  # the gradient would have it


def test_jax_keeps_its_own_module(jitted):
    lowered = jitted.lower(ARGUMENT)
    before = lowered.as_text()
    del load(lowered).operation.attributes["mhlo.num_partitions"]
    assert lowered.as_text() == before


def test_an_invisible_character_is_named():
    with pytest.raises(ShardfoldError, match=r"2:3: error: unexpected character '\\xa0'"):
        load("module {\n  \xa0}")


def test_a_module_is_copied_with_its_aligned_resources_and_unknown_ops():
    text = """func.func @main() -> tensor<1xf32> {
      %0 = stablehlo.constant dense_resource<blob> : tensor<1xf32>
      %1 = "mine.op"(%0) : (tensor<1xf32>) -> tensor<1xf32>
      return %1 : tensor<1xf32>
    }
    {-# dialect_resources: { builtin: { blob: "0x4000000000000000" } } #-}"""
    module = load(text, context=make_context(allow_unregistered_dialects=True))
    assert str(export(module)) == str(module)
    assert report(module).sent_bytes == 0
