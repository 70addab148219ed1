"""Solves equations between open dims, such as `total = past + seq`."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from nanlint_server.ir import dims
from nanlint_server.ir.dims import Atom, Dim, Source, Sym

Equation = tuple[Dim, Dim]

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "div": dims.floor_div,
    "mod": dims.modulo,
    "min": dims.minimum,
    "max": dims.maximum,
    # Sizes that broadcast together have an equation of their own.
    "either": lambda first, *_: first,
}


class Relations(NamedTuple):
    """What ties the open dims together. An equation gives way to those before it."""

    equations: Sequence[Equation] = ()
    pasts: frozenset[str] = frozenset()  # the lengths of caches
    empty: frozenset[str] = frozenset()  # those of them that are 0 unless they are pinned
    singles: Sequence[tuple[Dim, Sequence[Dim]]] = ()  # unless the first is 0, one of the others is 1


UNRELATED = Relations()


def names_in(*sizes: Dim | None) -> set[str]:
    atoms = (atom for size in sizes if isinstance(size, Sym) for term in size.terms for atom in term)
    return {name for atom in atoms for name in (names_in(*atom.arguments) if atom.function else [atom.text])}


def name_of(size: Dim | None) -> str | None:
    """The dim of an input that this is, if it is nothing more."""
    atom = size.atom if isinstance(size, Sym) else None
    return atom.text if atom and not atom.function and atom.source is Source.INPUT else None


def substituted(size: Dim, known: Mapping[str, Dim]) -> Dim:
    """Raises ArithmeticError for a size that does not follow from the inputs' dims."""

    def value_of(atom: Atom) -> Dim:
        if atom.function in _FUNCTIONS:
            found: Dim = _FUNCTIONS[atom.function](*(substituted(each, known) for each in atom.arguments))
            return found
        if atom.function or atom.source is not Source.INPUT:
            raise ArithmeticError
        return known.get(atom.text, dims.symbol(atom.text))

    if isinstance(size, int):
        return size
    return sum(factor * dims.product(map(value_of, term)) for term, factor in size.terms.items())


def size_at(size: Dim | None, sizes: Mapping[str, int]) -> int | None:
    with suppress(ArithmeticError):
        if size is not None and isinstance(found := substituted(size, sizes), int):
            return found
    return None


def solve(relations: Relations, names: Sequence[str], pinned: Mapping[str, int]) -> dict[str, Dim]:
    """Each of the dims `names` that is not free, in terms of those that are."""
    names = list(dict.fromkeys([*names, *pinned]))  # a second graph's name for a dim can be pinned too
    # An equation that by itself would empty a dim holds only in a branch, or by broadcasting a 1.
    unpinned = _Solver(names, relations.pasts, (), {})
    sound = [each for each in relations.equations if names_in(*each) <= set(names) and unpinned.add(*each)]
    solver = _Solver(names, relations.pasts, relations.pasts, {**dict.fromkeys(relations.empty, 0), **pinned})
    for equation in sound:
        solver.add(*equation)
    for past, sizes in relations.singles:
        if not solver.holds(past, 0) and not any(solver.holds(size, 1) for size in sizes):
            any(solver.add(size, 1) for size in sizes)
    return solver.known


def completed(solved: Mapping[str, Dim], free: Mapping[str, int]) -> dict[str, int] | None:
    """The sizes of all dims. Where a pinned sum leaves its other terms no room, the free ones shrink."""
    sizes = dict(free)
    while True:
        found = {name: size_at(size, sizes) or 0 for name, size in solved.items()}
        short = [name for name, size in solved.items() if isinstance(size, Sym) and found[name] < 1]
        large = [name for name in names_in(*(solved[name] for name in short)) if sizes[name] > 1]
        if not large:
            return sizes | found if min(found.values(), default=0) >= 0 else None
        sizes |= {name: sizes[name] // 2 for name in large}


class _Solver:
    def __init__(
        self,
        names: Sequence[str],
        pasts: Collection[str],
        may_be_empty: Collection[str],
        known: dict[str, Dim],
    ) -> None:
        self.order = {name: index for index, name in enumerate(names)}
        self.pasts = pasts
        self.may_be_empty = may_be_empty
        self.known = known

    def holds(self, a: Dim, b: Dim) -> bool:
        with suppress(ArithmeticError):
            return substituted(a - b, self.known) == 0
        return False

    def add(self, a: Dim, b: Dim) -> bool:
        """Whether the equation holds now. One that cannot be solved, or contradicts another, is left."""
        with suppress(ArithmeticError):
            gap = substituted(a - b, self.known)
            if isinstance(gap, int):
                return gap == 0
            if found := max(self._definitions(gap), key=self._merit, default=None):
                new = dict([found])
                self.known = {name: substituted(size, new) for name, size in self.known.items()} | new
                return True
        return False

    def _definitions(self, gap: Sym) -> Iterator[tuple[str, Dim]]:
        """Each way to make `gap` 0 by writing one dim in terms of the others."""
        for (atom, *others), factor in (item for item in gap.terms.items() if item[0]):
            if others or atom.function or atom.text not in self.order:
                continue
            size = dims.exact_quotient(factor * dims.symbol(atom.text) - gap, factor)
            least = int(atom.text not in self.may_be_empty)
            if size is not None and atom.text not in names_in(size) and dims.high(size) >= least:
                yield atom.text, size

    def _merit(self, definition: tuple[str, Dim]) -> tuple[bool, bool, int]:
        """A sum is defined by its terms. Failing that, a cache takes what the new tokens leave."""
        name, size = definition
        is_positive = dims.low(size) >= 1
        return is_positive, not is_positive and name in self.pasts, self.order[name]
