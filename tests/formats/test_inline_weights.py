"""Large tensors inside a binary: read as views and written as a stream, against ONNX's own loader."""

import io
import os
import random
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper
from support.command import finish, nanlint, start

from nanlint_server.errors import NanlintError
from nanlint_server.formats.files import read_source, read_stream
from nanlint_server.formats.left_behind import left_behind
from nanlint_server.formats.onnx_binary import splicing
from nanlint_server.formats.onnx_binary.proto import from_proto, to_proto
from nanlint_server.formats.saving import save_model
from nanlint_server.ir.graph import Block, Graph, Model, Value
from nanlint_server.ir.mapped import map_behind, release
from nanlint_server.ir.rebuilding import with_tensors
from nanlint_server.ir.types import Tensor
from nanlint_server.ops import literals

pytestmark = pytest.mark.usefixtures("folder")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
SIZE = 2**17 + 1
PLACES = ("initializer", "constant", "branch", "inner", "function", "default", "list")


def everywhere(dtype="f", size=SIZE):
    """A model with a tensor in each place that can hold one, and their elements by name."""
    generator = np.random.default_rng(0)
    arrays = {name: generator.integers(0, 7, size).astype(dtype) for name in PLACES}
    tensors = {name: numpy_helper.from_array(array, name) for name, array in arrays.items()}

    def constant(name):
        return helper.make_node("Constant", [], [name], value=tensors[name])

    branch = helper.make_graph([constant("inner")], "b", [], [], [tensors["branch"]])
    nodes = [
        constant("constant"),
        helper.make_node("Any", [], ["y"], domain="acme", a=0.5, b=branch, c=[tensors["list"]], d=[1.0, 2.0]),
    ]
    function = helper.make_function("acme", "F", [], ["function"], [constant("function")], [])
    function.attribute_proto.append(helper.make_attribute("w", tensors["default"]))
    graph = helper.make_graph(nodes, "g", [], [], [tensors["initializer"]])
    return helper.make_model(graph, functions=[function]), arrays


def arrays_of(model):
    found = {}
    with_tensors(model, lambda tensor, *_: found.update({tensor.name: tensor.array()}) or tensor)
    return found


def chain(layers, side):
    weights = [numpy_helper.from_array(np.full((side, side), 1 / side, "f"), f"w{i}") for i in range(layers)]
    nodes = [helper.make_node("MatMul", [f"h{i}", f"w{i}"], [f"h{i + 1}"]) for i in range(layers)]
    first, last = (helper.make_tensor_value_info(f"h{i}", 1, [2, side]) for i in (0, layers))
    graph = helper.make_graph(nodes, "g", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


@pytest.mark.parametrize("dtype", ["f", "e", "i8", "u1", "c8", ml_dtypes.bfloat16, ml_dtypes.int4])
def test_every_large_tensor_is_a_view_of_one_map_and_is_written_as_protobuf_would(dtype):
    proto, arrays = everywhere(dtype)
    onnx.save(proto, "m.onnx")
    source = read_source("m.onnx")
    (model,) = source.parse().models
    found = arrays_of(model)
    for name, array in arrays.items():
        release(found[name])
        np.testing.assert_array_equal(found[name], array, strict=True)
        assert dtype is ml_dtypes.int4 or map_behind(found[name]) is source.content
    save_model(model, source, Path("out.onnx"))
    written = onnx.load("out.onnx")
    assert Path("out.onnx").read_bytes() == written.SerializeToString()
    assert written == to_proto(from_proto(proto))
    assert written.graph.initializer == proto.graph.initializer


def test_a_strided_weight_is_written_in_order():
    onnx.save(chain(1, 2), "m.onnx")
    turned = np.arange(300 * 200, dtype="f").reshape(300, 200).T
    model = Model(Graph("g", values=Block([Value("w", tensor=Tensor.of(turned))])), {"": 18}, 10)
    save_model(model, read_source("m.onnx"), Path("out.onnx"))
    np.testing.assert_array_equal(numpy_helper.to_array(onnx.load("out.onnx").graph.initializer[0]), turned)


def test_fields_that_come_twice_are_merged_as_protobuf_merges_them():
    first, second = (everywhere(dtype)[0] for dtype in "fi")
    second.graph.initializer[0].name = "other"
    Path("m.onnx").write_bytes(first.SerializeToString() + second.SerializeToString())
    assert to_proto(read_source("m.onnx").parse().models[0]) == to_proto(from_proto(onnx.load("m.onnx")))


def outcome(data):
    try:
        parsed = read_stream(io.BytesIO(data), "m.onnx").parse()
    except NanlintError as error:
        return str(error)
    return to_proto(parsed.models[0]), parsed.problems


def test_a_cut_or_damaged_file_reads_as_when_protobuf_gets_all_of_it(monkeypatch):
    data, rng = everywhere(size=3)[0].SerializeToString(), random.Random(0)
    files = [data[:end] for end in range(len(data))]
    for at in range(len(data)):
        files += (
            data[:at] + bytes([byte]) + data[at + 1 :] for byte in (data[at] ^ 0x80, rng.randrange(256))
        )
    expected = list(map(outcome, files))
    monkeypatch.setattr(splicing, "LARGE_BYTES", 1)
    tickets = splicing.Tickets()
    tickets.without_weights(data)
    assert len(tickets.arrays) == len(PLACES)
    assert list(map(outcome, files)) == expected


def test_a_mapped_file_that_is_cut_or_holds_too_few_bytes_says_so():
    proto = chain(1, 300)
    Path("m.onnx").write_bytes(proto.SerializeToString()[:300_000])
    assert (
        "is truncated: it has 300,000 bytes, but its protobuf needs at least"
        in nanlint("check", "m.onnx").err
    )
    proto.graph.initializer[0].dims[0] = 301
    onnx.save(proto, "m.onnx")
    assert "`w0` holds 360,000 bytes, but its shape needs 361,200" in nanlint("check", "m.onnx").out


def test_nesting_past_protobufs_limit_is_named():
    proto = chain(1, 300)
    graph = proto.graph
    for _ in range(500):
        graph = graph.node.add().attribute.add().g
    graph.doc_string = "x" * SIZE
    data = proto.SerializeToString()
    with pytest.raises(DecodeError):
        onnx.load_from_string(data)
    assert "more deeply than protobuf can decode" in outcome(data)


@pytest.mark.parametrize("through", ["pipe", "file"])
def test_standard_input(through):
    proto = chain(2, 300)
    proto.graph.initializer[1].raw_data = (
        proto.graph.initializer[1].raw_data[4:] + np.float32("nan").tobytes()
    )
    onnx.save(proto, "m.onnx")
    with open("m.onnx", "rb") as file:
        process = start(
            "check", "-", "--format", "json", stdin=subprocess.PIPE if through == "pipe" else file
        )
        if through == "pipe":
            process.stdin.write(file.read())
        (finding,) = finish(process).json["findings"]
    assert finding["value"] == "w1"
    assert "[299,299]" in finding["message"].replace(", ", ",")


def test_what_is_left_behind_is_known_without_the_file():
    proto = chain(1, 300)
    proto.graph.initializer[0].segment.end = 1
    onnx.save(proto, "m.onnx")
    source = read_source("m.onnx")
    os.remove("m.onnx")
    assert left_behind(source, source.parse(), ()) == {"the tensor field `segment` is left out": ["w0"]}


def test_a_source_that_may_not_map_outlives_its_file():
    proto, arrays = everywhere()
    onnx.save(proto, "m.onnx")
    found = arrays_of(read_source("m.onnx", may_map=False).parse().models[0])
    assert not any(map(map_behind, found.values()))
    os.truncate("m.onnx", 0)
    np.testing.assert_equal(found, arrays)


@pytest.mark.parametrize("target", ["out.onnx", "out.onnxtxt"])
def test_nothing_is_written_from_a_file_that_was_overwritten_meanwhile(target):
    onnx.save(chain(2, 300), "m.onnx")
    source = read_source("m.onnx")
    onnx.save(chain(3, 300), "m.onnx")
    with pytest.raises(NanlintError, match="changed while it was being read"):
        save_model(source.parse().models[0], source, Path(target))
    assert os.listdir() == ["m.onnx"]


def test_a_file_that_was_renamed_over_is_still_the_one_that_was_read():
    onnx.save(chain(2, 300), "m.onnx")
    source = read_source("m.onnx")
    onnx.save(chain(3, 400), "new.onnx")
    os.replace("new.onnx", "m.onnx")
    save_model(source.parse().models[0], source, Path("out.onnx"))
    assert onnx.load("out.onnx").graph.initializer == chain(2, 300).graph.initializer


def test_release_loses_nothing_that_was_written_to_a_private_map():
    np.zeros(SIZE, "f").tofile("w")
    array = np.memmap("w", "f", "c")
    array[:] = 1
    array.flags.writeable = False
    for each in (array, np.frombuffer(array.base, "f"), np.frombuffer(b"abcd", "f"), None):
        release(each)
    assert array.all()


@on_linux
@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(
    "command",
    ["check m.onnx", "convert m.onnx out.onnx", "convert m.onnx out.onnxtxt", "parity m.onnx m.onnx"],
)
def test_a_command_holds_few_of_the_weights_and_does_not_import_onnx(command, external):
    program = """
import re, sys
from nanlint_server.cli.dispatch import _dispatch
assert not _dispatch(sys.argv[1:]) and "onnx" not in sys.modules
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""

    def peak(side):
        onnx.save(chain(32, side), "m.onnx", save_as_external_data=external, location=f"weights{side}")
        ran = subprocess.run(
            [sys.executable, "-c", program, *command.split()], capture_output=True, text=True
        )
        assert ran.returncode == 0, ran.stderr
        return int(ran.stdout.split()[-1]) * 2**10

    weights = 32 * 4 * 1000**2
    assert peak(1000) - peak(32) < weights / 4


def test_onnxruntime_is_run_without_importing_onnx():
    onnx.save(chain(2, 8), "m.onnx")
    program = """
import sys
from nanlint_server.cli.dispatch import _dispatch
assert not _dispatch(["parity", "m.onnx"]) and "onnxruntime" in sys.modules and "onnx" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


@pytest.mark.parametrize("external", [False, True])
def test_a_fix_that_only_text_shows_costs_no_second_scan(external, monkeypatch):
    model, scanned = chain(2, 1100), []
    model.graph.node.reverse()
    onnx.save(model, "m.onnx", save_as_external_data=external)
    scan = literals.bounds_of_values
    monkeypatch.setattr(literals, "bounds_of_values", lambda *given: scanned.append(1) or scan(*given))
    report = nanlint("check", "m.onnx").out
    assert "[unsorted-nodes]" in report and "= fix:" in report
    assert len(scanned) == 2
