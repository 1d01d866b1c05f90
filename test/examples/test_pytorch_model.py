import pytest

pytest.importorskip("torch_mlir")

from torch import distributed
from torch.testing._internal.distributed.fake_pg import FakeStore

from examples import pytorch_model
from shardfold.passes.partitioning.collectives import local_shape


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_model_goes_in_and_its_placements_come_out():
    result, (model, _) = pytorch_model.plan(), pytorch_model.create()
    assert result.speedup > 2
    exec(result.code("dtensor"), rules := {})
    distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=16)
    try:
        rules["shard_model"](model, rules["make_mesh"]("cpu"))
    finally:
        distributed.destroy_process_group()
    planned = {each.name: each.layout for each in result.record.arguments}
    for name, parameter in model.named_parameters():
        assert parameter.to_local().shape == local_shape(tuple(parameter.shape), planned[name]) != parameter.shape
