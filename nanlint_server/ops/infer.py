"""The facts of one standard op's results, from those of its operands."""

import math
from collections.abc import Sequence

import numpy as np

from nanlint_server import limits
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Shape, TooComplex
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Node
from nanlint_server.ops.bounds import bounds_of
from nanlint_server.ops.bounds.intervals import has_zero, hull, nearest, of_dtype, point
from nanlint_server.ops.broadcasts import stretch_of
from nanlint_server.ops.derived import derived_items
from nanlint_server.ops.edges import edges_of
from nanlint_server.ops.facts import ABSENT, UNKNOWN, Bounds, Fact, Origin, Taint, fact
from nanlint_server.ops.families import CASTS, ELEMENTWISE_BROADCAST, MOVES, NORMS
from nanlint_server.ops.folding import fold
from nanlint_server.ops.kernels import KernelError, evaluate
from nanlint_server.ops.literals import at_precision, known_fact, literal, vanished
from nanlint_server.ops.relations import relation_of
from nanlint_server.ops.schemas import Schema, is_known_opset, lookup
from nanlint_server.ops.shapes import SHAPE_RULES, Draft
from nanlint_server.ops.signature import check_signature
from nanlint_server.ops.step import Birth, Failure, Lost, Refusal, Refused, Skipped, Step, Vanished
from nanlint_server.ops.symbolic import symbolic_fact
from nanlint_server.ops.taints import limited, passed_on, undecided
from nanlint_server.ops.taints.births import from_bounds, from_values, unproven_if_empty
from nanlint_server.ops.truths import truths_of
from nanlint_server.ops.use import Setting, Use
from nanlint_server.ops.zeros import zeros_of

# After these, an element that no taint spoils comes from operand elements that none spoiled.
_KEEPS_CLEAN = MOVES | CASTS | {"Where", "Add", "Sub", "Mul", "Neg"}
# These pass over -Inf wherever a row also holds a number.
_SKIPS_MASKED = frozenset({"Softmax", "ReduceMax", "MaxPool", "GlobalMaxPool", "Exp"})


def infer(node: Node, operands: tuple[Fact, ...], setting: Setting, scope: str) -> Step:
    """For a node that holds no subgraph to walk and calls no local function."""
    use = Use(node, operands, setting, scope)
    try:
        schema = schema_of(use)
        results = _unmodelled(use) if schema is None else _standard(use, schema)
    except Refused as refused:
        use.events = list(refused.refusals)
        results = unknown_results(use)
    return Step(operands, tuple(results), tuple(use.events), use.specific, use.cost)


def unknown_results(use: Use) -> list[Fact]:
    return [fact(taints=limited(undecided(use), use.events))] * len(use.dtypes)


def check_domain(use: Use) -> str:
    """The node's domain, with the standard one as an empty string."""
    domain = "" if use.node.domain == "ai.onnx" else use.node.domain
    if domain not in use.setting.opsets and not use.node.lowering:
        message = f"the domain `{domain}` is not imported"
        raise Refused(Refusal("unknown-op", message, hint=f'add `"{domain}" : 1` to `opset_import`'))
    return domain


def schema_of(use: Use) -> Schema | None:
    """The op's schema, once the node is found to fit it. None for an op that nothing is known about."""
    node, opsets = use.node, use.setting.opsets
    domain = check_domain(use)
    schema = lookup(node.op, opsets.get(domain, 0), domain)
    if not is_known_opset(use.version) or (schema is None and (domain or _is_runtimes_own(use))):
        return None
    # GroupNormalization 18 was deprecated after runtimes had shipped it, and they still run it.
    if schema is None or (schema.deprecated and node.op != "GroupNormalization"):
        raise Refused(Refusal("unknown-op", f"there is no op `{node.op}` in opset {opsets.get(domain, 0)}"))
    check_signature(use, schema)
    return schema


def _is_runtimes_own(use: Use) -> bool:
    """onnxruntime's optimiser saves a few ops of its own under the standard domain."""
    if use.op == "LayerNormalization":
        return "com.microsoft" in use.setting.opsets
    return use.op in ("SimplifiedLayerNormalization", "MemcpyFromHost", "MemcpyToHost")


def _unmodelled(use: Use) -> list[Fact]:
    node = use.node
    use.events.append(
        Skipped("op", node.spelling if node.lowering or not node.domain else f"{node.domain}.{node.op}")
    )
    return unknown_results(use)


def _standard(use: Use, schema: Schema) -> list[Fact]:
    if use.op == "Constant":
        return [_constant(use)]
    if use.node.attributes.graphs or use.node.attributes.has_refs:
        return unknown_results(use) if use.node.attributes.has_refs else _unmodelled(use)
    drafts = _drafts(use)
    shapes = [_completed(use, index, draft) for index, (draft, _) in enumerate(drafts)]
    if use.op == "ConstantOfShape":
        tensor = use.get("value")
        return [_literal(use, shapes[0], tensor.array() if tensor else np.zeros((), np.float32), fills=True)]
    if (
        use.op in ELEMENTWISE_BROADCAST
        and use.version >= 7
        and not (use.node.lowering and use.node.lowering.fused)
    ):
        use.events += [] if use.twice else stretch_of([operand.shape for operand in use.operands], shapes[0])
    if any(container for _, container in drafts) or check_domain(use):
        taints = limited(undecided(use), use.events)
        rows = zip(use.dtypes, shapes, drafts, strict=True)
        return [
            fact(t, shape, bounds=of_dtype(t), taints=taints, container=draft[1]) for t, shape, draft in rows
        ]
    folded = fold(use, shapes)
    return [
        (_folded(use, index, shape, folded[index]) if folded else _computed(use, index, shape))
        if name
        else UNKNOWN
        for index, (name, shape) in enumerate(zip(use.node.outputs, shapes, strict=True))
    ]


def _drafts(use: Use) -> Sequence[tuple[Draft, tuple[str, ...]]]:
    """Each result's shape, and the sequence or optional that holds it."""
    domain, count = check_domain(use), len(use.dtypes)
    if domain or use.op not in SHAPE_RULES:
        from nanlint_server.ops.shapes.fallback import infer_with_onnx

        return infer_with_onnx(use, domain)
    try:
        found = SHAPE_RULES[use.op](use)
    except TooComplex:
        found = None
    container = use[0].container if use.op == "Identity" else ()
    return [
        (draft, container)
        for draft in (found if isinstance(found, list) else [found] + [None] * count)[:count]
    ]


def _completed(use: Use, index: int, draft: Draft) -> Shape | None:
    if draft is None:
        return None
    # New symbols would make each repeated layer after a half-typed line differ, and so be worked out anew.
    if None in draft and any(operand.shape is None and operand is not ABSENT for operand in use.operands):
        return None
    if len(draft) > limits.RANK:
        message = f"the result has rank {len(draft)}, past the limit of {limits.RANK}"
        use.events.append(Failure("not-analysed", message))
        return None
    return tuple(
        use.fresh((index, axis))
        if size is None or (isinstance(size, int) and not 0 <= size < 2**63)
        else size
        for axis, size in enumerate(draft)
    )


def _constant(use: Use) -> Fact:
    attributes = use.node.attributes
    if len(attributes.items) != 1:
        raise Refused(Refusal("bad-attribute", "`Constant` takes exactly one attribute, such as `value`"))
    if attributes.has_refs:
        return UNKNOWN
    if tensor := use.get("value"):
        use.dtypes[0] = tensor.dtype
        return _literal(use, tensor.shape, tensor.array())
    sparse = use.get("sparse_value")
    if sparse and math.prod(sparse.shape) > limits.FOLD_ELEMENTS:
        return fact(sparse.values.dtype, sparse.shape)
    try:
        (values,) = evaluate(use.node, use.setting.opsets, [])
    except KernelError:
        return UNKNOWN
    use.dtypes[0] = dtypes.from_numpy(values.dtype)
    return _literal(use, values.shape, values)


def _literal(use: Use, shape: Shape | None, values: Array | None, fills: bool = False) -> Fact:
    if values is not None and fills:
        values = values.reshape(())
    if any(isinstance(size, int) and size < 0 for size in shape or ()):
        shape = None
    found, events = literal(use.dtypes[0], shape, values, Origin(use.scope, use.node.outputs[0]), use.setting)
    use.events += events
    use.specific = use.specific or bool(found.taints)
    return (
        found.replace(taints=tuple(unproven_if_empty(list(found.taints), shape))) if found.taints else found
    )


def _followed(use: Use, taints: list[Taint], shape: Shape | None) -> tuple[Taint, ...]:
    return limited(unproven_if_empty(taints, shape), use.events) if taints else ()


def _folded(use: Use, index: int, shape: Shape | None, exact: Array) -> Fact:
    dtype = use.dtypes[index]
    shape = shape if exact.size == 1 and not exact.ndim and shape != () else exact.shape
    values = at_precision(exact, dtype, use.setting)
    found, taints = known_fact(dtype, shape, values), passed_on(use, index, shape)
    if dtype in dtypes.FLOATS:
        before = use[0].value if use.op in CASTS and use[0].dtype in dtypes.FLOATS else exact
        use.events += vanished(before, values, use.setting.effective(dtype)) if before is not None else []
        taints = [] if found.bounds.finite else from_values(use, taints, values, shape, exact)
    return known_fact(dtype, shape, values, _followed(use, taints, shape)) if taints else found


def _computed(use: Use, index: int, shape: Shape | None) -> Fact:
    dtype, inherited = use.dtypes[index], passed_on(use, index, shape)
    try:
        if not inherited and (found := symbolic_fact(use, index, shape)):
            return found
    except TooComplex:
        pass
    bounds = bounds_of(use, index)
    is_float = dtype in dtypes.FLOATS
    if is_float and index == 0:
        use.events += _lost_guard(use, bounds)
    may_be_born = index == 0 and (is_float or use.op == "QuantizeLinear")
    taints = from_bounds(use, inherited, bounds, shape) if may_be_born else inherited
    followed, clean = _followed(use, taints, shape), None
    spoiled = any(operand.taints for operand in use.operands)
    if spoiled and not any(isinstance(event, Birth | Lost) for event in use.events):
        clean = _clean_bounds(use, index, bool(followed))
    if clean and not followed:
        bounds, clean = clean, None
    if dtype in dtypes.INTEGERS and bounds.low == bounds.high and not followed:
        return known_fact(dtype, shape, np.array(bounds.low, dtypes.to_numpy(dtype)))
    if index:
        return fact(dtype, shape, bounds=bounds, taints=followed, clean=clean)
    holds_fault = followed and any(taint.some for taint in followed)
    zeros = zeros_of(use, shape) if is_float and not holds_fault else None
    return fact(
        dtype,
        shape,
        items=None if followed else derived_items(use, shape, bounds),
        bounds=bounds,
        taints=followed,
        clean=clean,
        relation=relation_of(use),
        zeros=zeros,
        truths=truths_of(use, shape) if dtype == dtypes.BOOL else None,
        edges=edges_of(use, shape, bounds),
    )


def _lost_guard(use: Use, bounds: Bounds) -> list[Vanished]:
    """An event if a cast rounds its operand's floor to 0, or a norm its epsilon."""
    if use.op in CASTS and use[0].bounds.low > 0 and bounds.low == 0:
        return [Vanished(use[0].bounds.low, use.rounding)]
    if use.op not in NORMS or (use.op == "RMSNormalization" and not has_zero(use[0].bounds)):
        return []
    epsilon, stash = use.get("epsilon", 1e-5), use.get("stash_type", dtypes.FLOAT)
    return [Vanished(epsilon, stash)] if stash in dtypes.FLOATS and nearest(epsilon, stash) == 0 else []


def _clean_bounds(use: Use, index: int, still_spoiled: bool) -> Bounds | None:
    """The bounds of the result's elements that no taint spoils."""
    spoiled = {i: operand.clean for i, operand in enumerate(use.operands) if operand.taints}
    known = {i: bounds for i, bounds in spoiled.items() if bounds}
    if len(known) < len(spoiled) or use.dtypes[index] not in dtypes.FLOATS:
        return None
    if use.op in _KEEPS_CLEAN or (use.op == "Div" and 1 not in known):
        return bounds_of(use.with_bounds(known), index)
    if use.op in _SKIPS_MASKED and not still_spoiled:
        found = bounds_of(use.with_bounds(known), index)
        return hull([found, point(0), point(use.op == "Softmax")]) if use.op in ("Softmax", "Exp") else found
    return None
