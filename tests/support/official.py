"""ONNX's own node tests, generated once and then kept beside pytest's cache."""

import os
import pickle
import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx

from support.files import ROOT


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: list
    outputs: list
    rtol: float
    atol: float


def plain(data):
    if isinstance(data, onnx.TensorProto):
        return onnx.numpy_helper.to_array(data)
    if isinstance(data, list):
        return [plain(item) for item in data]
    return None if data is None else np.asarray(data)


@cache
def official_cases():
    stored = ROOT / ".pytest_cache" / f"official-{onnx.__version__}-{np.__version__}.pickle"
    if not stored.exists():
        from onnx.backend.test.case.node import collect_testcases

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = collect_testcases(None)
        rows = [
            (c.name, c.model, *(plain(list(side)) for side in c.data_sets[0]), c.rtol, c.atol) for c in found
        ]
        stored.parent.mkdir(exist_ok=True)
        partial = stored.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(rows))
        partial.replace(stored)
    return [Case(*row) for row in pickle.loads(stored.read_bytes())]
