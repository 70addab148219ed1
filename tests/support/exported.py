"""Models with the metadata that PyTorch's exporter writes, and the Python file that it speaks of."""

import traceback
from pathlib import Path

import onnx
import onnx.parser

TRACE = "pkg.torch.onnx.stack_trace"
LINEAR = (
    "/opt/env/lib/python3.11/site-packages/torch/nn/modules/linear.py",
    134,
    "forward",
    "return F.linear(x)",
)
FIRST_LINE = 3  # of the body of `forward`

# A causal mask of dynamic size that hides the diagonal too, so that the first row is all -Inf.
BAD_TRIU = (
    ("n = x.shape[0]", "val_0 = Shape <end = 1> (x) val_1 = Concat <axis = 0> (val_0, val_0)"),
    ("future = torch.ones(n, n, dtype=torch.bool).triu()", "ones = Expand(yes, val_1) triu = Trilu(ones)"),
    ("scores = x @ x.T", "t = Transpose(x) matmul = MatMul(x, t)"),
    ("scores = scores.masked_fill(future, -math.inf)", "masked_fill = Where(triu, hidden, matmul)"),
    ("weights = scores.softmax(-1)", "softmax = Softmax(masked_fill)"),
    ("return weights @ x", "y = MatMul(softmax, x)"),
)
CONSTANTS = "bool yes = {1}, float hidden = {-inf}, float zero = {0}, float two = {2}, float big = {300}"


def trace_of(*frames):
    """As Python itself prints one. Each frame is a file, a line, a function and its code."""
    return "".join(traceback.StackSummary.from_list(frames).format()).strip()


def model_of(statements, constants=CONSTANTS):
    used = ", ".join(each for each in constants.split(", ") if each.split()[1] in statements)
    head = '<ir_version: 10, opset_import: ["" : 18]> g (float[n,4] x) => (float[n,4] y)'
    return onnx.parser.parse_model(f"{head} {f'<{used}>' if used else ''} {{ {statements} }}")


def export(name, steps, python="net.py", recorded=None, module="block.0", inner=(), constants=CONSTANTS):
    """Each step is a line of Python and its statements. `recorded` is the file's path in the traces."""
    lines = ["class Net(nn.Module):", "    def forward(self, x):", *(f"        {code}" for code, _ in steps)]
    Path(python).parent.mkdir(parents=True, exist_ok=True)
    Path(python).write_text("\n".join(lines) + "\n", "utf-8")
    model = model_of(" ".join(statements for _, statements in steps), constants)
    nodes = iter(model.graph.node)
    for line, (code, statements) in enumerate(steps, FIRST_LINE):
        for _ in model_of(statements).graph.node:
            node = next(nodes)
            node.name = f"node_{node.output[0]}"
            own = (str(recorded or Path(python).absolute()), line, "forward", code)
            node.metadata_props.add(key=TRACE, value=trace_of(own, *inner))
            node.metadata_props.add(
                key="pkg.torch.onnx.name_scopes", value=repr(["", module, node.output[0]])
            )
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, name)
    return name


def with_traces(name, trace):
    """Puts this text in the place of every stack trace."""
    model = onnx.load(name)
    for entry in (entry for node in model.graph.node for entry in node.metadata_props if entry.key == TRACE):
        entry.value = trace
    onnx.save(model, name)
    return name
