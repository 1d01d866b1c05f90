import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("training_process.py")


def train(process_count):
    """The losses that each process saw."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # A proxy would take the processes' calls to each other.
    environment = {key: value for key, value in os.environ.items() if key != "XLA_FLAGS" and "proxy" not in key.lower()}
    with ExitStack() as stack:
        processes = []
        for index in range(process_count):
            command = [sys.executable, SCRIPT, str(process_count), str(index), str(port)]
            processes.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)))
            stack.callback(processes[-1].kill)
        outputs = [process.communicate(timeout=300)[0] for process in processes]
        assert [process.returncode for process in processes] == [0] * process_count
    return [json.loads(output.splitlines()[-1]) for output in outputs]


@pytest.mark.skipif(sys.platform == "win32", reason="jaxlib has no CPU collectives on Windows")
def test_two_processes_train_like_one():
    (alone,) = train(1)
    assert alone[-1] < alone[0]
    assert train(2) == [pytest.approx(alone, rel=1e-5)] * 2
