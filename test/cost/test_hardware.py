"""The presets, users' TOML files, and the parsers of amounts."""

import dataclasses
import math
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import shardfold
from shardfold import ShardfoldError
from shardfold.dialect.axes import Axis
from shardfold.dialect.mesh import Mesh
from shardfold.dialect.units import format_bytes, format_flops, format_seconds, parse_seconds
from shardfold.passes.cost.hardware import Hardware, find_hardware, parse_bytes, presets
from shardfold.passes.partitioning.collectives import Collective, CollectiveKind

KEYS = [field.name for field in dataclasses.fields(Hardware)]


def seconds(hardware, kind, result_bytes, over, **sizes):
    mesh = Mesh.of_sizes("mesh", sizes.items())
    collective = Collective(CollectiveKind(kind), tuple(map(mesh.axis, over)), result_bytes)
    return find_hardware(hardware).seconds(collective, mesh)


def link(hardware, over, kind="all-gather", **sizes):
    mesh = Mesh.of_sizes("mesh", sizes.items())
    axes = tuple(axis if isinstance(axis, Axis) else mesh.axis(axis) for axis in over)
    return find_hardware(hardware).link(CollectiveKind(kind), axes, mesh)


def links_used(hardware, over, **sizes):
    hardware = find_hardware(hardware)
    return pytest.approx(link(hardware, over, **sizes).bandwidth / hardware.link_bandwidth / hardware.link_share)


def network_rate(name):
    return find_hardware(name).network_bandwidth * find_hardware(name).network_share


@pytest.mark.parametrize(
    ("kind", "sent"),
    [("all-gather", 0.75), ("all-to-all", 0.75), ("all-reduce", 1.5), ("reduce-scatter", 3), ("collective-permute", 1)],
)
def test_ring_is_bandwidth_alone(kind, sent):
    assert seconds("ring", kind, 8, "x", x=4, y=1024) == pytest.approx(8 * sent / 180e9)
    assert find_hardware("ring").compute_seconds(459e12, 1e30) == 1
    assert find_hardware("ring").memory == math.inf


@pytest.mark.parametrize(
    ("name", "over", "sizes", "links"),
    [
        ("tpu-v5p", "x", {"x": 64}, 6),  # three rings
        ("tpu-v5p", "x", {"x": 16, "y": 4}, 4),
        ("tpu-v5p", "y", {"x": 16, "y": 4}, 2),
        ("tpu-v5p", "y", {"x": 8, "y": 4}, 1),  # 2x4x4 is no whole cube
        ("tpu-v5p", "y", {"x": 32, "y": 2}, 1),  # half of a ring is a line
        ("tpu-v5p", "x", {"x": 32, "y": 2}, 5),  # and two groups share the ring that it splits
        ("tpu-v5p", [Axis("x", 16, 4, 64)], {"x": 64}, 2),
        ("tpu-v5e", "x", {"x": 16, "y": 8}, 2),
        ("tpu-v5e", "y", {"x": 16, "y": 8}, 1),
        ("tpu7x", "x", {"x": 128}, 6),
        ("tpu7x", "x", {"x": 64, "y": 2}, 3),  # a chip's two cores are in different groups
    ],
)
def test_a_group_has_the_links_of_the_dimensions_that_it_spans(name, over, sizes, links):
    assert links_used(name, over, **sizes) == links


def test_a_given_topology_replaces_the_default():
    assert links_used(find_hardware("tpu-v5p", topology="2x4x8"), "x", x=64) == 3


@pytest.mark.parametrize(
    ("name", "devices", "topology"),
    [
        ("tpu-v5p", 32, (2, 4, 4)),
        ("tpu-v5p", 128, (4, 4, 8)),
        ("tpu-v5p", 768, (8, 8, 12)),
        ("tpu-v6e", 8, (2, 4)),
        ("tpu-v6e", 1024, (16, 16)),
        ("tpu-v3", 8, (2, 2)),
    ],
)
def test_default_topology(name, devices, topology):
    assert find_hardware(name).topology_for(devices) == topology


def test_the_outermost_axis_crosses_slices():
    sliced = find_hardware("tpu-v5p", slices=2)
    assert link(sliced, "x", x=2, y=64).bandwidth == network_rate("tpu-v5p")
    assert link(sliced, "y", x=2, y=64) == link("tpu-v5p", "y", y=64)
    assert link("tpu-v6e", "x", x=2, y=256).bandwidth == 0.9 * 12.5e9
    assert link(find_hardware("h100", slices=2), "x", x=2, y=4).bandwidth == network_rate("h100")


@pytest.mark.parametrize("name", ["a100", "h100", "b200", "mi300x"])
def test_the_outer_axis_crosses_nodes(name):
    assert link(name, "x", x=8, y=8).bandwidth == pytest.approx(network_rate(name))
    assert link(name, "y", x=8, y=8) == link(name, "y", y=8)


def test_only_what_leaves_a_node_crosses_the_network():
    assert link("h100", "x", "all-to-all", x=16).bandwidth == pytest.approx(network_rate("h100") * 15 / 8)
    assert link("h100", "x", x=4, y=4).bandwidth == pytest.approx(network_rate("h100") * 3)


def test_a_collective_costs_a_fixed_time_plus_its_bytes():
    small, large = (seconds("h100", "all-gather", size, "x", x=8) for size in (8, 8e9))
    assert 12e-6 < small < 58e-6
    assert large == pytest.approx(small + 7e9 / link("h100", "x", x=8).bandwidth)
    assert seconds("tpu-v5p", "all-reduce", 0, "x", x=64) == 2 * seconds("tpu-v5p", "all-gather", 0, "x", x=64) > 0


def test_direct_links_add_up_with_the_peers():
    assert link("mi300x", "x", x=4).bandwidth == pytest.approx(3 * link("mi300x", "x", x=2).bandwidth)


@pytest.mark.parametrize(
    ("element", "speed"),
    [("f16", 1), ("f32", 0.424), ("complex<f32>", 0.106), ("f8E4M3FN", 1.9), ("f4E2M1FN", 1.9), ("ui8", 1.9), ("", 1)],
)
def test_rates_by_element_type(element, speed):
    h100 = find_hardware("h100")
    assert h100.compute_seconds(1e12, 0, element) == pytest.approx(1e12 / (h100.flops * h100.flops_share * speed))
    assert find_hardware("ring").compute_seconds(459e12, 0, element) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"topology": "4x4x4"}, r"topology 4x4x4 has 64 devices .* 128 devices; give --slices 2"),
        ({"topology": (4, 4, 8), "slices": 2}, "2 slices of topology 4x4x8 have 256"),
        ({"slices": 3}, "do not make 3 equal slices"),
        ({"slices": 0}, "slices is 0"),
        ({"topology": "4by4"}, "such as 4x4x8"),
        ({"topology": "0x4"}, "such as 4x4x8"),
        ({"spec": "tpu-v6e", "topology": "4x4x8"}, "torus has 2"),
        ({"spec": "tpu-v6e", "topology": "32x32"}, "at most 256 chips"),
        ({"spec": "h100", "topology": "8x16"}, "no torus"),
        ({"spec": "h100", "slices": 2}, "at most 8"),
    ],
)
def test_hardware_that_does_not_match_the_mesh(options, message):
    with pytest.raises(ShardfoldError, match=message):
        find_hardware(**{"spec": "tpu-v5p", **options}).check(Mesh.of_sizes("mesh", [("x", 128)]))


@pytest.mark.parametrize("verb", [shardfold.report, shardfold.optimize, shardfold.plan])
def test_a_misspelt_axis_is_an_error(verb, tmp_path):
    path = tmp_path / "pod.toml"
    path.write_text('base = "h100"\naxis_bandwidth = { dta = 1e9 }\n')
    with pytest.raises(ShardfoldError, match=r"names 'dta', but .* 'data', 'model'"):
        verb(shardfold.load(Path(__file__).parents[2] / "examples" / "mlp.mlir"), hardware=path)


def test_back_ends_and_letter_case(tmp_path):
    files = {
        'base = "TPU-v5p"': "tpu",
        'base = "H100"': "gpu",
        'base = "ring"\nback_end = "gpu"': "gpu",
        'flops = 1e12\nlink_bandwidth = 1e9\ntopology = "torus"': "cpu",
    }
    for content, back_end in files.items():
        (tmp_path / "POD.TOML").write_text(content)
        assert find_hardware(tmp_path / "POD.TOML").back_end == back_end
    assert find_hardware(tmp_path / "POD.TOML").interconnect == "torus"


def test_the_manual_lists_every_preset_and_key():
    manual = (Path(__file__).parents[2] / "docs" / "hardware.md").read_text()
    assert [name for name in (*presets(), *KEYS) if f"`{name}`" not in manual] == []


def test_file_overrides_its_base(tmp_path):
    path = tmp_path / "pod.toml"
    path.write_text('base = "h100"\nmemory = "141GB"\naxis_bandwidth = { x = 1e9 }\n')
    hardware = find_hardware(path)
    assert (hardware.name, hardware.memory, hardware.flops) == ("pod", 141e9, find_hardware("H100").flops)
    assert seconds(path, "all-gather", 2e9, "x", x=2, y=2) == pytest.approx(1, rel=1e-3)
    assert seconds(path, "all-gather", 2e9, "y", x=2, y=2) == seconds("h100", "all-gather", 2e9, "y", x=2, y=2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"flops = 1e12", "link_bandwidth is missing"),
        (b'base = "h900"', "unknown base 'h900'"),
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


_ODD_VALUES = [
    '"4x4"',
    "{ f32 = 2 }",
    "true",
    '"torus"',
    '"1GB"',
    '"h100"',
    "[1]",
    "{ x = 1 }",
    "{ x = -1 }",
    "{ x = {} }",
    "1979-05-27",
]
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
    ("text", "amount"),
    [(".5GB", 5e8), ("80GB", 80e9), ("1.5 GiB", 1.5 * 2**30), ("512m", 512e6), ("1_000", 1000), ("8e10", 8e10)],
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
