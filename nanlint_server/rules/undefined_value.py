"""A name is read that nothing above it defines.

A value must be defined before its first use. A subgraph sees the names defined above the node that
holds it, and a function sees only its own. The fix offers the nearest defined name.
"""

import re
from collections.abc import Iterator

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.graph import Node
from nanlint_server.rules.findings import Finding
from nanlint_server.rules.refusals import refused, with_guess
from nanlint_server.rules.review import Review
from nanlint_server.rules.rule import Rule
from nanlint_server.rules.spelling import nearest

# Each suggestion searches every name, so a file full of undefined ones gets only a few.
_SUGGESTIONS = 12


def _visible(scope: Scope, index: int) -> list[str]:
    """The names defined above a node, or anywhere in its graph for an index of -1."""
    names = list(scope.facts)
    own = next(filter(None, scope.graph.nodes[index].outputs), "") if index >= 0 else ""
    names = names[: names.index(own)] if own else names
    return _visible(scope.parent, scope.holder) + names if scope.parent and not scope.is_call else names


def check(review: Review) -> Iterator[Finding]:
    unread = "\n".join(review.parsed.unread)
    words = set(re.findall(r"\w+", unread))
    guesses: dict[tuple[Scope, str], str | None] = {}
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
            yield finding._replace(
                message=f"`{name}` is used before it is defined", hint="move its node above this one"
            )
        else:
            if (
                (scope, name) not in guesses
                and len(guesses) < _SUGGESTIONS
                and not review.syntax.numbers_values
            ):
                guesses[scope, name] = nearest(name, _visible(scope, index))
            guess = guesses.get((scope, name))
            yield (
                with_guess(finding, site, guess, review.syntax.spell_name(guess), finding.span)
                if guess
                else finding
            )


RULE = Rule("undefined-value", "error", __doc__, check, structural=True)
