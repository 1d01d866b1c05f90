"""Reading HLO text, and replaying its schedule. Nothing is compiled."""

import pytest

from shardfold.dialect.mesh import Mesh
from shardfold.passes.compiling.groups import axes_of, groups_of
from shardfold.passes.compiling.hlo_text import Instruction, parse_hlo
from shardfold.passes.compiling.kernels import touched_bytes
from shardfold.passes.compiling.replay import Replay
from shardfold.passes.cost.hardware import Hardware
from shardfold.passes.report.records import axes_text

MESH = Mesh.of_sizes("mesh", [("x", 4), ("y", 2)])
# The dot below takes 2 s, and the gather 3 s.
HARDWARE = Hardware("unit", flops=512, link_bandwidth=256)
STEPS = {
    "start": "%start = (f32[8,8]{1,0}, f32[32,8]{1,0}) all-gather-start(%p), replica_groups=[2,4]<=[4,2]T(1,0)",
    "done": "%done = f32[32,8]{1,0} all-gather-done(%start)",
    "dot": "%dot = f32[8,8]{1,0} dot(%p, %p), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
}


def computation(header, *lines):
    return "\n  ".join([f"{header} () -> () {{", "%p = f32[8,8]{1,0} parameter(0)", *lines]) + "\n}\n"


def replayed(text, trips=1):
    program = parse_hlo(text)
    return Replay(program, HARDWARE, MESH, trips).timeline(program.entry)


@pytest.mark.parametrize(
    ("text", "first", "axes"),
    [
        ("replica_groups={{0,1},{2,3},{4,5},{6,7}}", [0, 1], "y"),
        ("replica_groups={}", list(range(8)), "x*y"),
        ("replica_groups=[2,4]<=[4,2]T(1,0)", [0, 2, 4, 6], "x"),
        ("replica_groups=[2,4]<=[8]", [0, 1, 2, 3], '"x":(2)2*y'),
        ("replica_groups=mesh['a'=4,'b'=2] {'a':(1)2}", [0, 4], '"x":(1)2'),
        ("replica_groups=mesh['a'=2,'b'=4], device_ids=([4,2]T(1,0)) {'b'}", [0, 2, 4, 6], "x"),
        ("replica_groups=mesh['a'=4,'b'=2], device_ids=(0,2,1,3,4,6,5,7) {'b'}", [0, 2], '"x":(2)2'),
        ("source_target_pairs={{0,2},{2,4},{4,6}}", [0, 2], "x"),
    ],
)
def test_groups(text, first, axes):
    groups = groups_of(Instruction("all-reduce", [], "", f", {text}, to_apply=%add"), 8)
    assert (groups[0].tolist(), axes_text(axes_of(groups, MESH))) == (first, axes)


@pytest.mark.parametrize(("order", "seconds"), [("start dot done", 3), ("start done dot", 5), ("dot start done", 5)])
def test_a_collective_hides_behind_what_is_scheduled_within_it(order, seconds):
    line = replayed(computation("ENTRY %main", *map(STEPS.get, order.split())))
    assert (line.seconds, line.compute_seconds, line.flops) == (seconds, 2, 1024)
    [gather] = line.collectives()
    assert (gather.kind, gather.group_size, gather.sent_bytes, gather.times) == ("all-gather", 4, 768, 1)


@pytest.mark.parametrize(
    ("bound", "config", "trips"),
    [("constant(5)", '{"known_trip_count":{"n":"3"}}', 3), ("constant(5)", "{}", 5), ("parameter(1)", "{}", 7)],
)
def test_loops(bound, config, trips):
    loop = f"%loop = f32[8,8]{{1,0}} while(%p), condition=%test, body=%body, backend_config={config}"
    parts = computation("%test", f"%n = s32[] {bound}"), computation("%body", *STEPS.values())
    line = replayed("".join([*parts, computation("ENTRY %main", loop)]), trips=7)
    assert (line.seconds, line.collectives()[0].times) == (5 * trips, trips)


def test_names_in_metadata_are_not_options():
    named = '%q = f32[8,8]{1,0} negate(%p), metadata={op_name="\\"} calls=%body dim_labels=x"}'
    assert replayed(computation("%body", *STEPS.values()) + computation("ENTRY %main", named)).seconds == 0


def test_a_fusion_touches_only_the_row_that_it_moves():
    moved = [
        "%i = s32[] constant(0)",
        "%row = f32[1,8]{1,0} slice(%p), slice={[0:1], [0:8]}",
        "ROOT %new = f32[8,8]{1,0} dynamic-update-slice(%p, %row, %i, %i)",
    ]
    fusion = "%f = f32[8,8]{1,0} fusion(%p), kind=kLoop, calls=%move"
    program = parse_hlo(computation("%move", *moved) + computation("ENTRY %main", fusion))
    assert touched_bytes(program, program.entry[-1]) == 2 * 8 * 4
