"""Bounds on an op's results that hold under rounding, where each op rounds to its type."""

from nanlint_server.ir import dtypes
from nanlint_server.ops.bounds import (  # noqa: F401 (importing a family registers its rules)
    elementwise,
    functions,
    structured,
)
from nanlint_server.ops.bounds.intervals import BOUND_RULES, fitted, of_dtype
from nanlint_server.ops.facts import ABSENT, Bounds
from nanlint_server.ops.use import Use


def bounds_of(use: Use, index: int) -> Bounds:
    dtype = use.setting.effective(use.dtypes[index])
    numeric = dtype in dtypes.ARITHMETIC_FLOATS or dtype in dtypes.INTEGERS
    rule = BOUND_RULES.get(use.op) if numeric and (index == 0 or use.op == "Split") else None
    if rule is None or any(operand.container for operand in use.operands if operand is not ABSENT):
        return of_dtype(dtype)
    found = rule(use)
    return of_dtype(dtype) if found is None else fitted(found, dtype)
