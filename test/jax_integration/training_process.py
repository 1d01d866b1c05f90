"""One process of a training run on four devices in all. Prints the losses.

Usage: training_process.py PROCESS_COUNT PROCESS_ID PORT
"""

import json
import sys

import jax
import jax.numpy as jnp
import numpy as np

import shardfold


def loss_of(params, x):
    return jnp.mean((jnp.tanh(x @ params["up"]) @ params["down"] - x) ** 2)


@shardfold.jax.jit(donate_argnames="params")
def train_step(params, x):
    loss, gradients = jax.value_and_grad(loss_of)(params, x)
    return jax.tree.map(lambda value, gradient: value - 0.1 * gradient, params, gradients), loss


def main(process_count, process_id, port):
    jax.config.update("jax_num_cpu_devices", 4 // process_count)
    if process_count > 1:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address, process_count, process_id, coordinator_bind_address=address, cluster_detection_method="deactivate"
        )
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ("data", "model"))
    generator = np.random.default_rng(0)

    def random(shape, *spec):
        values = generator.normal(0, 0.3, shape).astype(np.float32)
        return jax.make_array_from_callback(shape, jax.NamedSharding(mesh, jax.P(*spec)), values.__getitem__)

    params = {"up": random((16, 32), "data", "model"), "down": random((32, 16), "model", "data")}
    x = random((8, 16), "data")
    assert "sharding_constraint" in train_step.lower(params, x).as_text()
    losses = []
    for _ in range(4):
        params, loss = train_step(params, x)
        losses.append(float(loss))
    print(json.dumps(losses))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
