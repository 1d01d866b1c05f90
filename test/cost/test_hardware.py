"""The presets, users' TOML files, and the parsers of amounts."""

import dataclasses
import math
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shardfold import ShardfoldError
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.units import format_bytes, format_flops, format_seconds, parse_seconds
from shardfold.passes.cost.hardware import Hardware, find_hardware, parse_bytes, presets
from shardfold.passes.partitioning.collectives import Collective, CollectiveKind

KEYS = [field.name for field in dataclasses.fields(Hardware)]


def seconds(hardware, kind, result_bytes, over, **sizes):
    mesh = Mesh.of_sizes("mesh", sizes.items())
    collective = Collective(CollectiveKind(kind), tuple(map(mesh.axis, over)), result_bytes)
    return find_hardware(hardware).seconds(collective, mesh)


def test_check_values_of_the_scaling_book():
    assert seconds("h100", "all-gather", 1024 * 16384 * 2, "x", x=8) == pytest.approx(65e-6, rel=0.01)
    assert seconds("tpu-v4", "all-gather", 1024 * 4096 * 2 / 4, "x", x=4, y=4, z=4) == pytest.approx(17.5e-6, rel=0.01)


@pytest.mark.parametrize(
    ("kind", "sent"),
    [("all-gather", 0.75), ("all-to-all", 0.75), ("all-reduce", 1.5), ("reduce-scatter", 3), ("collective-permute", 1)],
)
def test_ring_is_bandwidth_alone(kind, sent):
    assert seconds("ring", kind, 8, "x", x=4, y=1024) == pytest.approx(8 * sent / 180e9)
    assert find_hardware("ring").compute_seconds(459e12, 1e30) == 1
    assert find_hardware("ring").memory == math.inf


def test_torus_without_wraparound_has_half_the_bandwidth():
    assert seconds("tpu-v5e", "all-gather", 1e9, "x", x=8) == pytest.approx(1e9 * 7 / 8 / 4.5e10)
    assert seconds("tpu-v5e", "all-gather", 1e9, "x", x=16) == pytest.approx(1e9 * 15 / 16 / 9e10)


def test_torus_axes_add_their_bandwidth():
    assert seconds("tpu-v5p", "all-gather", 1e9, "xy", x=4, y=4) == pytest.approx(1e9 * 15 / 16 / 36e10)


def test_small_collectives_take_their_latency():
    assert seconds("tpu-v5p", "all-gather", 8, "x", x=16) == pytest.approx(8e-6)
    assert seconds("tpu-v5p", "all-reduce", 8, "x", x=16) == pytest.approx(16e-6)


@pytest.mark.parametrize("name", ["a100", "h100", "b200"])
def test_the_outer_axis_crosses_hosts(name):
    inner, outer = (seconds(name, "all-gather", 1e9, axis, x=8, y=8) for axis in "yx")
    assert outer / inner == pytest.approx(presets()[name]["link_bandwidth"] / presets()[name]["network_bandwidth"])


def test_the_manual_lists_every_preset_and_key():
    manual = (Path(__file__).parents[2] / "docs" / "hardware.md").read_text()
    assert [name for name in (*presets(), *KEYS) if f"`{name}`" not in manual] == []


def test_file_overrides_its_base(tmp_path):
    path = tmp_path / "pod.toml"
    path.write_text('base = "h100"\nmemory = "141GB"\naxis_bandwidth = { x = 1e9 }\n')
    hardware = find_hardware(path)
    assert (hardware.name, hardware.memory, hardware.flops) == ("pod", 141e9, find_hardware("H100").flops)
    assert seconds(path, "all-gather", 2e9, "x", x=2, y=2) == pytest.approx(1)
    assert seconds(path, "all-gather", 2e9, "y", x=2, y=2) == seconds("h100", "all-gather", 2e9, "y", x=2, y=2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"flops = 1e12", "link_bandwidth is missing"),
        (b'base = "h200"', "unknown base 'h200'"),
        (b'base = "h100"\nflop = 1', "unknown key 'flop'"),
        (b'base = "h100"\nflops = 0', "flops is 0"),
        (b'base = "h100"\nflops = nan', "flops is nan"),
        (b'base = "h100"\ndomain_size = 2.5', "whole number"),
        (b'base = "h100"\nmemory = "lots"', "cannot read 'lots'"),
        (b'base = "h100"\ntopology = "tree"', "topology is 'tree'"),
        (b'base = "h100"\naxis_bandwidth = 1', "must be a table"),
        (b"flops =", "Invalid value"),
        (b"\xff\xfe", "can't decode"),
    ],
)
def test_bad_file(tmp_path, content, message):
    path = tmp_path / "bad.toml"
    path.write_bytes(content)
    with pytest.raises(ShardfoldError, match=rf"bad\.toml: .*{re.escape(message)}"):
        find_hardware(path)


@pytest.mark.parametrize(("name", "message"), [("tpu", "one of .*tpu-v5p"), ("absent.toml", "No such file")])
def test_unknown_hardware(name, message):
    with pytest.raises(ShardfoldError, match=message):
        find_hardware(name)


_ODD_VALUES = ["true", '"torus"', '"1GB"', '"h100"', "[1]", "{ x = 1 }", "{ x = -1 }", "{ x = {} }", "1979-05-27"]
_VALUES = st.sampled_from(_ODD_VALUES) | st.integers(-2, 64).map(str) | st.floats().map(str) | st.text(max_size=4)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.sampled_from(list(presets())), st.dictionaries(st.sampled_from([*KEYS, "base"]), _VALUES, max_size=3))
def test_any_file_is_refused_or_gives_finite_times(tmp_path, base, table):
    path = tmp_path / "fuzzed.toml"
    path.write_text("\n".join(f"{key} = {value}" for key, value in {"base": f'"{base}"', **table}.items()), "utf-8")
    try:
        hardware = find_hardware(path)
    except ShardfoldError as error:
        assert "fuzzed.toml" in str(error)
        return
    for kind in CollectiveKind:
        assert 0 < seconds(hardware, kind, 1e6, "xy", x=16, y=3) < math.inf
    assert 0 < hardware.compute_seconds(1e9, 1e6) < math.inf


@pytest.mark.parametrize(
    ("text", "amount"), [("80GB", 80e9), ("1.5 GiB", 1.5 * 2**30), ("512m", 512e6), ("1_000", 1000), ("8e10", 8e10)]
)
def test_parse_bytes(text, amount):
    assert parse_bytes(text) == amount


@pytest.mark.parametrize(
    ("text", "amount"), [("2", 2), ("1.5s", 1.5), ("250ms", 0.25), ("80 us", 8e-5), ("1e-3", 1e-3)]
)
def test_parse_seconds(text, amount):
    assert parse_seconds(text) == amount


@pytest.mark.parametrize("parse", [parse_bytes, parse_seconds])
@given(text=st.text(max_size=8) | st.text("0123456789.e+-_ kKMGiBbmunsaf", max_size=8))
def test_any_amount_is_refused_or_positive(parse, text):
    try:
        amount = parse(text)
    except ShardfoldError as error:
        assert "cannot read" in str(error)
    else:
        assert 0 < amount < math.inf


@given(st.integers(1, 10**14))
def test_what_we_write_reads_back(count):
    assert parse_bytes(format_bytes(count)) == pytest.approx(count, rel=0.005)
    assert parse_seconds(format_seconds(count / 1e12)) == pytest.approx(count / 1e12, rel=0.005)


def test_formats():
    assert [format_bytes(count) for count in (0, 999, 999.9, -1.5e9)] == ["0 B", "999 B", "1 kB", "-1.5 GB"]
    assert [format_seconds(time) for time in (0, 8.7e-4, 1234.5)] == ["0 s", "870 us", "1,234 s"]
    assert format_flops(4.123e12) == "4.12 TFLOP"
