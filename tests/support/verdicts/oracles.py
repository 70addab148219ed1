"""Runs a graph on onnxruntime and on ONNX's reference evaluator."""

import warnings
from contextlib import contextmanager
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

from support.verdicts.protos import copied

# A worker replaces it with shared memory, so that its parent knows whom to blame for a crash.
in_oracle = SimpleNamespace(value=0)
_NO_KERNEL = ("NOT_IMPLEMENTED", "is not a registered function/op", "official support for domain")


@contextmanager
def _foreign_code():
    in_oracle.value = 1
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        in_oracle.value = 0


def _options():
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    return options


class Oracles:
    """One model. Each way to run it gives its outputs by name, or None if that fails."""

    def __init__(self, model):
        self.model, self.failure = model, ""
        self.names = [output.name for output in model.graph.output]
        self.inputs = {each.name for each in model.graph.input}
        try:
            with _foreign_code():
                self.session = onnxruntime.InferenceSession(
                    model.SerializeToString(), _options(), ["CPUExecutionProvider"], enable_fallback=0
                )
        except Exception as error:
            self.session, self.failure = None, str(error)
        self.lacks_kernel = any(sign in self.failure for sign in _NO_KERNEL)
        self.can_run = bool(self.session) or self.lacks_kernel

    @cached_property
    def refusal(self):
        """What ONNX's checker has against the model."""
        try:
            with _foreign_code():
                onnx.checker.check_model(self.model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
            return str(error)
        return ""

    @property
    def loads(self):
        return bool(self.session) or (self.lacks_kernel and not self.refusal)

    @cached_property
    def _evaluator(self):
        return ReferenceEvaluator(self.model)

    def _outputs(self, run, feeds):
        try:
            with _foreign_code():
                results = run({name: array for name, array in feeds.items() if name in self.inputs})
        except Exception as error:
            self.failure = str(error)
            return None
        return dict(zip(self.names, results, strict=True))

    def runtime(self, feeds):
        return self.session and self._outputs(lambda given: self.session.run(None, given), feeds)

    def reference(self, feeds):
        return self._outputs(lambda given: list(map(np.asarray, self._evaluator.run(None, given))), feeds)

    def run(self, feeds):
        """On onnxruntime, or on the reference evaluator where onnxruntime lacks a kernel."""
        return self.reference(feeds) if self.lacks_kernel else self.runtime(feeds)


def exposing(model, names):
    """The model with these values of its main graph as its outputs."""
    copy = copied(model)
    del copy.graph.output[:]
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return Oracles(copy)


def spoiled(array):
    return ~np.isfinite(array) if array.dtype.kind == "f" else np.zeros(array.shape, bool)


def all_finite(outputs):
    return not any(spoiled(array).any() for array in outputs.values())


def agree(expected, found, tolerance=0.0):
    """Whether `found` has each of the expected outputs. All NaNs count as one value."""
    for name, array in expected.items():
        other = found[name]
        if (array.shape, array.dtype) != (other.shape, other.dtype):
            return False
        if array.dtype.kind != "f":
            if not np.array_equal(array, other):
                return False
        elif array.tobytes() != other.tobytes():
            wide, scale = array.astype(np.float64), np.abs(array[np.isfinite(array)]).max(initial=1)
            if not np.allclose(other, wide, 0, tolerance * float(scale), equal_nan=True):
                return False
    return True
