"""A name is read that nothing above it defines.

It is usually a misspelling, or a name that was changed in one place only. The fix offers the nearest
defined name.

Faulty:

    <ir_version: 10, opset_import: ["" : 21]>
    residual (float[4] x) => (float[4] y)
    {
      hidden = Relu(x)
      y = Add(x, hiden)  # <- misspelt
    }

Mended:

    <ir_version: 10, opset_import: ["" : 21]>
    residual (float[4] x) => (float[4] y)
    {
      hidden = Relu(x)
      y = Add(x, hidden)
    }

A subgraph sees the names of the graphs around it, and a function sees only its own.

Inside a subgraph or a function, a value must be defined before its first use, and the fix sorts the nodes. In
the main graph, nodes that are out of order get only the warning `unsorted-nodes`, unless they form a cycle.
"""

import re
from collections.abc import Iterator

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.graph import Graph, Node
from nanlint_server.ir.order import cycles_of, sorted_order
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.rules.refusals import refused, with_guess
from nanlint_server.rules.review import Review
from nanlint_server.rules.rule import Rule
from nanlint_server.rules.spelling import nearest
from nanlint_server.rules.unsorted_nodes import sorting_fixes
from nanlint_server.words import counted

# Each suggestion searches every name, so a file full of undefined ones gets only a few.
_SUGGESTIONS = 12


def _visible(scope: Scope, index: int) -> list[str]:
    """The names defined above a node, or anywhere in its graph for an index of -1."""
    names, left = list(scope.declarations), index if index >= 0 else len(scope.steps)
    for run in scope.runs:
        if left < len(run.nodes):
            names += [name for node in run.nodes[:left] for name in node.outputs]
            break
        names += run.defined
        left -= len(run.nodes)
    return _visible(scope.parent, scope.holder) + names if scope.parent and not scope.is_call else names


class _LateDefinitions:
    """Explains why a name is read before it is defined. Each graph is searched once."""

    def __init__(self, review: Review) -> None:
        self.review = review
        self.cycles: dict[Graph, dict[int, int]] = {}
        self.fixes: dict[Graph, tuple[Fix, ...]] = {}

    def explained(self, finding: Finding, scope: Scope, index: int, name: str) -> Finding:
        while name not in scope.producers and scope.parent:
            scope, index = scope.parent, scope.holder
        graph, message = scope.graph, f"`{name}` is used before it is defined"
        if graph not in self.cycles:
            self.cycles[graph], order = cycles_of(graph), sorted_order(graph)
            self.fixes[graph] = sorting_fixes(self.review, graph, scope.base, order) if order else ()
        cycles = self.cycles[graph]
        if name in scope.producers and cycles[scope.producers[name]] == cycles.get(index):
            size = counted(sum(label == cycles[index] for label in cycles.values()), "node")
            return finding._replace(
                message=f"{message}, and depends on this node: a cycle of {size}",
                hint="no order can run a cycle, so one of its operands is the wrong one",
            )
        return finding._replace(message=message, hint="move its node above this one", fixes=self.fixes[graph])


def check(review: Review) -> Iterator[Finding]:
    unread = "\n".join(review.parsed.unread)
    words = set(re.findall(r"\w+", unread))
    guesses: dict[tuple[Scope, str], str | None] = {}
    late = _LateDefinitions(review)
    for scope, site, index, refusal in review.refusals(RULE.name):
        item = site.item
        name = item.inputs[refusal.operand or 0] if isinstance(item, Node) else item.name
        # Text that did not parse may be where it is defined.
        if name in words or (not name.isidentifier() and name in unread):
            continue
        finding = refused(review, scope, site, index, refusal)
        if finding.hint:
            yield finding
        elif scope.definition(name) if name in scope.facts or scope.parent else None:
            yield late.explained(finding, scope, index, name)
        else:
            if (
                (scope, name) not in guesses
                and len(guesses) < _SUGGESTIONS
                and not (review.syntax.numbers_values and name[1:].isdigit())
            ):
                guesses[scope, name] = nearest(name, _visible(scope, index))
            guess = guesses.get((scope, name))
            # A step inside an RLX statement has the statement's name, and more that the file cannot write.
            guess = guess.partition(".#")[0] if guess and review.syntax.numbers_values else guess
            yield (
                with_guess(finding, site, guess, review.syntax.spell_name(guess), finding.span)
                if guess
                else finding
            )


RULE = Rule("undefined-value", "error", __doc__, check, structural=True)
