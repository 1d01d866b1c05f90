import subprocess
import sys

PROGRAM = """
import shardfold.dialect.bindings
import jax
from jax.sharding import Mesh, PartitionSpec as P

mapped = jax.shard_map(jax.numpy.sin, mesh=Mesh(jax.devices(), ("x",)), in_specs=P("x"), out_specs=P("x"))
print(jax.jit(mapped).lower(jax.ShapeDtypeStruct((8,), "f4")).as_text())
"""


def test_jax_works_when_it_is_imported_second():
    run = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=False)
    assert "sdy.manual_computation" in run.stdout, run.stderr
