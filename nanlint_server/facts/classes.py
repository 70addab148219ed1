"""Classes of element, as bits. A set of them says what an element may be, and `|` joins two sets."""

import math

import numpy as np

from nanlint_server.ir.dtypes import Array

NAN, POS_INF, NEG_INF, POSITIVE, NEGATIVE, ZERO = 1, 2, 4, 8, 16, 32
INF = POS_INF | NEG_INF
NON_FINITE = NAN | INF
FINITE = POSITIVE | NEGATIVE | ZERO
ANY_CLASS = FINITE | NON_FINITE


def _class_of(number: float) -> int:
    if math.isfinite(number):
        return POSITIVE if number > 0 else NEGATIVE if number < 0 else ZERO
    return POS_INF if number > 0 else NEG_INF if number < 0 else NAN


def classify(values: Array) -> Array:
    wide = values if values.dtype.kind == "f" and values.itemsize >= 4 else values.astype(np.float32)
    if values.size == 1:
        return np.full(values.shape, _class_of(wide.item()), np.uint8)
    classes = np.full(values.shape, NAN, np.uint8)
    for test, found in ((wide > 0, POSITIVE), (wide < 0, NEGATIVE), (wide == 0, ZERO)):
        classes[test] = found
    classes[wide == np.inf] = POS_INF
    classes[wide == -np.inf] = NEG_INF
    return classes
