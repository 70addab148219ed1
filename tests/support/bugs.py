"""Plants one bug in an ONNX model, and says which ops a report may blame for it."""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument


class Bug(NamedTuple):
    kind: str
    what: str
    model: onnx.ModelProto
    values: list[str]  # the results of the ops that were changed


def _weights(model, least_rank):
    """Those that one op reads, with that op's result. Tables are left out: most of their rows are unused."""
    readers = defaultdict(list)
    for node in model.graph.node:
        for name in node.input:
            readers[name].append(node)
    return [
        (tensor, readers[tensor.name][0].output[0])
        for tensor in model.graph.initializer
        if len(readers[tensor.name]) == 1
        and len(tensor.dims) >= least_rank
        and tensor.data_type != onnx.TensorProto.INT64
        and not any(word in tensor.name for word in ("zero_point", "_embeddings"))
    ]


def _pick(generator, items):
    return items[generator.integers(len(items))]


def _store(tensor, array):
    tensor.CopyFrom(numpy_helper.from_array(np.array(array, order="C"), tensor.name))


def swap(model, generator):
    groups = defaultdict(list)
    for tensor, value in _weights(model, 2):
        groups[tuple(tensor.dims), tensor.data_type].append((tensor, value))
    group = _pick(generator, [group for group in groups.values() if len(group) > 1])
    (first, one), (second, other) = (group[i] for i in generator.choice(len(group), 2, replace=False))
    arrays = numpy_helper.to_array(first), numpy_helper.to_array(second)
    _store(first, arrays[1])
    _store(second, arrays[0])
    return f"{first.name} with {second.name}", [one, other]


def permutation(model, generator):
    """A Transpose before a Reshape does nothing, or a weight's columns change places."""
    reshaped = {node.input[0] for node in model.graph.node if node.op_type == "Reshape"}
    turns = [n for n in model.graph.node if n.op_type == "Transpose" and n.output[0] in reshaped]
    if turns and generator.random() < 0.5:
        node = _pick(generator, turns)
        node.attribute[0].ints.sort()
        return f"the axes of {node.output[0]}", [node.output[0]]
    tensor, value = _pick(generator, _weights(model, 2))
    array = numpy_helper.to_array(tensor).copy()
    columns = array.shape[-1] // _pick(generator, [1, 4])
    array[..., :columns] = array[..., generator.permutation(columns)]
    _store(tensor, array)
    return f"{columns} columns of {tensor.name}", [value]


def epsilon(model, generator):
    def is_tiny(item):
        return item.name == "value" and not item.t.dims and 0 < numpy_helper.to_array(item.t) < 1e-4

    found = [(n, a) for n in model.graph.node for a in n.attribute if a.name == "epsilon" or is_tiny(a)]
    node, attribute = _pick(generator, found)
    new = _pick(generator, [1e-3, 1e-2, 1e-1])
    if attribute.name == "epsilon":
        attribute.f = new
    else:
        _store(attribute.t, np.float32(new))
    return f"{new} in {node.output[0]}", [node.output[0]]


def scale(model, generator):
    floats = [each for each in _weights(model, 0) if each[0].data_type == onnx.TensorProto.FLOAT]
    tensor, value = _pick(generator, [each for each in floats if "bias" not in each[0].name])
    factor = _pick(generator, [0.5, 0.9, 1.1, 2])
    _store(tensor, numpy_helper.to_array(tensor) * np.float32(factor))
    return f"{tensor.name} times {factor}", [value]


KINDS = (swap, permutation, epsilon, scale)


def plant(model, seed):
    """The kinds take turns from seed to seed."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    kind = KINDS[seed % len(KINDS)]
    what, values = kind(copy, np.random.default_rng(seed))
    return Bug(kind.__name__, what, copy, values)


def output_of(model, feeds):
    """None if the bug stops the run."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    with suppress(Fail, InvalidArgument):
        return session.run(None, feeds)[0]


def may_be_blamed(bug, paired):
    """The planted ops, or for one without a pair, the nearest paired ops after it."""
    pending, found = list(bug.values), set()
    for name in pending:
        if name in paired:
            found.add(name)
        else:
            readers = (
                node for node in bug.model.graph.node if name in node.input and node.op_type != "Shape"
            )
            pending += (result for node in readers for result in node.output if result not in pending)
    return found


def is_blamed(bug, comparison, is_first):
    """`is_first` says that the planted graph was A, and not B."""
    names = {op["value"]: op["value" if is_first else "against"] for op in comparison["ops"]}
    return names.get(comparison["culprit"]) in may_be_blamed(bug, set(names.values()))
