"""An onnxruntime that is damaged, too old or overlaid. A folder on PYTHONPATH hides the real one."""

import os

import pytest
from support.command import finish, start
from support.files import ROOT

GRAPH = ROOT / "examples" / "classifier.onnxtxt"
# A refusal of one of onnxruntime's ops asks the installed release whether it agrees.
REFUSED = """<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
g (float[2] x) => (float[2] y) { y = com.microsoft.Gelu(x, x) }
"""


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    return tmp_path / "site"


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def record_build(site, name):
    write(site / f"{name.replace('-', '_')}-1.0.dist-info/METADATA", f"Name: {name}\nVersion: 1.0\n")
    write(site / f"{name.replace('-', '_')}-1.0.dist-info/top_level.txt", "onnxruntime\n")


def run(site, *args):
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    return finish(start(*args, env={"PYTHONPATH": path}))


def test_a_folder_without_its_native_code(site):
    write(site / "onnxruntime/__init__.py")
    ran = run(site, "parity", GRAPH)
    assert ran.status == 2
    assert "onnxruntime cannot be imported (No module named 'onnxruntime.capi'); reinstall `onnx" in ran.err


def test_linting_does_not_need_it(site):
    write(site / "onnxruntime/__init__.py")
    write(graph := site / "g.onnxtxt", REFUSED)
    ran = run(site, "check", graph, "--format", "json")
    assert (ran.status, ran.rules) == (1, ["bad-operands"])


def test_a_release_below_the_floor(site):
    write(site / "onnxruntime/__init__.py", "__version__ = '1.22.1'")
    write(site / "onnxruntime/capi/onnxruntime_pybind11_state.py")
    ran = run(site, "parity", GRAPH)
    assert ran.status == 2
    assert "onnxruntime 1.22.1 is too old; reinstall `onnxruntime`, at 1.23 or later" in ran.err


def test_a_provider_that_another_build_overwrote(site):
    command = ["parity", GRAPH, "--against", "onnxruntime:cuda"]
    assert "over each other" not in run(site, *command).err
    record_build(site, "onnxruntime-gpu")
    ran = run(site, *command)
    assert ran.status == 2
    assert "no provider `cuda`" in ran.err
    assert "`onnxruntime` and `onnxruntime-gpu` are installed over each other" in ran.err
