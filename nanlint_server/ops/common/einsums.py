"""Reads an einsum's equation, and works it out as matrix products."""

import math
from collections.abc import Sequence

import numpy as np

from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.adders import Adder
from nanlint_server.ops.kernels import reserve

# A letter for each axis. Those behind an ellipsis are numbers, which count from its end.
Term = Sequence[str]


def lettered(equation: str, ranks: Sequence[int]) -> tuple[list[Term], Term]:
    """The terms of operands of these ranks, and of the result."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    if not arrow:
        wanted = "..." + "".join(sorted(each for each in given if each.isalpha() and given.count(each) == 1))
    terms: list[Term] = []
    for term, rank in zip(given.split(","), ranks, strict=True):
        head, _, tail = term.partition("...")
        terms.append([*head, *map(str, range(len(head + tail) - rank, 0)), *tail])
    head, dots, tail = wanted.partition("...")
    batch = sorted({letter for term in terms for letter in term if not letter.isalpha()}, key=int)
    return terms, [*head, *(batch if dots else ()), *tail]


def letter_sizes(terms: Sequence[Term], operands: Sequence[Array]) -> dict[str, int]:
    """An axis of size 1 is stretched to the others of its letter."""
    sizes: dict[str, int] = {}
    for term, x in zip(terms, operands, strict=True):
        sizes |= {at: size for at, size in zip(term, x.shape, strict=True) if sizes.get(at, 1) == 1}
    return sizes


def contracted(adder: Adder, equation: str, operands: Sequence[Array]) -> Array:
    """From the left, two operands at a time. An axis is summed once no later operand has it."""
    terms, result = lettered(equation, [x.ndim for x in operands])
    sizes = letter_sizes(terms, operands)

    def arranged(x: Array, term: Term, *groups: Term) -> Array:
        """With one axis for each group of letters."""
        order = [letter for group in groups for letter in group]
        own = [letter for letter in order if letter in term]
        x = np.einsum(x, list(map(order.index, term)), list(map(order.index, own)))
        x = np.expand_dims(x, [axis for axis, letter in enumerate(order) if letter not in term])
        full = np.broadcast_to(x, reserve(map(sizes.__getitem__, order), x.itemsize))
        return full.reshape([math.prod(map(sizes.__getitem__, group)) for group in groups])

    found, held = operands[0], terms[0]
    if len(operands) == 1:
        summed = [letter for letter in sizes if letter not in result]
        found, held = adder.sum(arranged(found, held, result, summed), 1), result
    for done, (x, term) in enumerate(zip(operands[1:], terms[1:], strict=True), 2):
        needed = {*result, *(letter for later in terms[done:] for letter in later)}
        both, left, right = (
            [at for at in sizes if at in needed and (at in held, at in term) == sides]
            for sides in ((True, True), (True, False), (False, True))
        )
        summed = [at for at in sizes if at not in needed and (at in held or at in term)]
        shape = reserve(map(sizes.__getitem__, (*both, *left, *right)), x.itemsize)
        found = adder.product(
            arranged(found, held, both, left, summed), arranged(x, term, both, summed, right)
        )
        found, held = found.reshape(shape), [*both, *left, *right]
    return found.reshape([sizes[letter] for letter in held]).transpose(list(map(held.index, result)))
