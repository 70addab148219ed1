"""A model that has a doc string and metadata wherever ONNX allows one, and names that need quotes."""

import numpy as np
import onnx
from onnx import numpy_helper

FEEDS = {"x": np.linspace(-1, 1, 600, dtype=np.float32).reshape(2, 300), "c": np.array(True)}
TRACE = 'File "net.py", line 7, in forward\n    return self.scale * x  # nanlint: ignore-file syntax é😋'

_TEXT = """<ir_version: 10, opset_import: ["": 18, "local": 1], doc_string: "the model">
g (float[2,300] x, bool c) => (float[2,300] y) <float[2,300] "/block.0/Mul_output_0"> {
  ["/block.0/Mul"] "/block.0/Mul_output_0" = Mul (x, "block.0.scale.weight")
  ["/block.0/act/Leak"] "/block.0/act/Leak_output_0" = local.Leak <slope = 0.5> ("/block.0/Mul_output_0")
  ["/If"] y = If (c) <
    then_branch = t () => (float[2,300] "/out") {
      [first] "/k" = Constant <value = float {2}> ()
      [second] "/out" = Add ("/block.0/act/Leak_output_0", "/k")
    },
    else_branch = e () => (float[2,300] "/out") { [third] "/out" = Neg ("/block.0/act/Leak_output_0") }>
}
<domain: "local", opset_import: ["": 18], doc_string: "the function">
Leak <slope> ("input.1") => ("/out") { [inner] "/out" = LeakyRelu <alpha: float = @slope> ("input.1") }
"""


def annotated():
    model = onnx.parser.parse_model(_TEXT)
    weight = np.linspace(0.5, 2, 300, dtype=np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weight, "block.0.scale.weight"))
    branch = model.graph.node[2].attribute[0].g
    branch.name = "then branch"
    branch.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(np.float32(2), "/k/value"))
    declared = model.graph.input[0].type
    declared.denotation, declared.tensor_type.shape.dim[0].denotation = "TENSOR", "DATA_BATCH"
    for number, message in enumerate(messages(model)):
        fields = message.DESCRIPTOR.fields_by_name
        if "doc_string" in fields and not message.doc_string:
            message.doc_string = f"doc {number}\nsecond line"
        if "metadata_props" in fields:
            message.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=f"{TRACE} {number}")
    onnx.checker.check_model(model, full_check=True)
    return model


def messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for part in list(value) if hasattr(value, "add") else [value]:
                yield from messages(part)


def exactly(model):
    """All that a model says, but for which field holds a tensor's elements, and fields set to nothing."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for message in list(messages(model)):
        is_inline = isinstance(message, onnx.TensorProto) and not message.external_data
        if is_inline and message.data_type != onnx.TensorProto.STRING:
            raw = numpy_helper.from_array(numpy_helper.to_array(message)).raw_data
            for name in ("float", "double", "int32", "int64", "uint64"):
                message.ClearField(f"{name}_data")
            message.ClearField("data_location")
            message.raw_data = raw
        for field, value in message.ListFields():
            if value == "":
                message.ClearField(field.name)
    return model
