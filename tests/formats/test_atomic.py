"""A write leaves the old file or the new one, never a part."""

import os
import signal
import subprocess
import sys

import pytest

from nanlint_server.errors import NanlintError
from nanlint_server.formats.atomic import write_file


@pytest.fixture
def old(folder):
    (folder / "m").write_bytes(b"old")
    return folder / "m"


def in_a_process(code):
    start = (
        "import os, resource, pathlib\nfrom nanlint_server.formats.atomic import *\nm = pathlib.Path('m')\n"
    )
    return subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True, check=False)


def test_the_mode_and_a_link_are_kept(old, folder):
    old.chmod(0o640)
    (folder / "link").symlink_to(old)
    write_file(folder / "link", b"new")
    assert (old.read_bytes(), old.stat().st_mode & 0o777) == (b"new", 0o640)
    assert (folder / "link").is_symlink()
    assert sorted(os.listdir()) == ["link", "m"]


def test_a_read_only_file_is_refused(old):
    old.chmod(0o444)
    with pytest.raises(NanlintError, match="read-only"):
        write_file(old, b"new")
    assert old.read_bytes() == b"old"


def test_a_write_that_runs_out_of_room_leaves_nothing_behind(old):
    ended = in_a_process("resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\nwrite_file(m, bytes(200))")
    assert "NanlintError: cannot write m: File too large" in ended.stderr
    assert (old.read_bytes(), os.listdir()) == (b"old", ["m"])


def test_a_kill_halfway_leaves_the_old_file(old):
    ended = in_a_process("with replacing(m) as f:\n f.write(b'ne'); f.flush(); os.kill(os.getpid(), 9)")
    assert (ended.returncode, old.read_bytes()) == (-signal.SIGKILL, b"old")
    assert os.listdir() == ["m"] or not hasattr(os, "O_TMPFILE")


def test_a_pipe_is_written_to_and_not_replaced(folder):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(folder / "pipe", b"new")
        assert reader.read() == b"new"
    assert (folder / "pipe").is_fifo()
