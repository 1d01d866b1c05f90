import os
import stat

import pytest

from shardfold import ShardfoldError
from shardfold.dialect.io.destinations import open_output


def write(path, data=b"new"):
    with open_output(path) as file:
        file.write(data)


def test_an_interrupted_write_changes_nothing(tmp_path):
    write(tmp_path / "old", b"precious")
    for name in ("old", "absent"):
        with pytest.raises(KeyboardInterrupt), open_output(tmp_path / name) as file:
            file.write(b"half")
            raise KeyboardInterrupt
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"old": b"precious"}


def test_a_link_and_the_mode_of_its_target_are_kept(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch()
    target.chmod(0o604)
    link.symlink_to(target)
    write(link)
    assert link.is_symlink()
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (b"new", 0o604)


def test_a_new_file_has_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    write(tmp_path / "ours")
    assert (tmp_path / "ours").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_fifo_is_written_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with os.fdopen(os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(tmp_path / "fifo")
        assert reader.read() == b"new"
    assert (tmp_path / "fifo").is_fifo()


def test_a_file_that_the_shell_opened_is_appended_to(tmp_path):
    (tmp_path / "log").write_bytes(b"old ")
    with (tmp_path / "log").open("ab") as log:
        write(f"/dev/fd/{log.fileno()}")
    assert (tmp_path / "log").read_bytes() == b"old new"


@pytest.mark.parametrize(("name", "cause"), [("missing/out", "No such file"), ("", "Is a directory")])
def test_unwritable_paths_name_the_cause(tmp_path, name, cause):
    with pytest.raises(ShardfoldError, match=f"cannot write '.*': {cause}"):
        write(tmp_path / name)
