"""Graphs that the tests of the server edit."""

from support.files import CASES

HEADER = '<ir_version: 10, opset_import: ["" : 20, "local" : 1]>\n'
LEAK = '<domain: "local", opset_import: ["" : 20]>\nLeak <slope> (a) => (b) {\n  b = Neg(a)\n}\n'


def case(name):
    return (CASES / f"{name}.{'rlx' if name.startswith('rlx') else 'onnxtxt'}").read_text()


def onnx(body, inputs="float[2,3] x", outputs="float[2,3] y", values="", functions=""):
    stored = f"<{values}>\n" if values else ""
    return f"{HEADER}g ({inputs}) => ({outputs})\n{stored}{{\n{body}\n}}\n{functions}"


def shipped(body):
    """A graph that imports the domains of optimised and of classical models."""
    return onnx(body).replace('"" : 20', '"" : 20, "com.microsoft" : 1, "ai.onnx.ml" : 3')


def rlx(body):
    return f'graph @g {{\n  %0 = {{"Input":{{"name":"x"}}}} : [2, 3] f32\n{body}\n}}\n'


def chain(count):
    """A graph that takes a while to analyse for the first time."""
    nodes = "".join(f"  v{n + 1} = Elu <alpha = {n}.5> (v{n})\n" for n in range(count))
    return onnx(f"{nodes}  y = Relu(v{count})", inputs="float[2,3] v0")


def codes(diagnostics):
    return [each["code"] for each in diagnostics]
