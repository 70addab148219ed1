"""One small network, as an exporter, an optimiser and a quantiser would each write it."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

LAYERS, WIDTH, HIDDEN = 4, 16, 24
FEEDS = {"x": np.random.default_rng(1).standard_normal((2, 6, WIDTH)).astype(np.float32)}


class Style(NamedTuple):
    scopes: str = ""  # "names" as TorchScript's exporter writes them, "metadata" as dynamo's does, or none
    fused: bool = False
    int8: bool = False


class _Writer:
    def __init__(self, style):
        self.style, self.nodes, self.stored, self.modules = style, [], [], {}
        self.generator = np.random.default_rng(0)

    def store(self, array, name):
        name = name if self.style.scopes else f"val_{len(self.nodes)}_{len(self.stored)}"
        self.stored.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def weight(self, name, shape, centre=0.0, spread=0.25):
        return (centre + spread * self.generator.standard_normal(shape)).astype(np.float32), name

    def op(self, module, op, *operands, results=1, **attributes):
        count = len(self.nodes)
        name = f"/{module.replace('.', '/')}/{op}_{count}" if self.style.scopes == "names" else f"val_{count}"
        node = helper.make_node(op, operands, [name, f"{name}_scale", f"{name}_zero"][:results], **attributes)
        if self.style.scopes == "metadata":
            scopes = ["", *dict.fromkeys([module.partition(".")[0], module]), op.lower()]
            node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(scopes))
        self.nodes.append(node)
        self.modules[module] = name
        return name

    def norm(self, module, x):
        gain = self.store(*self.weight(f"{module}.weight", WIDTH, 1, 0.1))
        if self.style.fused:
            return self.op(module, "LayerNormalization", x, gain, epsilon=1e-5)
        centred = self.op(module, "Sub", x, self.op(module, "ReduceMean", x, axes=[-1]))
        variance = self.op(module, "ReduceMean", self.op(module, "Mul", centred, centred), axes=[-1])
        epsilon = self.op(module, "Constant", value=numpy_helper.from_array(np.float32(1e-5)))
        deviation = self.op(module, "Sqrt", self.op(module, "Add", variance, epsilon))
        return self.op(module, "Mul", self.op(module, "Div", centred, deviation), gain)

    def linear(self, module, x, shape):
        matrix, _ = self.weight("", shape)
        bias = self.store(*self.weight(f"{module}.bias", shape[1], spread=0.1))
        if not self.style.int8:
            product = self.op(module, "MatMul", x, self.store(matrix, f"onnx::MatMul_{len(self.nodes)}"))
            return self.op(module, "Add", *((bias, product) if self.style.fused else (product, bias)))
        step = abs(matrix).max() / np.float32(127)
        integers = self.store(np.rint(matrix / step).astype(np.int8), f"{module}.quantized")
        q = self.op(module, "DynamicQuantizeLinear", x, results=3)
        sums = self.op(module, "Cast", self.op(module, "MatMulInteger", q, integers, f"{q}_zero"), to=1)
        scale = self.op(module, "Mul", f"{q}_scale", self.store(step, f"{module}.step"))
        return self.op(module, "Add", self.op(module, "Mul", sums, scale), bias)

    def block(self, name, x):
        hidden = self.linear(f"{name}.up", self.norm(f"{name}.norm", x), (WIDTH, HIDDEN))
        if self.style.fused:
            active = self.op(name, "HardSwish", hidden)
        else:
            active = self.op(name, "Mul", hidden, self.op(name, "HardSigmoid", hidden, alpha=1 / 6))
        return self.op(name, "Add", x, self.linear(f"{name}.down", active, (HIDDEN, WIDTH)))


def _written(style):
    writer, x = _Writer(style), "x"
    for layer in range(LAYERS):
        x = writer.block(str(layer), x)
    writer.nodes[-1].output[0] = writer.modules[str(LAYERS - 1)] = "y"
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, ["b", "s", WIDTH])] for name in "xy")
    graph = helper.make_graph(writer.nodes, "network", *ends, writer.stored)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    onnx.checker.check_model(model)
    return model, writer.modules


def network(**style):
    return _written(Style(**style))[0]


def dump():
    """Each module's result by ONNX's reference evaluator, as forward hooks would save them."""
    model, modules = _written(Style())
    values = ReferenceEvaluator(model).run(None, FEEDS, intermediate=True)
    return {module: values[name] for module, name in modules.items()} | {"y": values["y"]}


def saved(name, model):
    onnx.save(model, name)
    np.savez("in.npz", **FEEDS)
    return name
