"""Which PyTorch module each node came from, as the two exporters record it."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from nanlint_server.ir.graph import Graph, Node
from nanlint_server.ir.modules import modules_in, scopes_of

_CALL_NUMBER = re.compile(r"_\d+$")
_PARAMETER = re.compile(r"(.+)\.(?:weight|bias)")


def module_results(graph: Graph) -> dict[str, list[str]]:
    """For each module, as `named_modules` calls it, the values that it makes and that are used outside it."""
    readers = Counter(name for node in graph.nodes for name in node.reads())
    modules = [_modules_of(node) or _named_by_weight(node, graph, readers) for node in graph.nodes]
    # The modules that all readers of a value are inside.
    within: dict[str, set[str]] = {value.name: set() for value in graph.outputs}
    for node, around in zip(graph.nodes, modules, strict=True):
        for name in node.reads():
            within[name] = within.get(name, around) & around
    found = defaultdict(list)
    for node, around in zip(graph.nodes, modules, strict=True):
        for name in filter(None, node.outputs):
            for module in sorted(around - within.get(name, around)):
                found[module].append(name)
    return dict(found)


def same_modules(first: Collection[str], second: Collection[str]) -> dict[str, str]:
    """Each name in `second` that is one in `first`. A model that was wrapped for export has a prefix more."""
    options = [{name: name for name in first}]
    options += ({name.removeprefix(prefix): name for name in first} for prefix in _prefixes(first))
    options += ({prefix + name: name for name in first} for prefix in _prefixes(second))
    return max(({name: known[name] for name in second if name in known} for known in options), key=len)


def _prefixes(names: Collection[str]) -> list[str]:
    """Those that most of the names have."""
    counts = Counter(f"{outer}." for name in names for outer in _with_outer(name) if outer != name)
    return [prefix for prefix, count in counts.items() if 2 * count > len(names)]


def _with_outer(module: str) -> Iterator[str]:
    while module:
        yield module
        module = module.rpartition(".")[0]


def _modules_of(node: Node) -> set[str]:
    if (scopes := scopes_of(node)) is not None:
        return set(scopes)
    modules = modules_in(next((name for name in (node.name, node.value) if name.startswith("/")), ""))
    # A module's second call is `relu_1`, but `ln_1` is a name of its own.
    return {*modules, *(_CALL_NUMBER.sub("", module) for module in modules)}


def _named_by_weight(node: Node, graph: Graph, readers: Counter[str]) -> set[str]:
    """Where the scopes were stripped, a parameter that one node reads still names its module."""
    owned = (name for name in node.inputs if name in graph.initializers and readers[name] == 1)
    return {found[1] for name in owned if (found := _PARAMETER.fullmatch(name))}
