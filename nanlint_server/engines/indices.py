"""Keeps made-up indices inside the tables that they index."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from nanlint_server.engines.base import RunError, Step
from nanlint_server.engines.consumers import Consumer
from nanlint_server.engines.specs import Spec
from nanlint_server.ir import dtypes
from nanlint_server.ops.entry import Role
from nanlint_server.ops.resolved import resolve


def with_valid_indices(
    specs: list[Spec], uses: Mapping[str, list[Consumer]], run: Callable[[Sequence[Spec]], Iterator[Step]]
) -> list[Spec]:
    """Runs the graph with the least indices, far enough to see each table that they index."""
    lookups = {
        spec.name: found for spec in specs if (found := [u for u in uses[spec.name] if _is_index(u, spec)])
    }
    if not lookups:
        return specs
    starts = {s.name: s.low if s.basis in ("declared", "length") else 0 for s in specs if s.name in lookups}
    least = [s._replace(low=starts[s.name], high=starts[s.name]) if s.name in starts else s for s in specs]
    unseen = {use[:2] for found in lookups.values() for use in found}
    spare: dict[object, float] = {}
    try:
        for step in run(least):
            node = step.frame.graph.nodes[step.index]
            for place in ((node, slot) for slot in range(len(node.inputs))):
                if place in unseen or place in spare:
                    spare[place] = min(spare.get(place, math.inf), _spare_rows(step, place[1]))
                    unseen.discard(place)
            if not unseen:
                break
    except RunError:
        pass  # the tables that were not reached are taken to have two rows

    def limited(spec: Spec) -> Spec:
        start = starts[spec.name]
        top = start + min(spare.get(use[:2], 1) for use in lookups[spec.name])
        if spec.basis in ("declared", "length"):
            return spec if spec.high <= top else spec.within(start, top, "index")
        return spec.within(start, top, "index")

    return [limited(spec) if spec.name in lookups else spec for spec in specs]


def _is_index(use: Consumer, spec: Spec) -> bool:
    is_number = spec.dtype in dtypes.INTEGERS or spec.is_float
    return Role.INDEX in use.role and is_number and spec.basis != "mask" and spec.dtype != dtypes.BOOL


def _spare_rows(step: Step, slot: int) -> int:
    """How far the largest index in an operand could still grow."""
    op = resolve(step.node, step.frame.opsets)
    rows = op.entry.table_rows(op, step.operands, slot) if op.entry.table_rows else 2
    return max(rows - 1 - int(np.max(step.operands[slot], initial=0)), 0)
