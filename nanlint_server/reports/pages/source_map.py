"""Where the values of a file come from: their statements, and the modules of the source program."""

import re
from functools import cached_property

from nanlint_server.formats.details import original_names, short_names_in
from nanlint_server.ir.graph import Node, Site, declarations_of, graphs_of
from nanlint_server.ir.modules import module_of
from nanlint_server.lint.sources import Sources

Module = tuple[str, ...]  # from the outside in: ("encoder", "layer.0", "attention")

_LEVEL = re.compile(r"[^.]+(?:\.\d+(?![^.]))*")


class SourceMap:
    def __init__(self, sources: Sources) -> None:
        self.sources, self.parsed = sources, sources.parsed
        self.originals = original_names(self.parsed)
        self._short_names = short_names_in(self.parsed)

    def module(self, node: Node) -> Module | None:
        """None where nothing tells."""
        found = module_of(self.sources.as_exported(node))
        return None if found is None else tuple(_LEVEL.findall(found))

    def site(self, name: str) -> Site | None:
        """The statement that defines a value, which may go by its original name."""
        return self._sites.get(self._short_names.get(name, name))

    @cached_property
    def _sites(self) -> dict[str, Site]:
        """Without the names that several graphs define: a wrong line is worse than none."""
        found: dict[str, Site] = {}
        shared: set[str] = set()
        for placed in (each for model in self.parsed.models[:1] for each in graphs_of(model)):
            graph, base = placed.graph, placed.base
            own = declarations_of(graph, base)
            for index, node in enumerate(graph.nodes):
                own |= dict.fromkeys(node.outputs, Site(node, graph.nodes.start(index, base)))
            if not found:
                main = own.keys()
            shared |= (own.keys() & found.keys()) - main
            found = own | found
        return {name: site for name, site in found.items() if name not in shared}


def shared_module(modules: list[Module]) -> Module:
    depth = next((at for at, level in enumerate(zip(*modules, strict=False)) if len(set(level)) > 1), None)
    return min(modules, key=len, default=())[:depth]


def layer_of(module: Module | None) -> str:
    """The outermost numbered module, such as `layer.3`."""
    found = next((level for level in module or () if level[-1].isdigit()), "")
    return "module " * found.isdigit() + found
