"""Turns the `examples` of an entry into graphs, and runs them on an oracle.

An example is a node in ONNX text, whose operands say what they are in place of their names:

| Operand | Means |
|---|---|
| `[2,3]`, `int8[2,3]`, `uint8[]` | a random tensor, of float unless a type is given |
| `x` | short for `[2,3,4]` |
| `float[2] {1, 2}` | this constant |
| `{1, 2}`, `1`, `0.5` | a constant int64 vector, int64 scalar or float scalar |
| nothing | an operand that is left out |

Results are named only where there are several: `y, i = TopK(x, {2})`. A random int32 or int64 is 0 or 1,
so that it can be an index. An example is tried at each opset where the op changes and the example is valid.
"""

import re
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

from nanlint_server.formats.onnx_text.printer import print_elements
from nanlint_server.ir import dtypes
from nanlint_server.ops.schemas import MICROSOFT, ML, versions_of

# onnxruntime starts here. An entry that ends earlier is tried at its last opset.
FIRST_OPSET = 7
_NODE = re.compile(r"(?:([\w, ]+) = )?(\w+(?:<.*>)?)\((.*)\)", re.DOTALL)
_COMMA = re.compile(r",(?![^\[{]*[\]}])")
_OPERAND = re.compile(r"(\w*)\[([\d,]*)\](?: (\{.*\}))?", re.DOTALL)
_SHORT_FORMS = {
    r"x": "[2,3,4]",
    r"(-?\d+)": r"int64[] {\1}",
    r"(-?[\d.]+(?:e-?\d+)?)": r"float[] {\1}",
    r"\{.*\}": lambda found: f"int64[{found[0].count(',') + 1}] {found[0]}",
}


class Operand(NamedTuple):
    name: str
    type: str
    shape: tuple
    elements: str | None  # None for a random one

    @property
    def is_float(self):
        return dtypes.BY_NAME[self.type] in dtypes.ARITHMETIC_FLOATS

    def declared(self, name="", sizes=None):
        sizes = ",".join(map(str, self.shape if sizes is None else sizes))
        return f"{self.type}{f'[{sizes}]' if sizes else ''} {name or self.name}"

    def stored(self, array, name=""):
        return f"{self.declared(name)} = {print_elements(array)}"

    def drawn(self, generator):
        code = dtypes.BY_NAME[self.type]
        if code == dtypes.STRING:
            return np.asarray(generator.choice(["a", "b", "c"], self.shape), object)
        if code in dtypes.FLOATS:
            values = generator.standard_normal(self.shape)
        else:
            low, high = dtypes.INTEGERS[code] if dtypes.BITS[code] <= 8 else (0, 1)
            values = generator.integers(low, high, self.shape, endpoint=True)
        return np.asarray(values).astype(dtypes.to_numpy(code))


def _operand(slot, text):
    for pattern, spelled in _SHORT_FORMS.items():
        if re.fullmatch(pattern, text):
            text = re.sub(pattern, spelled, text)
    kind, sizes, elements = _OPERAND.fullmatch(text).groups()
    return Operand(f"in{slot}", kind or "float", tuple(map(int, filter(None, sizes.split(",")))), elements)


class Example:
    """One example at one opset of its op's domain."""

    def __init__(self, entry, source, opset):
        self.entry, self.source, self.opset = entry, source, opset
        results, head, operands = _NODE.fullmatch(source).groups()
        words = [word.strip() for word in _COMMA.split(operands)] if operands else []
        self.slots = [_operand(slot, word) if word else None for slot, word in enumerate(words)]
        self.random = [operand for operand in self.slots if operand and operand.elements is None]
        self.results = [name.strip() for name in (results or "y").split(",") if name.strip()]
        names = ", ".join(operand.name if operand else "" for operand in self.slots)
        self.node = f"{results or 'y'} = {entry.domain}{'.' * bool(entry.domain)}{head}({names})"

    def __repr__(self):
        return f"{self.source} at opset {self.opset}"

    def text(self, inputs=None, stored=(), before=(), comments=()):
        """The graph. By default each random operand is an input."""
        inputs = [operand.declared() for operand in self.random] if inputs is None else inputs
        fixed = [f"{each.declared()} = {each.elements}" for each in self.slots if each and each.elements]
        imports = {"": 21, self.entry.domain: self.opset}
        header = ", ".join(f'"{domain}" : {opset}' for domain, opset in imports.items())
        lines = [
            *comments,
            f"<ir_version: 11, opset_import: [{header}]>",
            f"g ({', '.join(inputs)}) => ({', '.join(self.results)}) <{', '.join([*fixed, *stored])}> {{",
        ]
        return "\n".join([*lines, *before, self.node, "}"])

    def feeds(self, generator):
        return {operand.name: operand.drawn(generator) for operand in self.random}

    def find_oracle(self):
        """Sets `run`, which gives the results for some feeds. False if the example is not valid here."""
        model = onnx.parser.parse_model(self.text())
        is_onnx = self.entry.domain != MICROSOFT and onnx.defs.has(self.entry.name, self.entry.domain)
        if is_onnx and not _is_valid(model):
            return False
        self.run = runtime_for(model) or (is_onnx and (_older_runtime_for(model) or _reference_for(model)))
        return bool(self.run)


def _is_valid(model):
    context = onnx.checker.C.CheckerContext()
    context.ir_version = model.ir_version
    context.opset_imports = {entry.domain: entry.version for entry in model.opset_import}
    try:
        onnx.checker.check_node(model.graph.node[0], context)
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def runtime_for(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)
    except Exception:
        return None
    return lambda feeds: session.run(None, feeds)


def _older_runtime_for(model):
    """onnxruntime at the op's previous version, where the later one only added types."""

    def meaning(schema):
        attributes = {name: each.default_value for name, each in schema.attributes.items()}
        return schema.doc, attributes, [each.name for each in (*schema.inputs, *schema.outputs)]

    node, older = model.graph.node[0], onnx.ModelProto.FromString(model.SerializeToString())
    opset = next(each for each in older.opset_import if each.domain == node.domain)
    schema = onnx.defs.get_schema(node.op_type, opset.version, node.domain)
    opset.version = schema.since_version - 1
    if not onnx.defs.has(node.op_type, opset.version, node.domain):
        return None
    before = onnx.defs.get_schema(node.op_type, opset.version, node.domain)
    return runtime_for(older) if meaning(before) == meaning(schema) else None


def _reference_for(model):
    try:
        evaluator = ReferenceEvaluator(model)
    except (NotImplementedError, RuntimeError):
        return None

    def run(feeds):
        with np.errstate(all="ignore"):
            return [np.asarray(result) for result in evaluator.run(None, feeds)]

    return run


def opsets_of(entry):
    """One opset for each version of the op that the entry covers."""
    first = 1 if entry.domain in (ML, MICROSOFT) else min(FIRST_OPSET, entry.until or FIRST_OPSET)
    versions = versions_of(entry.name, entry.domain)
    starts = {max(schema.since, entry.since, first) for schema in versions if not schema.deprecated}
    return sorted(start for start in starts if start <= (entry.until or start)) or [
        max(first, 14) if not entry.domain else 1
    ]


@cache
def examples_of(entry):
    every = (Example(entry, source, opset) for opset in opsets_of(entry) for source in entry.examples)
    return [example for example in every if example.find_oracle()]
