"""Nodes are out of order: one reads a value that a later one defines.

onnxruntime sorts the main graph as it loads it, and its own half-precision converter writes such files.
ONNX's checker and many other runtimes refuse them.

Faulty:

    <ir_version: 10, opset_import: ["" : 21]>
    residual (float[4] x) => (float[4] y)
    {
      y = Add(x, hidden)  # <- `hidden` is defined below
      hidden = Relu(x)
    }

Mended:

    <ir_version: 10, opset_import: ["" : 21]>
    residual (float[4] x) => (float[4] y)
    {
      hidden = Relu(x)
      y = Add(x, hidden)
    }

The fix moves few statements, each with its comments. Until then, nanlint analyses and runs the graph in
sorted order.

The same fault inside a subgraph, or in a function that is called, is an `undefined-value` error, since
onnxruntime refuses it too. So is a cycle.
"""

from collections.abc import Iterator, Sequence

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.graph import Graph
from nanlint_server.ir.order import makers_of, staying
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.rules.review import Review
from nanlint_server.rules.rule import Rule
from nanlint_server.words import counted


def check(review: Review) -> Iterator[Finding]:
    for scope in (review.analysis.root, *review.analysis.uncalled):
        if scope.graph.written:
            yield _finding(review, scope, scope.graph.written)


def _finding(review: Review, scope: Scope, written: Graph) -> Finding:
    places = {node: index for index, node in enumerate(written.nodes)}
    order = [places[node] for node in scope.graph.nodes]
    makers, new_places = makers_of(written), {old: new for new, old in enumerate(order)}
    index, name = next(
        (reader, name)
        for reader, node in enumerate(written.nodes)
        for name in node.reads()
        if makers.get(name, -1) > reader and new_places[makers[name]] < new_places[reader]
    )
    node, moved = written.nodes[index], len(order) - len(staying(order))
    site = written.nodes.site(index)
    span = (
        review.operand_span(site, node.inputs.index(name)) if name in node.inputs else review.span(site, "op")
    )
    return review.finding(
        RULE.name,
        "warning",
        scope,
        site,
        span,
        f"{counted(moved, 'node')} out of order: `{name}` is read before the node that defines it",
        hint="onnxruntime sorts the nodes itself, but ONNX's checker and other runtimes refuse the model",
        fixes=sorting_fixes(review, written, scope.base, order),
    )


def sorting_fixes(review: Review, graph: Graph, base: int | None, order: Sequence[int]) -> tuple[Fix, ...]:
    if base is None or not graph.nodes.starts:
        return ()
    # A statement that does not parse may read anything.
    if any(problem.rule == "syntax" for problem in review.parsed.problems):
        return ()
    edit = review.syntax.reordering(review.parsed, graph, base, order)
    return (Fix("Sort the nodes", "safe", None, edit),) if edit else ()


RULE = Rule("unsorted-nodes", "warning", __doc__, check)
