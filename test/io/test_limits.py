import lzma
import subprocess
import sys

import pytest

from shardfold import ShardfoldError, load
from shardfold.dialect.io import sources
from shardfold.dialect.io.writing import to_bytecode
from shardfold.dialect.limits import MAX_INPUT_BYTES, MAX_NESTING

DEEP = 200_000


def attribute(text, aliases=""):
    return f"{aliases}\nmodule attributes {{test.value = {text}}} {{}}"


def chained_aliases(count, uses):
    links = "".join(f"\n#a{index + 1} = [{', '.join([f'#a{index}'] * uses)}]" for index in range(count))
    return attribute(f"#a{count}", "\n#a0 = [1]" + links)


@pytest.mark.parametrize(
    "make",
    [
        lambda: "module {\n" * DEEP + "}\n" * DEEP,
        lambda: "module { // }\n" * DEEP + "}" * DEEP,
        lambda: attribute("[" * DEEP + "]" * DEEP),
        lambda: attribute('["\\"]",' * DEEP + "1" + "]" * DEEP),
        lambda: attribute("tuple<() -> " * DEEP + "i1" + ">" * DEEP),
        lambda: chained_aliases(DEEP, uses=1),
        lambda: chained_aliases(60, uses=2),
    ],
    ids=["regions", "comments", "attributes", "strings", "types", "aliases", "doubling-aliases"],
)
def test_deep_text_is_refused(make):
    with pytest.raises(ShardfoldError, match=r"-:\d+:1: error: .* the limit of"):
        load(make())


def test_nesting_up_to_the_limit_is_read_as_text_and_as_bytecode():
    module = load("module {\n" * MAX_NESTING + "}\n" * MAX_NESTING)
    assert str(load(to_bytecode(module))).count("module") == MAX_NESTING


def test_brackets_in_strings_and_comments_do_not_count():
    brackets = "([{<" * MAX_NESTING
    assert brackets in str(load(f"// {brackets}" + attribute(f'["\\\\", "\\"{brackets}"]')))


WRITE_DEEP_BYTECODE = """
import sys, threading
from shardfold.dialect.bindings import ir, make_context

def write():
    with make_context():
        module, nest = ir.Module.parse(""), ir.UnitAttr.get()
        for _ in range(200_000):
            nest = ir.ArrayAttr.get([nest])
        module.operation.attributes["test.value"] = nest
        module.operation.write_bytecode(sys.stdout.buffer)

threading.stack_size(512 << 20)
threading.Thread(target=write).start()
"""


def test_deep_bytecode_is_refused():
    data = subprocess.run([sys.executable, "-c", WRITE_DEEP_BYTECODE], capture_output=True, check=True).stdout
    with pytest.raises(ShardfoldError, match="nested too deeply"):
        load(data)


def test_a_huge_file_is_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(MAX_INPUT_BYTES + 1)
    with pytest.raises(ShardfoldError, match="larger than the limit of 1024 MiB"):
        load(tmp_path / "huge")


def test_decompression_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr(sources, "MAX_DECOMPRESSED_BYTES", 2 << 20)
    with pytest.raises(ShardfoldError, match="larger than the limit of 2 MiB"):
        load(lzma.compress(b" " * (1 << 20)) * 10_000)
