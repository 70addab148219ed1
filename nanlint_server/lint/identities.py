"""What tells a finding from the others, and stays when lines move or a new export counts its names anew."""

import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.graph import Node
from nanlint_server.lint.report import Report
from nanlint_server.lint.sources import Use
from nanlint_server.rules.findings import Finding, Severity

# `mul_32`, `onnx::Div_7` and `/Add_1_output_0` have counters. `layers.0.bias` and `/ln_1/` name a layer.
_COUNTER = re.compile(r"[_.]?(?<!\d)\d++(?![./])")
_ANONYMOUS = re.compile(r"|%|val|onnx::\w*")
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
    def kind(self) -> tuple[str, ...]:
        """Findings that differ in this are never one."""
        return self.rule, self.op, self.module, self.weights

    @property
    def fingerprint(self) -> str:
        """For a service that compares one string, and so cannot weigh the evidence as `pairs` does."""
        return digest(self.kind, self.code or self.weights or (self.stem, self.before))


def _stem(name: str) -> str:
    return _COUNTER.sub("", name)


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def identities(report: Report, finding: Finding) -> list[tuple[Identity, Use]]:
    """One for each use, so that a new line is not accepted for sharing a constant with an old one."""
    scope = next((scope for scope in report.scopes if _defines(scope, finding)), None)
    # A constant may be a node in one export, and an initializer in the next.
    node = finding.node if finding.node and finding.node.inputs else None
    weights = [
        name for each in (node.inputs if node else ()) if scope and (name := _weight_name(scope, each))
    ]
    before = digest(_feeding(scope, finding.value, _REACH + 1) if scope else _stem(finding.message))

    def identity(use: Use) -> Identity:
        code = use.source.model_frame.code if use.source.model_frame else ""
        after = digest(_reading(scope, finding.value, _REACH, use.reader)) if scope else before
        op, module = node.spelling if node else "", use.source.module
        return Identity(
            finding.rule, finding.severity, op, module, finding.value, code, " ".join(weights), before, after
        )

    return [(identity(use), use) for use in report.sources.uses(finding)]


def _defines(scope: Scope, finding: Finding) -> bool:
    if finding.node is None:
        return finding.value in scope.declarations
    index = scope.producers.get(finding.value)
    return index is not None and scope.graph.nodes[index] is finding.node


def _weight_name(scope: Scope, name: str) -> str:
    """Empty for what is no initializer, for a scalar, and for a name that is only a counter."""
    found = scope.definition(name)
    tensor = found and not isinstance(item := found[1].item, Node) and item.tensor
    return "" if not tensor or tensor.size == 1 or _ANONYMOUS.fullmatch(_stem(name)) else _stem(name)


def _feeding(scope: Scope, name: str, reach: int) -> object:
    node, known = scope.producer(name), scope.fact(name)
    if node and node.inputs:
        operands = node.inputs[:_NEIGHBOURS] if reach > 1 else ()
        return node.spelling, [_feeding(scope, operand, reach - 1) for operand in operands]
    if not known.is_constant or _weight_name(scope, name):
        return _stem(name)
    # Weights are trained on, but a scalar is written in the code.
    return str(known.value.item() if known.value is not None and known.value.size == 1 else known.shape)


def _reading(scope: Scope, name: str, reach: int, only: Node | None = None) -> list[object]:
    indices = scope.readers.get(name, ())[:_NEIGHBOURS] if reach else ()
    readers = [only] if only else [scope.graph.nodes[index] for index in indices]
    return sorted(((node.spelling, _reading(scope, node.value, reach - 1)) for node in readers), key=ascii)


def _keys() -> Iterator[Callable[[Identity], object]]:
    """From the surest evidence that two findings are one, to the weakest. A false key matches nothing."""
    yield lambda each: (each.value, each.code, each.before, each.after)
    yield lambda each: each.code and (each.code, each.before, each.after)
    yield lambda each: each.code and (each.code, each.before)
    yield lambda each: each.code and (each.code, each.after)
    yield lambda each: each.code
    yield lambda each: (each.stem, each.before, each.after)
    # Without a weight to go by, another Python line in another place is another fault.
    yield lambda each: (each.weights or not each.code) and (each.stem, each.before)
    yield lambda each: (each.weights or not each.code) and (each.stem, each.after)
    yield lambda each: each.weights
    yield lambda each: not each.code and each.stem == each.value != each.op.lower() and each.value


def pairs(old: Sequence[Identity], new: Sequence[Identity]) -> dict[int, int]:
    """For each index of `new` that was there before, its index in `old`. No old one serves twice."""
    found: dict[int, int] = {}
    for key_of in _keys():
        taken = set(found.values())
        waiting: dict[object, deque[int]] = defaultdict(deque)
        for index, each in enumerate(old):
            if index not in taken and (key := key_of(each)):
                waiting[each.kind, key].append(index)
        for index, each in enumerate(new):
            if index not in found and (alike := waiting.get((each.kind, key_of(each)))):
                found[index] = alike.popleft()
    return found
