"""Sums in plain float16 loops, in the orders that devices use. They share no code with nanlint's."""

from functools import partial

import numpy as np

from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.ops.adders import WIDE_ADDER, Adder

WHY = "it is tested"


def one_by_one(terms):
    """Along the first axis. A term that is not yet in float16 is fused with its addition."""
    total = np.zeros(np.shape(terms)[1:], np.float16)
    for term in terms:
        total = np.asarray(total + term, np.float16)
    return total


def in_blocks(terms, size):
    if len(terms) <= size:
        return one_by_one(terms)
    return in_blocks(np.array([one_by_one(terms[at : at + size]) for at in range(0, len(terms), size)]), size)


def pairwise(terms):
    terms = np.asarray(terms, np.float16)
    while len(terms) > 1:
        half = len(terms) // 2
        terms = np.concatenate([terms[:half] + terms[half : 2 * half], terms[2 * half :]])
    return one_by_one(terms)


def backwards_unfused(terms):
    return one_by_one(np.asarray(terms, np.float16)[::-1])


def in_wide_blocks(terms):
    """As a matrix unit: 16 terms at a time are added in float32, and then to a float16 total."""
    return one_by_one(np.array([terms[at : at + 16].sum(0) for at in range(0, max(len(terms), 1), 16)]))


ORDERS = [one_by_one, pairwise, partial(in_blocks, size=32), backwards_unfused, in_wide_blocks]
AS_DOCUMENTED = partial(in_blocks, size=1024)


class Ordered(Adder):
    def __init__(self, order):
        self.order = order

    def added(self, terms):
        found = self.order(terms).astype(np.float32)
        if (np.isfinite(terms).all(0) & ~np.isfinite(found)).any():
            self.peak = np.inf
        return found

    def sum(self, x, axes):
        axes = sorted(np.atleast_1d(axes).astype(int) % max(x.ndim, 1))
        moved = np.moveaxis(x, axes, range(len(axes)))
        return np.expand_dims(self.added(moved.reshape(-1, *moved.shape[len(axes) :])), tuple(axes))

    def running(self, x):
        return np.array([self.added(x[: at + 1]) for at in range(len(x))])

    def total(self, terms):
        return self.added(np.array(list(terms)))

    def product(self, a, b):
        terms = np.atleast_2d(a)[..., None] * (b if b.ndim > 1 else b[:, None])[..., None, :, :]
        return self.added(np.moveaxis(terms, -2, 0)).reshape(np.matmul(a, b).shape)


class Device(NumpyEngine):
    """The engine's kernels, with their float16 sums in another order."""

    def __init__(self, order, retype=None):
        super().__init__(retype, half_sums=True)
        self.order = order

    def adder_for(self, node, opsets, operands):
        is_wide = super().adder_for(node, opsets, operands) is WIDE_ADDER
        return WIDE_ADDER if is_wide else Ordered(self.order)
