"""For tests that hold a node which onnxruntime refuses against a twin that it runs."""

import re

import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from support.examples import runtime_for
from support.linting import lint


def twins(text):
    """The text with `a`, and then with `b`, in the place of each `«a|b»`."""
    return [re.sub(r"«(.*?)\|(.*?)»", side, text) for side in (r"\1", r"\2")]


def runs(text, feeds):
    run = runtime_for(onnx.parser.parse_model(text))
    try:
        return bool(run and run(feeds))
    except (Fail, InvalidArgument, RuntimeException):
        return False


def errors_in(text):
    return [finding.message for finding in lint(text).findings if finding.severity == "error"]
