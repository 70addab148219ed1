"""Sizes that may be symbols: integer polynomials over named, data-dependent and unknown sizes."""

import math
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from nanlint_server.ir.interning import Interned

# Longer expressions say nothing more, and a chain of ops could grow them without end.
_LONGEST = 400


class Source(IntEnum):
    """Where a symbol comes from. An expression takes the highest of its parts."""

    INPUT = 0  # the caller chooses it, and it is at least 1
    DATA = 1  # it depends on the values in a tensor
    UNKNOWN = 2  # the analysis could not work it out: it may well be fixed


class TooComplex(ArithmeticError):
    """An expression outgrew its limit."""


class Atom(NamedTuple):
    key: str
    text: str
    source: Source
    low: float
    high: float
    function: str = ""
    arguments: "tuple[Dim, ...]" = ()


Terms = dict[tuple[Atom, ...], int]


class Sym:
    """Made by `_sym`, which gives equal expressions one object: they are compared by identity."""

    __slots__ = ("__weakref__", "_text", "high", "key", "low", "source", "terms")

    def __init__(self, terms: Terms, key: str) -> None:
        self.terms = terms
        self.key = key
        self._text = ""
        self.source = max(atom.source for atoms in terms for atom in atoms)
        self.low: float = 0
        self.high: float = 0
        for atoms, factor in terms.items():
            low, high = float(factor), float(factor)
            for atom in atoms:
                ends = [a * b if a and b else 0 for a in (low, high) for b in (atom.low, atom.high)]
                low, high = min(ends), max(ends)
            self.low += low
            self.high += high

    def __repr__(self) -> str:
        self._text = self._text or self._written()
        return self._text

    def _written(self) -> str:
        if self.source is Source.UNKNOWN and not self.atom:
            return "?"
        text = ""
        for atoms, factor in sorted(
            self.terms.items(), key=lambda t: (not t[0], t[1] < 0, [a.key for a in t[0]])
        ):
            parts = [str(abs(factor))] * (abs(factor) != 1 or not atoms) + [atom.text for atom in atoms]
            text += ("-" if factor < 0 else "+" if text else "") + "*".join(parts)
        return text

    @property
    def atom(self) -> Atom | None:
        """The one atom that this is, if it is nothing more."""
        if len(self.terms) == 1:
            ((atoms, factor),) = self.terms.items()
            if factor == 1 and len(atoms) == 1:
                return atoms[0]
        return None

    def __add__(self, other: "Dim") -> "Dim":
        return self if other == 0 else _sum(self, other)

    def __mul__(self, other: "Dim") -> "Dim":
        return self if other == 1 else _product(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + -other

    def __rsub__(self, other: int) -> "Dim":
        return -self + other


Dim = int | Sym
Shape = tuple[Dim, ...]
_Size = TypeVar("_Size", bound=Dim | str | None)  # inferred, or as a file declares it


_interned: Interned[Sym] = Interned()
# Layers repeat their arithmetic on sizes.
_remembered = lru_cache(maxsize=1024, typed=True)


def _sym(terms: Terms) -> Sym:
    key = "+".join(sorted([f"{n}*{'*'.join([a.key for a in atoms])}" for atoms, n in terms.items()]))
    return _interned.get(key) or _interned.add(key, Sym(terms, key))


@_remembered
def _sum(a: Sym, b: Dim) -> Dim:
    terms = dict(a.terms)
    for atoms, factor in _terms(b).items():
        terms[atoms] = terms.get(atoms, 0) + factor
    return _dim(terms)


@_remembered
def _product(a: Sym, b: Dim) -> Dim:
    terms: Terms = {}
    for left, x in a.terms.items():
        for right, y in _terms(b).items():
            atoms = tuple(sorted(left + right, key=lambda atom: atom.key))
            terms[atoms] = terms.get(atoms, 0) + x * y
    return _dim(terms)


def _terms(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Sym) else {(): dim}


def _dim(terms: Terms) -> Dim:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    if not any(terms):
        return terms.get((), 0)
    if len(terms) > 16 or any(len(atoms) > 16 or abs(factor) >= 2**63 for atoms, factor in terms.items()):
        raise TooComplex
    return _sym(terms)


@lru_cache(maxsize=1024)
def symbol(name: str, source: Source = Source.INPUT, text: str = "", at_least: int = 0) -> Sym:
    least = max(at_least, int(source is Source.INPUT))
    return _sym({(Atom(f"{source:d}{name!r}{text!r}{least}", text or name, source, least, math.inf),): 1})


def low(dim: Dim) -> float:
    return dim.low if isinstance(dim, Sym) else dim


def high(dim: Dim) -> float:
    return dim.high if isinstance(dim, Sym) else dim


def source_of(dim: Dim) -> Source:
    return dim.source if isinstance(dim, Sym) else Source.INPUT


def _key(dim: Dim) -> str:
    return dim.key if isinstance(dim, Sym) else str(dim)


def _applied(function: str, arguments: Shape, least: float, most: float) -> Sym:
    source = max(map(source_of, arguments))
    texts = [str(argument) for argument in arguments]
    # Sizes that broadcast together are equal wherever none is 1, so one name stands for all.
    text = min(texts, key=len) if function == "either" else f"{function}({','.join(texts)})"
    text = "?" if source is Source.UNKNOWN else text
    if len(text) > _LONGEST or sum(len(_key(argument)) for argument in arguments) > 8 * _LONGEST:
        raise TooComplex
    key = f"{function}({','.join(map(_key, arguments))})"
    return _sym({(Atom(key, text, source, least, most, function, arguments),): 1})


def _named_in(dim: Dim) -> set[Atom]:
    atoms = {atom for term in _terms(dim) for atom in term}
    return {a for a in atoms if not a.function}.union(*(_named_in(p) for a in atoms for p in a.arguments))


def outgrows(a: Dim, b: Dim) -> bool:
    """Whether `a` depends on a size that `b` does not, so that `a / b` is no fixed number."""
    return not _named_in(a) <= _named_in(b)


def derived(recipe: str, parts: Iterable[Dim | float | None], least: float, most: float) -> Sym:
    """A number that depends on these sizes in a way that is not followed. Equal recipes give one symbol."""
    from hashlib import blake2b  # few graphs need it, and it is slow to import

    parts = list(parts)
    spelled = repr([recipe, *(part.key if isinstance(part, Sym) else part for part in parts)])
    named = sorted({atom for part in parts if isinstance(part, Sym) for atom in _named_in(part)})
    source = max(atom.source for atom in named)
    text = "?" if source is Source.UNKNOWN else f"f({','.join(atom.text for atom in named)})"
    key = blake2b(f"{spelled}{least}{most}".encode(), digest_size=8).hexdigest()
    arguments = tuple(_sym({(atom,): 1}) for atom in named)
    return _sym({(Atom(key, text, source, least, most, "derived", arguments),): 1})


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


@_remembered
def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b` where it provably leaves no remainder."""
    if b == 0:
        return None
    if a == b:
        return 1
    if len(_terms(b)) != 1:
        return _long_quotient(a, b)
    ((divisor, size),) = _terms(b).items()
    terms: Terms = {}
    for atoms, factor in _terms(a).items():
        rest = list(atoms)
        for atom in divisor:
            if atom not in rest:
                return 0 if a == 0 else None
            rest.remove(atom)
        if factor % size:
            return None
        terms[tuple(rest)] = factor // size
    return _dim(terms)


def _long_quotient(a: Dim, b: Dim) -> Dim | None:
    """Finds the quotient where it is a single term, as when a reshape keeps `seq+1` whole."""
    lead = _dim(dict([max(_terms(b).items(), key=lambda term: len(term[0]))]))
    guesses = (exact_quotient(_dim({atoms: factor}), lead) for atoms, factor in _terms(a).items())
    return next((guess for guess in guesses if guess is not None and guess * b == a), None)


@_remembered
def floor_div(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    if isinstance(b, int) and b > 0:
        whole = _dim({atoms: n // b for atoms, n in _terms(a).items() if not atoms or n % b == 0})
        rest = a - whole * b
        if isinstance(rest, int):
            return whole + rest // b
        ends = [end // b if math.isfinite(end) else end for end in (rest.low, rest.high)]
        return whole + _applied("div", (rest, b), ends[0], ends[1])
    return _applied("div", (a, b), 0 if low(a) >= 0 and low(b) >= 0 else -math.inf, math.inf)


def modulo(a: Dim, b: int) -> Dim:
    """The remainder of `floor_div` by a number above 0."""
    rest = _dim({atoms: factor % b for atoms, factor in _terms(a).items()})
    return rest if isinstance(rest, int) else _applied("mod", (rest, b), 0, b - 1)


def ceil_div(a: Dim, b: int) -> Dim:
    return floor_div(a + (b - 1), b)


def _among(dim: Dim, function: str, other: Dim) -> bool:
    atom = dim.atom if isinstance(dim, Sym) else None
    return atom is not None and atom.function == function and other in atom.arguments


def at_most(a: Dim, b: Dim) -> bool:
    """Whether `a <= b` is proven."""
    return high(a) <= low(b) or low(b - a) >= 0 or _among(a, "min", b) or _among(b, "max", a)


@_remembered
def minimum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b):
        return a
    if at_most(b, a):
        return b
    return _applied("min", tuple(sorted((a, b), key=_key)), min(low(a), low(b)), min(high(a), high(b)))


@_remembered
def maximum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b):
        return b
    if at_most(b, a):
        return a
    return _applied("max", tuple(sorted((a, b), key=_key)), max(low(a), low(b)), max(high(a), high(b)))


def _either(dim: Dim) -> set[Dim]:
    atom = dim.atom if isinstance(dim, Sym) else None
    return set(atom.arguments) if atom and atom.function == "either" else {dim}


def is_capped(dim: Dim, full: Dim) -> bool:
    """Whether `dim` is `min(full, n)` for an n above 1: the two then broadcast only where equal."""
    atom = dim.atom if isinstance(dim, Sym) else None
    return (
        _among(dim, "min", full) and atom is not None and all(a == full or low(a) > 1 for a in atom.arguments)
    )


def broadcast(a: Dim, b: Dim) -> Dim | None:
    """The size of two that broadcast together, or None if they never do."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int):
        return None if isinstance(b, int) else a
    if isinstance(b, int):
        return b
    if is_capped(a, b) or is_capped(b, a):
        return b if is_capped(a, b) else a
    choices = tuple(sorted(_either(a) | _either(b), key=_key))
    return _applied("either", choices, min(a.low, b.low), max(a.high, b.high))


def differ(a: Dim | str | None, b: Dim | str | None) -> bool:
    """Only fixed sizes can be proven to."""
    return isinstance(a, int) and isinstance(b, int) and a != b


def with_size(shape: Sequence[_Size], axis: int, size: _Size) -> tuple[_Size, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def collapsed(shape: Sequence[_Size], axes: tuple[int, ...], keep: bool = True) -> tuple[_Size | int, ...]:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes)


def is_static(shape: Iterable[Dim | None] | None) -> bool:
    return static(shape) is not None


def static(shape: Iterable[Dim | str | None] | None) -> tuple[int, ...] | None:
    """The shape as plain integers, if that is all it holds."""
    if shape is None:
        return None
    known: tuple[Any, ...] = tuple(shape)
    for dim in known:
        if not isinstance(dim, int):
            return None
    return known


def shape_text(shape: Iterable[Dim | str | None] | None) -> str:
    if shape is None:
        return "[...]"
    return "[" + ",".join(["?" if dim is None else str(dim) for dim in shape]) + "]"
