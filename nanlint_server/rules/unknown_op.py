"""The file's opset has no op of this name, or the op's domain is not imported.

The op may be misspelt, newer than the opset or removed from it. The fix offers the nearest name.

Faulty:

    <ir_version: 10, opset_import: ["" : 18]>
    activation (float[4] x) => (float[4] y)
    {
      y = Gelu(x)  # <- `Gelu` came with opset 20
    }

Mended:

    <ir_version: 10, opset_import: ["" : 20]>
    activation (float[4] x) => (float[4] y)
    {
      y = Gelu(x)
    }

An op that nanlint does not know is no error if it is of another imported domain. Its result is an unknown
value, and the report counts it.

RLX keeps adding ops, so an unknown name there is treated in the same way. The error is only for a near miss
of an op or a variant, such as `Matmul` or `Activation(Rleu)`, and for a variant that stands alone,
such as `Relu`.
"""

from collections.abc import Iterator

from nanlint_server.ir.graph import Node
from nanlint_server.ir.source import Span, TextEdit, line_end_of
from nanlint_server.ops.schemas import imports_standard, latest_opset, ops_at, versions_of
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.rules.refusals import refused, with_guess
from nanlint_server.rules.review import Review
from nanlint_server.rules.rule import Rule
from nanlint_server.rules.spelling import nearest

_SUGGESTIONS = 12
# What the fix for a missing header writes: an opset that current runtimes all load.
_HEADER = '<ir_version: 10, opset_import: ["" : 21]>'


def check(review: Review) -> Iterator[Finding]:
    yield from _missing_import(review)
    guesses: dict[str, str | None] = {}
    domains = set()
    for scope, site, index, refusal in review.refusals(RULE.name):
        finding, node, opset = refused(review, scope, site, index, refusal), site.item, scope.opsets[""]
        if not isinstance(node, Node):
            continue
        if node.operation.domain not in scope.opsets:
            if (scope.function, node.domain) not in domains and not _header_is_broken(review):
                yield finding
            domains.add((scope.function, node.domain))
        elif node.domain:
            yield finding
        elif versions := versions_of(node.op):
            usable = [schema.since for schema in versions if schema.since > opset and not schema.deprecated]
            gone = max((schema.since for schema in versions if schema.since <= opset), default=0)
            yield finding._replace(
                hint=f"it needs opset {usable[0]} or later" if usable else f"opset {gone} removed it"
            )
        else:
            if node.op not in guesses and len(guesses) < _SUGGESTIONS:
                guesses[node.op] = nearest(node.op, ops_at(min(opset, latest_opset())))
            guess = guesses.get(node.op)
            yield with_guess(finding, site, guess, guess, finding.span) if guess else finding


def _header_is_broken(review: Review) -> bool:
    return any("opset_import" in text or "ir_version" in text for text in review.parsed.unread)


def _missing_import(review: Review) -> Iterator[Finding]:
    """One finding for a header that lacks the standard opset or the IR version, not one for each node."""
    model, text = review.analysis.model, review.parsed.text
    graph, imported = model.graph, imports_standard(model.opsets)
    if (imported and model.ir_version) or not review.syntax.has_header or review.parsed.unread:
        return
    if not imported and any(node.op and not node.domain for node in graph.nodes):
        message = 'the standard ops are not imported: `opset_import` has no entry for the domain `""`'
    elif not model.ir_version and graph.nodes:
        message = "the header has no `ir_version`"
    else:
        return
    fixes: tuple[Fix, ...] = ()
    if graph.span and not (model.opsets or model.ir_version or model.header):
        edit = TextEdit(Span(graph.span.start, graph.span.start), _HEADER + line_end_of(text))
        message, fixes = (
            "the model has no header, so it imports no ops",
            (Fix("Add a header", "guess", None, edit),),
        )
    yield Finding(
        RULE.name,
        "error",
        graph.name_span,
        graph.name,
        message,
        f"start the file with `{_HEADER}`",
        fixes=fixes,
    )


RULE = Rule("unknown-op", "error", __doc__, check, structural=True)
