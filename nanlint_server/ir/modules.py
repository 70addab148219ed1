"""Which module of the source program a node came from, as exporters record it."""

import re

from nanlint_server.ir.graph import Node

_SCOPES = "pkg.torch.onnx.name_scopes"
_QUOTED = re.compile(r"'([^']*)'")
# What dynamo writes for the outermost module, and for a node outside any.
_NO_MODULE = {"", "_empty_nn_module_stack_from_metadata_hook"}
# What follows the op in the name of a result: `/output_0` from onnxruntime-genai, `:0` from TensorFlow.
_RESULT = re.compile(r"/output_\d+$|:\d+$")


def scopes_of(node: Node) -> list[str] | None:
    """The modules that the node's metadata puts around it, from the outside in, each as a whole path."""
    listed = node.details and node.details.get(_SCOPES)
    # The last entry is the op itself.
    return [each for each in _QUOTED.findall(listed)[:-1] if each not in _NO_MODULE] if listed else None


def modules_in(name: str) -> list[str]:
    """The same for a name such as `/encoder/layer.0/Add`, spelt as PyTorch's `named_modules` does."""
    modules, outer, before = [], "", ""
    for step in filter(None, _RESULT.sub("", name).split("/")[:-1]):
        # An item of a container repeats the container's name: /layer1/layer1.0/conv1.
        own = step.removeprefix(f"{before}.")
        outer, before = f"{outer}.{own}".removeprefix("."), step
        modules.append(outer)
    return modules


def modules_of(node: Node) -> list[str] | None:
    """By its metadata, or else by its names. None where nothing tells."""
    found = scopes_of(node)
    if found is None:
        path = next((name for name in (node.name, node.value) if "/" in name), None)
        found = None if path is None else modules_in(path)
    return found


def module_of(node: Node) -> str | None:
    """The innermost module. Empty for a node of the outermost one."""
    found = modules_of(node)
    return None if found is None else "".join(found[-1:])
