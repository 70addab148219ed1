"""What tells a finding from the others, and stays when lines move or a new export counts its names anew."""

import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.graph import Node
from nanlint_server.lint.report import Report
from nanlint_server.rules.findings import Finding, Severity

# `mul_32`, `onnx::Div_7` and `/Add_1_output_0` have counters. `layers.0.bias` and `/ln_1/` name a layer.
_COUNTER = re.compile(r"[_.]?(?<!\d)\d++(?![./])")
_REACH = 2  # how many ops to either side describe a statement's place
_NEIGHBOURS = 8  # of one op


class Identity(NamedTuple):
    rule: str
    severity: Severity
    op: str
    module: str
    value: str
    code: str  # its Python line
    weights: str  # the constant operands that have a name of their own
    before: str  # a digest of the ops that feed it
    after: str  # and of those that read it

    @property
    def stem(self) -> str:
        return _stem(self.value)

    @property
    def fingerprint(self) -> str:
        """For a service that compares one string, and so cannot weigh the evidence as `pairs` does."""
        return digest(self.rule, self.op, self.module, self.code or (self.stem, self.weights or self.before))


def _stem(name: str) -> str:
    return _COUNTER.sub("", name)


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def identities(report: Report) -> list[Identity]:
    """One for each finding."""
    return [_identity(report, finding) for finding in report.findings]


def _identity(report: Report, finding: Finding) -> Identity:
    source, node = report.sources.of_finding(finding), finding.node
    code = source.model_frame.code if source.model_frame else ""
    scope = next((scope for scope in report.scopes if _defines(scope, finding)), None)
    weights: list[str] = []
    if scope:
        before = digest(_feeding(scope, finding.value, _REACH + 1))
        after = digest(_reading(scope, finding.value, _REACH))
        weights = [name for name in (node.inputs if node else ()) if _is_named_weight(scope, name)]
    else:
        before = after = digest(_stem(finding.message))
    op = node.spelling if node else ""
    return Identity(
        finding.rule,
        finding.severity,
        op,
        source.module,
        finding.value,
        code,
        " ".join(weights),
        before,
        after,
    )


def _defines(scope: Scope, finding: Finding) -> bool:
    if finding.node is None:
        return finding.value in scope.declarations
    index = scope.producers.get(finding.value)
    return index is not None and scope.graph.nodes[index] is finding.node


def _is_named_weight(scope: Scope, name: str) -> bool:
    found = scope.definition(name)
    return bool(found and not isinstance(item := found[1].item, Node) and item.tensor and _stem(name) == name)


def _feeding(scope: Scope, name: str, reach: int) -> object:
    node, known = scope.producer(name), scope.fact(name)
    if node and node.inputs:
        operands = node.inputs[:_NEIGHBOURS] if reach > 1 else ()
        return node.spelling, [_feeding(scope, operand, reach - 1) for operand in operands]
    if not known.is_constant or _is_named_weight(scope, name):
        return _stem(name)
    # Weights are trained on, but a scalar is written in the code.
    is_scalar = known.value is not None and known.value.size == 1
    return str(known.value.item()) if is_scalar and known.value is not None else str(known.shape)


def _reading(scope: Scope, name: str, reach: int) -> list[object]:
    readers = (
        [scope.graph.nodes[index] for index in scope.readers.get(name, ())[:_NEIGHBOURS]] if reach else []
    )
    return sorted(((node.spelling, _reading(scope, node.value, reach - 1)) for node in readers), key=ascii)


def _keys() -> Iterator[Callable[[Identity], object]]:
    """From the surest evidence that two findings are one, to the weakest. A false key matches nothing."""
    yield lambda each: (each.value, each.code, each.before, each.after)
    yield lambda each: each.code and (each.code, each.before, each.after)
    yield lambda each: each.code and (each.code, each.before)
    yield lambda each: each.code and (each.code, each.after)
    yield lambda each: each.code
    yield lambda each: (each.stem, each.before, each.after)
    # Another Python line in another place is another fault.
    yield lambda each: not each.code and (each.stem, each.weights, each.before)
    yield lambda each: not each.code and (each.stem, each.weights, each.after)
    yield lambda each: not each.code and each.weights and (each.stem, each.weights)
    yield (
        lambda each: (
            not each.code and each.stem == each.value != each.op.lower() and (each.value, each.weights)
        )
    )


def pairs(old: Sequence[Identity], new: Sequence[Identity]) -> dict[int, int]:
    """For each index of `new` that was there before, its index in `old`. No old one serves twice."""
    found: dict[int, int] = {}
    for key_of in _keys():
        taken = set(found.values())
        waiting: dict[object, deque[int]] = defaultdict(deque)
        for index, each in enumerate(old):
            if index not in taken and (key := key_of(each)):
                waiting[each.rule, each.op, each.module, key].append(index)
        for index, each in enumerate(new):
            if index not in found and (alike := waiting.get((each.rule, each.op, each.module, key_of(each)))):
                found[index] = alike.popleft()
    return found
