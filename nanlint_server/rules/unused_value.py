"""No output depends on a node.

The node is left over, or a later one reads the wrong value. Editors show it faded.

Faulty:

    <ir_version: 10, opset_import: ["" : 21]>
    head (float[batch,10] logits) => (float[batch,10] y)
    {
      probabilities = Softmax(logits)  # <- nothing reads it
      y = Identity(logits)
    }

Mended:

    <ir_version: 10, opset_import: ["" : 21]>
    head (float[batch,10] logits) => (float[batch,10] y)
    {
      probabilities = Softmax(logits)
      y = Identity(probabilities)
    }

The fix, on the last node of a dead chain, removes it with the nodes that only it reads. The rule is silent
while the file has a syntax error or an undefined name.
"""

from collections import Counter
from collections.abc import Iterator

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.repairs import Remove
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.rules.review import Review
from nanlint_server.rules.rule import Rule


def _dead_nodes(scope: Scope) -> list[int]:
    """The indexes of the nodes that no output depends on, the last first."""
    live, dead = {value.name for value in scope.graph.outputs}, []
    end = len(scope.steps)
    for run in reversed(scope.runs):
        end -= len(run.nodes)
        if live.issuperset(run.tails):
            live.update(run.free)
            continue
        for index, node in reversed(list(enumerate(run.nodes, end))):
            if live.isdisjoint(filter(None, node.outputs)):
                dead.append(index)
            else:
                live.update(node.reads())
    return dead


def check(review: Review) -> Iterator[Finding]:
    if review.is_whole:
        for scope in {scope.graph: scope for scope in review.analysis.scopes}.values():
            # A graph with no outputs yet is being written.
            if scope.graph.outputs:
                yield from _in_scope(review, scope)


def _in_scope(review: Review, scope: Scope) -> Iterator[Finding]:
    nodes, dead = scope.graph.nodes, _dead_nodes(scope)
    makers = {name: index for index in dead for name in nodes[index].outputs if name}
    sources = {index: {makers[name] for name in nodes[index].reads() if name in makers} for index in dead}
    readers = Counter(source for found in sources.values() for source in found)
    for index in dead:
        if nodes[index].is_inner:
            continue
        site, fixes = scope.site(index), []
        if not readers[index]:
            others = [
                scope.site(other) for other in _only_for(index, sources, readers) if not nodes[other].is_inner
            ]
            title = (
                f"Remove this node and the {len(others)} that only it reads" if others else "Remove this node"
            )
            fixes.append(Fix(title, "safe", site, Remove(), scope.opsets, tuple(others)))
        message = f"no output depends on `{nodes[index].value}`"
        span = review.span(site, "name" if nodes[index].attributes.graphs else "statement")
        yield review.finding(RULE.name, "hint", scope, site, span, message, fixes=tuple(fixes))


def _only_for(last: int, sources: dict[int, set[int]], readers: Counter[int]) -> list[int]:
    gone: Counter[int] = Counter()
    found = [last]
    for index in found:
        for source in sources[index]:
            gone[source] += 1
            if gone[source] == readers[source]:
                found.append(source)
    return found[1:]


RULE = Rule("unused-value", "hint", __doc__, check)
