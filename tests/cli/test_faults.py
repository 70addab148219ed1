"""Each file in `tests/faults` says `run: COMMAND -> CLAIMS`. In a claim, `a|b` means either."""

import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator
from support.command import finish, nanlint, start
from support.examples import runtime_for
from support.files import ROOT

FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT)
RUNS = [
    pytest.param(path, command, claims, id=f"{path.parent.name}/{path.stem} {command.split()[0]}")
    for path in sorted((ROOT / "tests" / "faults").rglob("*.*"))
    if path.suffix != ".npz"
    for command, claims in re.findall(r"(?:#|//) run: (.*) -> (.*)", path.read_text())
]


def in_double(model):
    for value in (*model.graph.input, *model.graph.output):
        if value.type.tensor_type.elem_type in FLOATS:
            value.type.tensor_type.elem_type = TensorProto.DOUBLE
    for tensor in model.graph.initializer:
        if tensor.data_type in FLOATS:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(float), tensor.name))
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if attribute.name == "to" and attribute.i in FLOATS:
            attribute.i = TensorProto.DOUBLE
    return model


class Outcome:
    def __init__(self, original, command):
        self.original, self.copy = original, Path(original.name)
        words = [*command.replace("{}", original.name).split(), "--format", "json"]
        for file in original.parent.iterdir():
            if file.stem == original.stem or file.name in words:
                shutil.copy(file, file.name)
        # Only a process of its own can outlive a crash.
        self.ran = finish(start(*words)) if "crashes" in original.stem else nanlint(*words)

    def faults(self, ran=None):
        return [finding for finding in (ran or self.ran).json["findings"] if finding["severity"] != "hint"]

    def errors(self, ran=None):
        return [finding for finding in self.faults(ran) if finding["severity"] == "error"]

    @property
    def feeds(self):
        return dict(np.load(self.original.with_suffix(".npz")))

    def fixed_outputs(self):
        """By onnxruntime, and by the reference evaluator, which really rounds to half after each op."""
        model = onnx.parser.parse_model(self.copy.read_text())
        with np.errstate(all="ignore"):
            return runtime_for(model)(self.feeds)[0], ReferenceEvaluator(model).run(None, self.feeds)[0]

    def is_as_in_double(self):
        model = in_double(onnx.parser.parse_model(self.original.read_text()))
        (exact,) = ReferenceEvaluator(model).run(None, {k: v.astype(float) for k, v in self.feeds.items()})
        return all(np.allclose(found, exact, rtol=0.02, atol=1e-6) for found in self.fixed_outputs())

    def holds(self, claim):
        match claim.split():
            case ["status", number]:
                return self.ran.status == int(number)
            case ["culprit", value]:
                return self.ran.json["comparisons"][0]["culprit"] == value
            case ["limit", value]:
                return any(limit["value"] == value for limit in self.ran.json["probe"]["limits"])
            case ["unproven"]:
                return bool(self.faults()) or any(
                    file["unproven_overflows"] for file in self.ran.json["files"]
                )
            case ["silent"]:
                return not self.faults()
            case ["finding"]:
                return bool(self.faults())
            case ["quiet"]:
                return all(finding["rule"] == "broadcast-needs-expand" for finding in self.faults())
            case ["no", "error"]:
                return not self.errors()
            case ["error", value]:
                return any(finding["value"] == value for finding in self.errors())
            case ["finding", value]:
                return any(finding["value"] == value for finding in self.faults())
            case ["rule", rule]:
                return any(finding["rule"] == rule for finding in self.faults())
            case ["as", "in", "double"]:
                return self.is_as_in_double()
            case ["finite"]:
                return all(np.isfinite(found).all() for found in self.fixed_outputs())
            case ["still", "reported"]:
                return bool(self.errors(nanlint("check", self.copy, "--format", "json")))
        raise ValueError(f"unknown claim: {claim}")


def alternatives(claim):
    """`status 0|2` stands for `status 0|status 2`."""
    kind, _, rest = claim.partition(" ")
    if kind in ("status", "culprit", "limit"):
        return [f"{kind} {each}" for each in rest.split("|")]
    return claim.split("|")


@pytest.mark.parametrize(("path", "command", "claims"), RUNS)
def test_a_fault_gives_its_result(path, command, claims):
    outcome = Outcome(path, command)
    failed = [claim for claim in claims.split(", ") if not any(map(outcome.holds, alternatives(claim)))]
    assert not failed, outcome.ran.out + outcome.ran.err
