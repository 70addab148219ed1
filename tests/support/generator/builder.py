"""Writes a graph one statement a line. ONNX's own inference checks each node and gives its shapes."""

import json
import random
import re
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx

from nanlint_server.formats.onnx_text.printer import print_elements

FLOATS = ("float", "float16", "double")
_CODES = {name.lower(): code for name, code in onnx.TensorProto.DataType.items()}
_TYPES = {code: name for name, code in _CODES.items()}
# What an attribute is called once a later opset has made it an operand.
_AS_OPERAND = {"value": "constant_value", "k": "K"}


class Unfit(Exception):
    """The step does not suit the values at hand, or the opset."""


class Value(NamedTuple):
    name: str
    type: str
    shape: tuple  # of numbers and names. Sizes of one name are equal

    @property
    def rank(self):
        return len(self.shape)

    @property
    def is_static(self):
        return all(isinstance(size, int) for size in self.shape)

    def declared(self, sizes=None):
        sizes = ",".join(map(str, self.shape if sizes is None else sizes))
        return f"{self.type}{f'[{sizes}]' if sizes else ''} {self.name}".strip()

    def loosely_declared(self):
        return self.declared("?" * self.rank)


def code_of(type):
    return _CODES[type]


def numpy_type(type):
    return onnx.helper.tensor_dtype_to_np_dtype(_CODES[type])


def type_of(array):
    return "string" if array.dtype.kind in "OU" else _TYPES[onnx.helper.np_dtype_to_tensor_dtype(array.dtype)]


def words_in(text):
    return set(re.findall(r"\w+", text))


def need(condition):
    if not condition:
        raise Unfit


@cache
def _schema(op, opset):
    schema = onnx.defs.get_schema(op, opset) if onnx.defs.has(op, opset) else None
    if schema is None or schema.deprecated:
        return None
    return schema, set(schema.attributes), [operand.name for operand in schema.inputs]


def _attribute(name, value):
    if isinstance(value, float):
        return f"{name}: float = {value!r}"
    return f"{name} = {json.dumps(value)}"


class Builder:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.opset, self.type = 21, "float"
        self.imports = {}  # of the other domains
        self.inputs, self.initializers, self.functions = [], {}, []
        self.lines, self.visible = [], []  # of the graph or body that is being written
        self.depth, self.in_function = 0, False
        self.types, self._tensors, self._count = {}, {}, 0

    def chance(self, share):
        return self.random.random() < share

    def pick(self, *choices):
        return self.random.choice(choices)

    def fresh(self, stem):
        self._count += 1
        return f"{stem}{self._count}"

    def value(self, type, shape, stem="v"):
        """A value with a new name. A size of None gets a name of its own."""
        value = Value(self.fresh(stem), type, tuple(self.fresh("u") if s is None else s for s in shape))
        self.types[value.name] = type
        return value

    def constant(self, elements, type="int64"):
        with np.errstate(all="ignore"):
            array = np.asarray(elements).astype(numpy_type(type))
        value = self.value(type, array.shape, "k")
        if array.size <= 8 and array.ndim < 2:
            self._tensors[value.name] = onnx.numpy_helper.from_array(array)
        return self.stored(value, print_elements(array))

    def stored(self, value, elements):
        if self.in_function or (self.opset >= 9 and self.chance(0.25)):
            self.lines.append(
                f"{value.name} = Constant<value = {value._replace(name='').declared()} {elements}>()"
            )
        else:
            self.initializers[value.name] = f"{value.declared()} = {elements}"
        return value

    def write(self, results, head, operands):
        """Adds a statement whose results the caller has worked out."""
        names = ", ".join(operand.name if operand else '""' for operand in operands)
        self.lines += f"{', '.join(result.name for result in results)} = {head}({names})".split("\n")
        self.visible += [result for result in results if result.type in _CODES]
        return results[0] if len(results) == 1 else results

    def op(self, op, *operands, results=1, gives=None, **settings):
        """Adds a standard op. Each setting becomes an attribute or an operand, as the opset has it.

        `gives` is the result's shape, where ONNX cannot tell it.
        """
        need(_schema(op, self.opset))
        _, attributes, slots = _schema(op, self.opset)
        operands, written = list(operands), []
        for name, setting in settings.items():
            if setting is None:
                continue
            if name in attributes:
                need(not isinstance(setting, Value) and setting != [])
                written.append(_attribute(name, setting))
                continue
            name = name if name in slots else _AS_OPERAND.get(name)
            need(name in slots)
            if not isinstance(setting, Value):
                type = operands[0].type if isinstance(setting, float) else "int64"
                setting = self.constant([setting] if name == "K" else setting, type)
            operands += [None] * (slots.index(name) + 1 - len(operands))
            operands[slots.index(name)] = setting
        head = f"{op}<{', '.join(written)}>" if written else op
        return self.write(self.inferred(head, operands, results, gives), head, operands)

    def inferred(self, head, operands, count, gives=None):
        names = [f"y{slot}" for slot in range(count)]
        given = ", ".join(operand.name if operand else '""' for operand in operands)
        node = onnx.parser.parse_node(f"{', '.join(names)} = {head}({given})")
        need(_schema(node.op_type, self.opset))
        types = {x.name: onnx.helper.make_tensor_type_proto(_CODES[x.type], x.shape) for x in operands if x}
        tensors = {name: self._tensors[name] for name in types if name in self._tensors}
        try:
            found = onnx.shape_inference.infer_node_outputs(
                _schema(node.op_type, self.opset)[0],
                node,
                types,
                tensors,
                opset_imports=[onnx.helper.make_opsetid("", self.opset)],
            )
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError):
            raise Unfit from None
        return [self._result(found.get(name), operands, gives) for name in names]

    def _result(self, type, operands, shape):
        need(shape is not None or (type and type.tensor_type.HasField("shape")))
        if shape is None:
            sizes = type.tensor_type.shape.dim
            shape = [
                size.dim_value if size.HasField("dim_value") else size.dim_param or None for size in sizes
            ]
        numbers = [size for size in shape if isinstance(size, int)]
        need(len(shape) <= 5 and min(numbers, default=0) >= 0 and np.prod(numbers) <= 600)
        code = type and type.tensor_type.elem_type
        return self.value(_TYPES[code] if code else operands[0].type, shape)

    def attempt(self, step):
        """Runs a step, and takes back what it wrote if it does not fit."""
        lines, visible, imports = len(self.lines), len(self.visible), dict(self.imports)
        try:
            step(self)
        except Unfit:
            del self.lines[lines:], self.visible[visible:]
            self.imports = imports
            return False
        return True

    @contextmanager
    def body(self, values, is_function=False):
        """Until it ends, statements go to the list that it gives, and see these values last."""
        outer = self.lines, self.visible, self.in_function
        self.lines, self.visible = [], [*([] if is_function else self.visible), *values]
        self.in_function, self.depth = self.in_function or is_function, self.depth + 1
        try:
            yield self.lines
        finally:
            self.lines, self.visible, self.in_function = outer
            self.depth -= 1
