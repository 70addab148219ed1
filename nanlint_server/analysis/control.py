"""If, Loop, Scan and SequenceMap: what goes into their subgraphs, and what comes out."""

from collections.abc import Sequence
from typing import Protocol

from nanlint_server.analysis.joins import Differing, carried, joined
from nanlint_server.analysis.result import Scope
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape, Source
from nanlint_server.ir.graph import Graph
from nanlint_server.ops.bounds.intervals import of_dtype
from nanlint_server.ops.facts import ABSENT, UNKNOWN, Bounds, Fact, fact
from nanlint_server.ops.infer import schema_of, unknown_results
from nanlint_server.ops.step import Refusal, Refused, Skipped
from nanlint_server.ops.taints.cells import loose
from nanlint_server.ops.use import Use

_ROUNDS = 4


class Enter(Protocol):
    """Walks the subgraph of an attribute. A later walk of the same one replaces the earlier."""

    def __call__(self, attribute: str, graph: Graph, inputs: Sequence[Fact], taken: bool = True) -> Scope: ...


def outputs_of(scope: Scope) -> list[Fact]:
    """Without relations, whose names mean nothing outside the scope."""
    facts = (scope.fact(value.name) for value in scope.graph.outputs)
    return [known.replace(relation=None) if known.relation else known for known in facts]


def control_flow(use: Use, enter: Enter) -> list[Fact]:
    graphs = use.node.attributes.graphs
    try:
        modelled = schema_of(use) is not None and not use.node.domain and use.op in _RULES
        if modelled and not (use.op == "Scan" and use.version < 9) and not use.node.attributes.has_refs:
            return _RULES[use.op](use, enter)
        use.events.append(Skipped("op", use.node.spelling))
    except Refused as refused:
        use.events += refused.refusals
    inner = [known for name, graph in graphs for known in outputs_of(enter(name, graph, ()))]
    use.operands += tuple(inner)
    return unknown_results(use)


def _check_count(attribute: str, noun: str, block: Sequence[object], wanted: int) -> None:
    if len(block) != wanted:
        message = f"`{attribute}` has {len(block)} {noun}s, but this node calls for {wanted}"
        raise Refused(Refusal("bad-operands", message, attribute=attribute))


def _unknown_size(use: Use, index: int) -> Differing:
    return lambda axis, a, b: use.fresh((index, axis))


def _if(use: Use, enter: Enter) -> list[Fact]:
    condition = use[0].bounds
    sides, results = {"then_branch": condition.high > 0, "else_branch": condition.low < 1}, {}
    for name, taken in sides.items():
        _check_count(name, "output", use.get(name).outputs, len(use.dtypes))
        _check_count(name, "input", use.get(name).inputs, 0)
        results[name] = outputs_of(enter(name, use.get(name), (), taken))
    for index, (a, b) in enumerate(zip(*results.values(), strict=True)):
        if a.dtype and b.dtype and a.dtype != b.dtype:
            types = f"{dtypes.NAMES[a.dtype]} in `then_branch` and {dtypes.NAMES[b.dtype]} in `else_branch`"
            raise Refused(Refusal("type-mismatch", f"result {index + 1} is {types}", output=index))
    live = [results[name] for name, taken in sides.items() if taken] or list(results.values())
    return [
        joined(a, b, _unknown_size(use, i)) for i, (a, b) in enumerate(zip(live[0], live[-1], strict=True))
    ]


def _growing_size(use: Use, index: int) -> Differing:
    def differing(axis: int, a: Dim, b: Dim) -> Dim:
        source = max(Source.DATA, dims.source_of(a), dims.source_of(b))
        return use.fresh((index, axis), source, int(min(dims.low(a), dims.low(b)) >= 1))

    return differing


def _settle(
    use: Use, enter: Enter, before: list[Fact], start: Sequence[Fact], after: list[Fact], skip: int
) -> tuple[list[Fact], list[Fact]]:
    """Walks a body until what it carries holds for every round. Returns that, and the body's outputs."""
    body, state = use.get("body"), [carried(known) for known in start]
    for round_ in range(_ROUNDS + 1):
        scope = enter("body", body, [*before, *state, *after])
        outputs = outputs_of(scope)[skip:]
        following = [
            joined(old, carried(new), _growing_size(use, index))
            for index, (old, new) in enumerate(zip(state, outputs, strict=False))
        ]
        # A fault of the first round would be lost among the unknown sizes of a later one.
        if following == state or any(isinstance(noticed.event, Refusal) for noticed in scope.events):
            break
        state = following if round_ < _ROUNDS - 1 else [known.replace(shape=None) for known in following]
    return following, outputs


def _results(state: list[Fact], outputs: list[Fact], runs: bool) -> list[Fact]:
    return [
        last if runs and last.shape == known.shape and last.dtype else known
        for known, last in zip(state, outputs, strict=False)
    ]


def _stacked(use: Use, known: Fact, axis: int, count: Dim, runs: bool) -> Fact:
    shape: Shape | None = None
    if known.shape is not None:
        axis = use.axis(axis, len(known.shape) + 1, "scan_output_axes")
        shape = (*known.shape[:axis], count, *known.shape[axis:])
    taints = tuple(loose(taint, taint.some * runs) for taint in known.taints)
    return fact(known.dtype, shape, bounds=known.bounds, taints=taints)


def _loop(use: Use, enter: Enter) -> list[Fact]:
    body, limit, condition, start = use.get("body"), use[0], use[1], use.operands[2:]
    _check_count("body", "input", body.inputs, 2 + len(start))
    _check_count("body", "output", body.outputs, 1 + max(len(use.dtypes), len(start)))
    runs = all(operand is ABSENT or operand.bounds.low >= 1 for operand in (limit, condition))
    last = max(min(limit.bounds.high, 2**63) - 1, 0)
    counter = fact(dtypes.INT64, bounds=Bounds(0, int(last), False))
    state, outputs = _settle(
        use, enter, [counter, fact(dtypes.BOOL, bounds=of_dtype(dtypes.BOOL))], start, [], 1
    )
    count = use.fresh("rounds", Source.UNKNOWN if limit.bounds.high <= 1 else Source.DATA, int(runs))
    stacked = [_stacked(use, known, 0, count, runs) for known in outputs[len(start) :]]
    return [*_results(state, outputs, runs), *stacked][: len(use.dtypes)]


def _scan(use: Use, enter: Enter) -> list[Fact]:
    body, scanned = use.get("body"), use.get("num_scan_inputs")
    kept = len(use.operands) - scanned
    if not 0 <= kept < len(use.operands) or kept > len(use.dtypes):
        raise use.bad_attribute("num_scan_inputs", "`num_scan_inputs` does not fit the operands and results")
    _check_count("body", "input", body.inputs, len(use.operands))
    _check_count("body", "output", body.outputs, len(use.dtypes))
    count: Dim = use.fresh("rounds")
    slices = []
    for operand, axis in zip(use.operands[kept:], _axes(use, "scan_input_axes", scanned), strict=True):
        shape = operand.shape
        if shape is not None:
            axis = use.axis(axis, len(shape), "scan_input_axes")
            count, shape = shape[axis], shape[:axis] + shape[axis + 1 :]
        taints = tuple(map(loose, operand.taints))
        slices.append(
            fact(operand.dtype, shape, bounds=operand.bounds, taints=taints) if operand.dtype else UNKNOWN
        )
    state, outputs = _settle(use, enter, [], use.operands[:kept], slices, 0)
    runs, axes = dims.low(count) >= 1, _axes(use, "scan_output_axes", len(outputs) - kept)
    stacked = [
        _stacked(use, known, axis, count, runs) for known, axis in zip(outputs[kept:], axes, strict=True)
    ]
    return [*_results(state, outputs, runs), *stacked]


def _axes(use: Use, name: str, count: int) -> Sequence[int]:
    axes: Sequence[int] = use.get(name) or [0] * count
    if len(axes) != count:
        raise use.bad_attribute(name, f"`{name}` needs {count} axes, not {len(axes)}")
    return axes


def _sequence_map(use: Use, enter: Enter) -> list[Fact]:
    body = use.get("body")
    _check_count("body", "input", body.inputs, len(use.operands))
    _check_count("body", "output", body.outputs, len(use.dtypes))
    elements = [carried(operand).replace(container=()) for operand in use.operands]
    return [
        carried(known).replace(shape=None, container=("seq",))
        for known in outputs_of(enter("body", body, elements))
    ]


_RULES = {"SequenceMap": _sequence_map, "If": _if, "Loop": _loop, "Scan": _scan}
