"""Names for people: `/encoder/layer.0/attention/self/Softmax_output_0` becomes `l0_attn_softmax`."""

import re
from collections import Counter
from collections.abc import Collection, Iterator

from nanlint_server.formats.onnx_text.printer import print_name
from nanlint_server.formats.syntax import Names
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Model, Node, graphs_of
from nanlint_server.ir.modules import module_of, modules_in
from nanlint_server.ir.types import Tensor

# A name that somebody chose is kept up to this length, and a module's part of a new one is cut to the other.
_LONGEST, _LONGEST_MODULE = 32, 22

_WORDS = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+")
_COUNTED_OUT = re.compile(r"(?:val|_val|_v|onnx::\w+?|input|x|tmp)?[_.]?\d+")
_RESULT = re.compile(r"[_/]output_\d+|:\d+$")
_ABBREVIATIONS = {
    "layer_normalization": "ln", "layer_norm": "ln", "layernorm": "ln", "batch_normalization": "bn",
    "batch_norm": "bn", "batchnorm": "bn", "attention": "attn", "embeddings": "emb", "embedding": "emb",
    "encoder": "enc", "decoder": "dec", "intermediate": "inter", "output": "out", "input": "in",
    "position": "pos", "constant_of_shape": "fill", "constant": "const", "mat_mul": "matmul",
    "reduce_mean": "mean", "reduce_sum": "sum", "dense_relu_dense": "ffn", "feed_forward": "ffn",
    "dynamic_quantize_linear": "quant", "dequantize_linear": "dequant", "quantize_linear": "quant",
    "quantized": "q", "zero_point": "zero", "is_na_n": "isnan", "downsample": "down",
    "convolution": "conv", "activation": "act",
}  # fmt: skip
_ABBREVIATED = re.compile(rf"(?<![^_])({'|'.join(_ABBREVIATIONS)})(?![a-z])")
# As a module's own name these say nothing.
_IDLE = {"self", "model", "m"}


def short_names(model: Model) -> dict[str, str]:
    """For each value that needs one. What callers feed and fetch keeps its name."""
    fixed = {value.name for value in (*model.graph.inputs, *model.graph.outputs)}
    fixed -= model.graph.initializers.keys() - model.defaults() - {v.name for v in model.graph.outputs}
    wishes: dict[str, tuple[str, str]] = {}
    weights = set()
    for name, wish, is_weight in _wishes(model):
        if name and name not in fixed and name not in wishes:
            wishes[name] = wish
            weights.update([name] * is_weight)
    # A wrapper around the model may prefix the paths of the nodes and not those of the weights.
    tags = [_tags({wishes[name][0] for name in group}) for group in (wishes.keys() - weights, weights)]
    names, found = Names([model]), {}
    for name, (module, leaf) in wishes.items():
        tag = tags[name in weights][module]
        # One module often is one op, as `conv` and Conv are.
        last = "" if f"_{tag}".endswith(f"_{leaf}") else _last_words(leaf, _LONGEST)
        short = "_".join(filter(None, (tag, last))) or "v"
        found[name] = names.fresh(short if print_name(short) == short else f"v_{short}")
    return found


def _wishes(model: Model) -> Iterator[tuple[str, tuple[str, str], bool]]:
    """Each value to rename, its module and last word, and whether those are from a weight's own name."""
    graphs = [placed.graph for placed in graphs_of(model)]
    nodes = [node for graph in graphs for node in graph.nodes]
    first_readers = {name: node for node in reversed(nodes) for name in node.inputs}
    for node in nodes:
        for name in node.outputs:
            # Dynamo names a node after the result that it has counted out, as in `linear_3`.
            if _COUNTED_OUT.fullmatch(name) or (node.name == f"node_{name}" and module_of(node)):
                yield name, (module_of(node) or "", _snake(node.op)), False
            elif not _is_fine(name):
                yield name, _parts(name), False
    for graph in graphs:
        for name, tensor in graph.initializers.items():
            if _COUNTED_OUT.fullmatch(name):
                yield name, _after_reader(tensor, first_readers.get(name)), False
            elif not _is_fine(name):
                yield name, _parts(name, dots=True), "/" not in name
        for value in (*graph.inputs, *graph.outputs, *graph.values):
            if not _is_fine(value.name):
                yield value.name, _parts(value.name), False


def _is_fine(name: str) -> bool:
    return len(name) <= _LONGEST and print_name(name) == name


def _after_reader(tensor: Tensor, reader: Node | None) -> tuple[str, str]:
    is_small = tensor.size <= 1 or (tensor.dtype not in dtypes.FLOATS and len(tensor.shape) < 2)
    leaf = "const" if is_small else "weight" if len(tensor.shape) > 1 else "param"
    return (module_of(reader) if reader else "") or "", leaf


def _parts(name: str, dots: bool = False) -> tuple[str, str]:
    """The module that a name spells, and the rest."""
    name = _RESULT.sub("", name) if "/" in name else name
    if "/" in name:
        return "".join(modules_in(name)[-1:]), _snake(name.rpartition("/")[2])
    module, _, leaf = name.removeprefix("onnx::").rpartition(".")
    return (module, _snake(leaf)) if dots and not leaf.isdigit() else ("", _snake(f"{module}.{leaf}"))


def _snake(text: str) -> str:
    joined = "_".join(_WORDS.findall(text)).lower()
    return _ABBREVIATED.sub(lambda found: _ABBREVIATIONS[found[1]], joined)


def _last_words(text: str, width: int) -> str:
    while len(text) > width and "_" in text:
        text = text.partition("_")[2]
    return text[-width:]


def _tags(modules: Collection[str]) -> dict[str, str]:
    """For each module, its layer's numbers and as few of its last names as tell it from the others."""
    steps = {module: _steps(module) for module in modules}
    forms = {module: list(_forms(*each)) for module, each in steps.items()}
    uses = Counter(form for each in forms.values() for form in set(each))
    # A module is known by all that follows its layer's number, although a deeper one may end the same way.
    whole = {module: forms[module][max(len(own), 1) - 1] for module, (_, _, own) in steps.items()}
    claims = Counter(whole.values())

    def chosen(module: str) -> str:
        own = whole[module] if claims[whole[module]] == 1 else None
        return next((form for form in forms[module] if uses[form] == 1 or form == own), forms[module][-1])

    return {module: chosen(module) for module in modules}


def _steps(module: str) -> tuple[list[str], list[str], list[str]]:
    """The names before the last number, the numbers, as in `l0` for `layer.0`, and the names after it."""
    before: list[str] = []
    numbers: list[str] = []
    own: list[str] = []
    for step in filter(None, module.split(".")):
        if step.isascii() and step.isdigit():
            numbers.append(_numbered(own.pop() if own else "", step))
            before, own = before + own, []
        elif step not in _IDLE and (word := _snake(step)):
            own.append(word)
    return before, numbers, own


def _numbered(container: str, number: str) -> str:
    """`l0` for `layers.0`, `l3_0` for `layer3.0`, and `attn0` for `attn_layers.0`."""
    if container[-1:].isdigit():
        return f"{container[0]}{container[-1]}_{number}"
    return (container.partition("_")[0][:5] if "_" in container else container[:1]) + number


def _forms(before: list[str], numbers: list[str], own: list[str]) -> Iterator[str]:
    """Ever longer tags."""
    for count in range(min(len(own), 1), len(own) + 1):
        yield "_".join(
            filter(None, [*numbers, _last_words("_".join(own[len(own) - count :]), _LONGEST_MODULE)])
        )
    for outer in reversed(before):
        yield "_".join(filter(None, [outer, *numbers, _last_words("_".join(own), _LONGEST_MODULE)]))
