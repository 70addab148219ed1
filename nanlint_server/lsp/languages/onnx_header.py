"""What completion offers for the start of an ONNX text: a whole graph, or the parts of a header."""

from collections.abc import Collection, Iterable, Iterator

from lsprotocol.types import CompletionItemKind as Kind

from nanlint_server.formats.onnx_text.printer import print_string
from nanlint_server.lsp.languages.base import Suggestion
from nanlint_server.ops.schemas import MICROSOFT, ML

USUAL_IR, USUAL_OPSET = 10, 21
# What the oldest onnxruntime that nanlint installs can load, which is less than ONNX defines.
_IR_VERSIONS = range(4, 12)
_OPSETS = {"": range(7, 24), ML: range(1, 6), MICROSOFT: range(1, 2)}
_DOMAINS = {"": "the standard ops", ML: "classical machine learning", MICROSOFT: "onnxruntime's own ops"}

_OPSET_IMPORT = f'["" : ${{1:{USUAL_OPSET}}}]'
_MODEL_KEYS = {
    "ir_version": ("the version of the file format", f"${{1:{USUAL_IR}}}"),
    "opset_import": ("the version of each domain of ops", _OPSET_IMPORT),
    "producer_name": ("the tool that wrote the model", '"$1"'),
    "producer_version": ("that tool's version", '"$1"'),
    "domain": ("the model's namespace", '"$1"'),
    "model_version": ("the model's own version", "${1:1}"),
    "doc_string": ("a description", '"$1"'),
    "metadata_props": ("names and values", '["${1:name}" : "${2:value}"]'),
}
_FUNCTION_KEYS = {
    "domain": ("the domain that calls name", '"${1:local}"'),
    "opset_import": _MODEL_KEYS["opset_import"],
    "overload": ("tells functions of one name apart", '"$1"'),
    "doc_string": _MODEL_KEYS["doc_string"],
}
_GRAPH = """\
${1:main} (${2:float}[${3:batch,4}] ${4:x}) => (${2:float}[${3:batch,4}] ${5:y})
{
  ${5:y} = ${6:Relu}(${4:x})$0
}
"""


def skeleton(has_header: bool) -> Suggestion:
    header = f'<ir_version: {USUAL_IR}, opset_import: ["" : {USUAL_OPSET}]>\n' * (not has_header)
    return Suggestion("graph", Kind.Snippet, "a small graph that runs", snippet=header + _GRAPH)


def header_keys(is_function: bool, used: Collection[str], has_value: bool) -> Iterator[Suggestion]:
    for key, (meaning, value) in (_FUNCTION_KEYS if is_function else _MODEL_KEYS).items():
        if key not in used:
            yield Suggestion(key, Kind.Property, meaning, snippet="" if has_value else f"{key}: {value}")


def header_values(key: str) -> Iterable[Suggestion]:
    if key == "opset_import":
        return [Suggestion(f'["" : {USUAL_OPSET}]', Kind.Value, _DOMAINS[""], snippet=_OPSET_IMPORT)]
    return _versions(_IR_VERSIONS, USUAL_IR) if key == "ir_version" else ()


def domains(local: Iterable[str], used: Collection[str], has_version: bool) -> Iterator[Suggestion]:
    """`local` are those of the file's functions."""
    for domain in dict.fromkeys((*_DOMAINS, *local)):
        if domain not in used:
            version = next(opsets(domain)).label
            text = print_string(domain)
            meaning = _DOMAINS.get(domain, "this file's functions")
            yield Suggestion(domain or '""', Kind.Module, meaning, text + f" : {version}" * (not has_version))


def opsets(domain: str) -> Iterator[Suggestion]:
    versions = _OPSETS.get("" if domain == "ai.onnx" else domain, range(1, 2))
    return _versions(versions, min(USUAL_OPSET, versions[-1]))


def _versions(versions: range, usual: int) -> Iterator[Suggestion]:
    yield Suggestion(str(usual), Kind.Value)
    yield from (Suggestion(str(each), Kind.Value) for each in reversed(versions) if each != usual)
