"""Names the printed graphs of other tools. They look enough like ours to be misread."""

import re
from functools import lru_cache

_COMMENT_LINE = re.compile(r"^[ \t]*(?:#|//).*", re.M)
# Any of these shows a file of ours, whatever its strings hold.
_OURS = re.compile(
    r"\A\s*<(?!lambda>)|\)\s*=>"
    r"|^[ \t]*(?:rlxmodel\b|opset\s+\d|model\s*\{|graph\s*@|(?:ir_version|opset_import)\s*:)",
    re.M,
)
# A leaf, or the heading that `pretty_print` gives the dump.
_DUMP_LINE = re.compile(
    r'^[ \t]*%\d+[^"\n]*?\b(?:(?:input|param)\(".*"\)|const\(\d+B\))[ \t]*: *\[.*\] \w+'
    r"|^[ \t]*graph @.* \(\d+ nodes, \d+ outputs, ",
    re.M,
)
# The dump has no braces in a statement, and names an element-wise op by its variant alone.
_RLX_STATEMENT = re.compile(
    r'^[ \t]*rlxmodel\b|%[\w.]+\s*=\s*(?:\{|"|[A-Z]\w*\{|(?:Activation|Binary|Compare|MatMul)\b)', re.M
)
_DUMP = (
    "RLX's `Display` dump, which leaves out constants and most fields; save the graph as .rlxmodel, "
    "with `rlx_ir::rlxmodel::to_text`"
)
_EXPORT_IT = "export the model that it came from to ONNX"
_MLIR = (
    r"module (?:@|\{|attributes \{)|(?:\w+\.)?func (?:\w+ )?@"
    r'|"(?:builtin\.module|func\.func)"\(\)|%[\w:]+ = "?[a-z]\w*\.\w.* : '
)
_TORCH_FX = (
    r"ExportedProgram:|class \S+\(torch\.nn\.Module\):|def forward\(self\b|GraphModule\(\s+\(\w+\): "
    r"|%\w+ : .*= (?:placeholder|get_attr|call_function)\[|opcode +name +target +args"
)
_TORCHSCRIPT = r"%\S+ : .* = (?:aten|prim|onnx)::\w"
# By the start of a line.
_LANGUAGES = {
    _MLIR: f"MLIR; {_EXPORT_IT}",
    r"HloModule \S": f"XLA's HLO text; {_EXPORT_IT}",
    _TORCH_FX: (
        'a printed `torch.export` or `torch.fx` graph; `torch.onnx.export(program, f="model.onnx")` '
        "writes the program as ONNX"
    ),
    _TORCHSCRIPT: "a printed TorchScript graph; `torch.onnx.export` writes the model as ONNX",
    r"\{ lambda [^\n]*;": f"a printed jaxpr; {_EXPORT_IT}",
    r"graph \S+ \(\s*%": (
        "what `onnx.helper.printable_graph` prints, not ONNX text; `onnx.save` writes the model as a .onnx"
    ),
}


@lru_cache(maxsize=1)  # an editor asks on each keystroke
def other_language(head: str) -> str | None:
    """What the text is, as words that follow "is". Lines of a log may stand above the graph."""
    text = _COMMENT_LINE.sub("", head.replace("\r", "\n"))
    if _DUMP_LINE.search(text) and not _RLX_STATEMENT.search(text):
        return _DUMP
    if _OURS.search(text):
        return None
    return next(
        (kind for line, kind in _LANGUAGES.items() if re.search(rf"^[ \t]*(?:{line})", text, re.M)), None
    )
