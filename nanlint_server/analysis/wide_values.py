"""Values that are kept in float32, and what an op in half precision reads in their place."""

from nanlint_server.analysis.memo import Memo
from nanlint_server.analysis.result import Noticed, Scope, WideValue
from nanlint_server.facts.fact import Fact
from nanlint_server.ir import dtypes
from nanlint_server.ops.events import Inferred
from nanlint_server.ops.rounding import rounding_step


class WideValues:
    def __init__(self, precision: int, memo: Memo) -> None:
        self.precision = precision
        self.memo = memo
        self.table = memo.table(("rounded", precision))
        self.steps: list[Inferred] = []

    def rounded(self, scope: Scope, name: str) -> Fact | None:
        """A value as an op that is not kept reads it. An overflow is noticed once, where it is defined."""
        wide, known = scope.wide.get(name), scope.facts.get(name)
        if wide is None or known is None or known.dtype != dtypes.FLOAT or known.container:
            return known
        owner, key = wide.scope, (known, wide.scope.id, wide.name)
        step = self.table.get(key)
        if step is None:
            step = rounding_step(wide.name, known, self.precision, owner.id)
            self.memo.add(self.table, key, step)
        if wide.rounding is None:
            wide.rounding = step
            self.steps.append(step)
            site = owner.site(wide.position) if wide.position >= 0 else owner.declarations[wide.name]
            owner.events += [Noticed(site, wide.position, event) for event in step.events]
        # Rounding keeps the order of values, and so their relation to others.
        return step.results[0].replace(relation=known.relation) if known.relation else step.results[0]


def note_wide(scope: Scope, names: tuple[str, ...], position: int) -> None:
    scope.wide.update(
        (name, WideValue(scope, name, position)) for name in names if name in scope.kept.defined
    )


def hand_over(giver: Scope, names: tuple[str, ...], taker: Scope, new_names: tuple[str, ...]) -> None:
    """For values that enter a subgraph, or that a call passes or returns."""
    pairs = zip(names, new_names, strict=False)
    taker.wide.update((new, giver.wide[name]) for name, new in pairs if new and name in giver.wide)
