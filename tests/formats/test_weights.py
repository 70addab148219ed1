"""External weights: what is read, what is refused, and what `check` makes of them."""

import os
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support.command import nanlint
from support.running import with_header

from nanlint_server.errors import NanlintError
from nanlint_server.formats.weights import Weights
from nanlint_server.ir import dtypes
from nanlint_server.ir.types import Tensor

pytestmark = pytest.mark.usefixtures("folder")
VALUES = np.arange(6, dtype=np.float32)


def reference(location, size=6, **keys):
    return Tensor(dtypes.FLOAT, (size,), external={"location": location, **keys})


def check(location, size=6, op="Mul"):
    weight = f'<float[{size}] w = ["location": "{location}"]>'
    body = f"g (float[{size}] x) => (float[{size}] y) {weight} {{ y = {op} (x, w) }}"
    Path("m.onnxtxt").write_text(with_header(body))
    return nanlint("check", "m.onnxtxt", "--format", "json")


@pytest.mark.parametrize("size", [6, 2**17])
def test_the_same_array_until_the_file_changes(size):
    Path("sub").mkdir()
    Path("sub/w").write_bytes(b"pad" + np.arange(size, dtype=np.float32).tobytes())
    weights, location = Weights("."), "sub/../sub/w"
    first = weights(reference(location, size, offset="3"))
    assert first[-1] == size - 1
    assert weights(reference(location, size, offset="3", length=str(4 * size))) is first
    Path("new").write_bytes(b"pad" + np.ones(size, np.float32).tobytes())
    os.replace("new", "sub/w")
    assert weights(reference(location, size, offset="3"))[-1] == 1
    os.remove("sub/w")
    assert weights(reference(location, size)) is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"offset": "4"}, "shorter than declared: it has 24 bytes, but 24 are needed from offset 4"),
        ({"length": "20"}, "shorter than declared: its `length` is 20 bytes, but the shape needs 24"),
        ({"offset": "-4"}, "`offset` of the external data is `-4`"),
        ({"location": "."}, "not a regular file"),
        ({"location": ""}, "no `location`"),
        ({"location": "a\0b"}, "not a valid file name"),
        ({"location": "pointer"}, "is a Git LFS pointer"),
    ],
)
def test_bad_weights_say_why(keys, message):
    VALUES.tofile("w")
    Path("pointer").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 24\n")
    with pytest.raises(NanlintError, match=message):
        Weights(".")(reference(**{"location": "w"} | keys))


@pytest.fixture(scope="module")
def opened():
    """The paths that this process opens while the list is not empty. A hook cannot be removed."""
    paths = []
    sys.addaudithook(lambda event, args: paths.append(str(args[0])) if paths and event == "open" else None)
    yield paths
    paths.clear()


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("{outside}", "is absolute"),
        ("../outside", "through `..`"),
        ("sub/../../outside", "through `..`"),
        ("link", "through a symbolic link"),
        ("up/outside", "through a symbolic link"),
    ],
)
def test_nothing_outside_the_folder_is_opened(location, cause, folder, opened):
    outside = folder.parent / "outside"
    VALUES.tofile(outside)
    os.symlink(outside, "link")
    os.symlink("..", "up")
    opened[:] = ["start"]
    ran = check(location.format(outside=outside))
    assert (ran.status, ran.rules) == (2, ["bad-weights"])
    assert cause in ran.json["findings"][0]["message"]
    assert "m.onnxtxt" in opened
    assert str(outside) not in map(os.path.realpath, opened[:])


def test_missing_weights_are_no_error():
    ran = check("absent")
    assert (ran.status, ran.rules) == (0, [])


def test_weights_take_part_in_the_analysis():
    VALUES.tofile("w")
    assert check("w", op="Div").rules == ["always-non-finite"]


def test_large_weights_are_scanned_without_a_copy():
    size = 2**26
    with open("w", "wb") as file:
        file.seek(4 * (size - 1))
        file.write(np.float32("nan").tobytes())
    tracemalloc.start()
    try:
        (finding,) = check("w", size).json["findings"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (finding["rule"], finding["value"]) == ("non-finite-literal", "w")
    assert f"[{size - 1}]" in finding["message"]
    assert peak < size // 2
