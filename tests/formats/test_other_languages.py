"""Text that nanlint does not read is named and refused. Its own never is, however unfinished."""

import random
from pathlib import Path

import pytest
from support import fuzzing, rlx, rlxmodel
from support.command import nanlint

from nanlint_server.formats.files import ONNX_TEXT, RLX, RLXMODEL, sniff, wrong_kind

pytestmark = pytest.mark.usefixtures("folder")

FORWARD = "def forward(self, x):\n    log = torch.ops.aten.log.default(x);  x = None\n    return (log,)\n"
CLASS = 'class GraphModule(torch.nn.Module):\n    def forward(self, x: "f32[3]"):\n        return (x,)\n'
FUNCTION = "func.func @f(%a: tensor<2xf32>) -> tensor<2xf32> {\n  return %a : tensor<2xf32>\n}\n"
BODY = "graph @g {\n  %x = input : f32[2]\n  return %x\n}\n"
OTHERS = [
    ("`Display` dump", 'graph @g {\n  %0 = input("x") : [2] f32\n  %1 = Log(%0) : [2] f32\n  return %1\n}\n'),
    (
        "`Display` dump",
        "graph @two words {\r\n  %0 = const(8B) : [2] f32\r\n  %1 = softmax(axis=-1)(%0) : [2] f32",
    ),
    (
        "`Display` dump",
        "graph @g (2 nodes, 1 outputs, 16 B arena)\n  op kinds: Input=1\n\n"
        '  %0 [input "x"] = input("x") : [2] f32\n',
    ),
    ("MLIR", FUNCTION),
    ("MLIR", "module { func.func private @f(f32) -> f32 }\n"),
    ("MLIR", "module {  // a remark\n  memref.global @g : memref<2xf32>\n}\n"),
    ("MLIR", f'#loc1 = loc("a")\nmodule attributes {{a.b = 1 : i32}} {{\n{FUNCTION}}}\n'),
    ("MLIR", "// a remark\n" * 1000 + f"module @jit_f {{\n{FUNCTION}}}\n"),
    ("MLIR", '"builtin.module"() ({\n}) : () -> ()\n'),
    ("MLIR", "!t = tensor<2xf32>\n%0 = tosa.log %a : (!t) -> !t\n"),
    ("HLO", "HloModule jit_f\n\nENTRY main {\n  ROOT a = f32[4]{0} parameter(0)\n}\n"),
    ("torch.export", "ExportedProgram:\n    " + CLASS),
    ("torch.export", CLASS),
    ("torch.export", f"\n\n\n{FORWARD}"),
    ("torch.export", f"GraphModule(\n  (l): Module()\n)\n\n{FORWARD}"),
    ("torch.export", f"W0101 a line of a log\n{FORWARD}"),
    ("torch.export", "graph():\n    %x : [num_users=1] = placeholder[target=x]\n    return (x,)\n"),
    ("torch.export", "opcode       name  target  args  kwargs\n-----------  ----  ------  ----  ------\n"),
    ("torch.export", f"<lambda>()\n\n{FORWARD}"),
    ("torch.export", "GraphModule(\n" + "  (layer): Module()\n" * 500 + f")\n\n{FORWARD}"),
    ("torch.export", "graph():\n    %a : [num_users=1] = call_function[target=torch.ones](args = (2,))\n"),
    ("jaxpr", "{ lambda ; a:f32[4]. let b:f32[4] = log a in (b,) }\n"),
    ("printable_graph", "graph g (\n  %x[FLOAT, 3]\n) {\n  %y = Log(%x)\n  return %y\n}\n"),
    ("TorchScript", "graph(%x : Float(3)):\n  %1 : Float(3) = aten::log(%x)\n  return (%1)\n"),
    ("`rlxmodel 2`", f"// new\nrlxmodel 2\nopset 1\n{BODY}"),
    ("`rlxmodel 10`", "rlxmodel 10 anything"),
    ("`opset 99`", f"rlxmodel 1 // the format\nopset 99\n{BODY}"),
]


@pytest.mark.parametrize(("name", "text"), OTHERS, ids=lambda value: value[:24])
def test_it_is_named_and_refused_under_any_name(name, text):
    files = [Path(f"m.{extension}") for extension in ("rlx", "rlxmodel", "onnxtxt", "txt")]
    for file in files:
        file.write_bytes(text.encode())
    runs = [nanlint("check", "--fix", file) for file in files]
    runs += [nanlint("check", "-", stdin=text.encode("utf-16")), nanlint("convert", "m.rlx", "m.onnx")]
    for ran in runs:
        assert ran.status == 2 and name in ran.err and "; " in ran.err and "syntax" not in ran.out
    assert all(file.read_bytes() == text.encode() for file in files)


@pytest.mark.parametrize(
    ("file", "text", "extension"),
    [
        ("m.rlx", rlxmodel.TOUR, ".rlxmodel"),
        ("m.onnxtxt", rlxmodel.TOUR, ".rlxmodel"),
        ("m.onnx", rlxmodel.TOUR, ".rlxmodel"),
        ("m.onnxtxt", BODY, ".rlxmodel"),
        ("m.rlxmodel", rlx.SEEDS[0], ".rlx"),
        ("m.rlxmodel", fuzzing.SEEDS[0], ".onnxtxt"),
    ],
    ids=lambda value: value[:12],
)
def test_one_of_ours_under_the_extension_of_another_is_told_its_own(file, text, extension):
    Path(file).write_text(text)
    ran = nanlint("check", file)
    assert ran.status == 2 and ran.err.endswith(f"give it the extension {extension}\n")


def test_a_graph_without_its_header_is_read_and_given_one():
    assert sniff(BODY) is RLXMODEL
    Path("m.rlxmodel").write_text(BODY)
    assert nanlint("check", "--fix", "m.rlxmodel").status == 0
    assert Path("m.rlxmodel").read_text() == f"{rlxmodel.HEADER}\n{BODY}"


OURS = [
    (ONNX_TEXT, fuzzing.SEEDS[-1]),
    (ONNX_TEXT, f'<doc_string: "\n{FORWARD}{FUNCTION}">\ngraph (float x) => (float x) {{}}'),
    (ONNX_TEXT, "# " + FORWARD.replace("\n", "\n# ") + "\nmodule (float x) => (float x) {\n y = a.b(x)\n}"),
    (ONNX_TEXT, "GraphModule(\n  float[2] x) => (float[2] module) {\n  module = Relu(x)\n}"),
    (RLX, rlx.SEEDS[0]),
    (RLX, rlx.SEEDS[0].replace("  return", '  %9 = input("y") : [2] f32\n  return')),
    (RLXMODEL, rlxmodel.TOUR),
    (RLXMODEL, rlxmodel.TOUR[rlxmodel.TOUR.index("graph @step") :]),
    (RLXMODEL, f'{rlxmodel.HEADER}model {{card: """\n{OTHERS[0][1]}{FUNCTION}{CLASS}"""}}\n{BODY}'),
]


@pytest.mark.parametrize(("syntax", "text"), OURS, ids=range(len(OURS)))
def test_ours_is_never_refused_while_it_is_typed(syntax, text):
    lines = text.splitlines(keepends=True)
    unfinished = [text[:end] for end in range(len(text) + 1)]
    unfinished += ["".join(lines[:at] + lines[at + 1 :]) for at in range(1, len(lines))]
    assert {wrong_kind(each, syntax) for each in unfinished} == {None}


def test_no_slip_makes_ours_another_language():
    rng = random.Random(0)
    texts = [(RLX, rlx.mutated(text, rng)) for text in rlx.SEEDS * 5]
    texts += [(RLXMODEL, rlxmodel.mutated(rng, text)) for text in rlxmodel.SEEDS * 5]
    texts += [(ONNX_TEXT, fuzzing.mutated(rng, text)) for text in fuzzing.SEEDS * 5]
    kinds = {wrong_kind(text, syntax) or "" for syntax, text in texts}
    assert [kind for kind in kinds if kind and not kind.startswith("written for")] == []
