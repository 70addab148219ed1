"""How much of a converted model is in half precision."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import graphs_of
from nanlint_server.jobs.halve.rewriting import Rewritten
from nanlint_server.ops.resolved import entry_of, is_constant
from nanlint_server.transforms.half_forms import written_floats


class Share(NamedTuple):
    half: int
    total: int

    def __float__(self) -> float:
        return self.half / max(self.total, 1)


class HalfShares(NamedTuple):
    weights: Share  # of the stored float elements
    multiply_adds: Share  # on the samples
    ops: Share  # of those that give floats, but for casts and constants
    casts: int  # between float types


def shares_of(done: Rewritten, work: Mapping[str, int]) -> HalfShares:
    counts: dict[str, Counter[bool]] = {kind: Counter() for kind in ("weights", "work", "ops")}
    casts = 0
    for graph, *_ in graphs_of(done.model):
        stored = dict(graph.initializers)
        for node in graph.nodes:
            if node.value not in done.origins:
                continue
            name, form = done.origins[node.value]
            if is_constant(node) and (tensor := written_floats(node)):
                stored[node.value] = tensor
            elif entry_of(node).casts:
                casts += node.inputs[0] in done.origins
            else:
                counts["ops"][form.dtype != dtypes.FLOAT] += 1
                counts["work"][form.dtype != dtypes.FLOAT] += work.get(name, 0) * bool(entry_of(node).fan_in)
        for name in stored.keys() & done.origins.keys():
            counts["weights"][stored[name].dtype != dtypes.FLOAT] += stored[name].size
    weights, multiply_adds, ops = (Share(each[True], each.total()) for each in counts.values())
    return HalfShares(weights, multiply_adds, ops, casts)
