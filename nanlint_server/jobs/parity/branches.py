"""Which subgraphs no run has entered. A pass says nothing of those."""

from collections.abc import Iterator
from contextlib import suppress

from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.errors import NanlintError
from nanlint_server.ir.graph import Graph, Site
from nanlint_server.jobs.parity.pairs import Path
from nanlint_server.jobs.parity.runs import RunSetup, Tracer
from nanlint_server.jobs.parity.sides import Side


def has_subgraphs(side: Side) -> bool:
    return any(node.attributes.graphs for node in side.model.graph.nodes)


def entered_by(run: RunSetup) -> set[Path]:
    """For an engine that does not show it, `numpy` finds which subgraphs these inputs lead to."""
    if not has_subgraphs(run.side):
        return set()
    tracer = Tracer(run._replace(engine=NumpyEngine()), nested=True)
    with suppress(NanlintError):
        while tracer.step():
            pass
    return tracer.entered


def not_entered(side: Side, entered: set[Path]) -> Iterator[str]:
    """The outermost such subgraphs, each as words such as "`else_branch` of `y`"."""

    def walk(graph: Graph, path: Path, base: int | None) -> Iterator[str]:
        for index, node in enumerate(graph.nodes):
            for name, body in node.attributes.graphs:
                inner, start = (*path, (index, name)), graph.nodes.start(index, base)
                if inner in entered:
                    yield from walk(body, inner, start)
                else:
                    yield f"`{name}` of `{node.value}` in {side.where(Site(node, start))}"

    return walk(side.model.graph, (), 0)
