"""`shardfold-opt` as a process. What it does to IR is tested by lit, in test/opt."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from shardfold import ShardfoldError
from shardfold.passes.pipeline.registry import PASSES
from shardfold.tools.exit_status import exit_status_of
from shardfold.tools.opt.command_line import OPTIONS
from shardfold.tools.opt.run import run

ROOT = Path(__file__).parents[2]
EXAMPLE = str(ROOT / "test" / "Inputs" / "mlp.mlir")


def opt(*arguments, launcher=(), **how):
    how = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **how}
    return subprocess.run([*launcher, "shardfold-opt", *arguments], text=True, check=False, **how)


def after(setup):
    """A launcher that prepares the process. `preexec_fn` is unsafe once jax has started its threads."""
    return [sys.executable, "-c", f"import os, resource, signal, sys; {setup}; os.execvp(sys.argv[1], sys.argv[1:])"]


def test_help_and_the_manual_list_every_option(capsys):
    assert run(["--help"]) == 0
    page = capsys.readouterr().out
    assert all(f"-{name}" in page for name in [*OPTIONS, *PASSES, "canonicalize"])
    assert "conservative-propagation" in page
    manual = (ROOT / "docs" / "shardfold-opt.md").read_text()
    assert [name for name in OPTIONS if f"-{name}" not in manual] == []


def test_version(capsys):
    assert run(["-version"]) == 0
    assert "jaxlib 0." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--sdy-basic-propogate"], "did you mean 'sdy-basic-propagate'"),
        (["--split-input-files"], "did you mean 'split-input-file'"),
        (["--cse,inline"], "not an option or a pass"),
        (["--sdy-basic-propagate=fast"], "pass 'sdy-basic-propagate' has no option 'fast'"),
        (["--canonicalize=fast=1"], "no such option fast"),
        (["--canonicalize=x=\udcff"], "cannot be printed"),
        (["--cse", "--pass-pipeline=cse"], "cannot be combined"),
        (["--mlir-elide-elementsattrs-if-larger=-1"], "number of elements"),
        (["-o"], "needs a value"),
        (["out.mlir"], "name the output with -o"),
    ],
)
def test_bad_command_lines(arguments, message):
    with pytest.raises(ShardfoldError, match=message):
        run([EXAMPLE, *arguments])


def test_the_main_job_imports_no_heavy_package():
    done = opt(EXAMPLE, "--sdy-propagation-pipeline", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "jaxlib.mlir" in imported
    assert not imported & {"jax", "click", "rich", "jinja2", "highspy", "numpy.linalg"}


def test_bad_input_gives_its_place_and_keeps_the_output(tmp_path):
    path = tmp_path / "in.mlir"
    path.write_text("\nnonsense")
    done = opt(path, "-o", path)
    assert done.returncode == 1
    assert done.stderr.startswith(f"{path}:2:1: error: ")
    assert path.read_text() == "\nnonsense"


def test_a_failed_write_keeps_the_input_that_it_would_replace(tmp_path):
    path = tmp_path / "in.mlir"
    path.write_text(Path(EXAMPLE).read_text())
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}  # the limit would truncate cache files too
    done = opt(path, "-o", path, launcher=after("resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"), env=env)
    assert (done.returncode, done.stderr) == (1, f"error: cannot write '{path}': File too large\n")
    assert path.read_text() == Path(EXAMPLE).read_text()
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_is_quiet(unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    done = opt(EXAMPLE, stdout=writer, env={**os.environ, "PYTHONUNBUFFERED": unbuffered})
    os.close(writer)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, "")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_output(tmp_path, number):
    path = tmp_path / "out.mlir"
    path.write_text("precious")
    # The dump is larger than a pipe holds, so the run cannot end before we have read it.
    text = "".join(f"func.func private @f{index}()\n" for index in range(20_000))
    launcher = after("signal.signal(signal.SIGINT, signal.SIG_DFL)")  # a background job ignores it
    command = [*launcher, "shardfold-opt", "--cse", "--mlir-print-ir-before-all", "-o", path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdin.write(text)
        process.stdin.close()
        assert "IR Dump" in process.stderr.readline()
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 128 + number
    assert path.read_text() == "precious"
    assert list(tmp_path.iterdir()) == [path]


def test_a_bug_of_ours_is_one_message_unless_the_traceback_is_wanted(capsys, monkeypatch):
    monkeypatch.delenv("SHARDFOLD_TRACEBACK", raising=False)
    assert exit_status_of(lambda: sys.no_such_name) == 1
    assert "a bug in shardfold: AttributeError" in capsys.readouterr().err
    monkeypatch.setenv("SHARDFOLD_TRACEBACK", "1")
    with pytest.raises(AttributeError):
        exit_status_of(lambda: sys.no_such_name)
