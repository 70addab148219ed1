"""How `.rlxmodel` writes a statement."""

import re
from collections.abc import Iterable

import numpy as np

from nanlint_server.formats.rlx.dialect import Dialect, OpValue, value_text
from nanlint_server.formats.rlx.dtypes import dims_text, dtype_text
from nanlint_server.formats.rlxmodel.constants import can_be_values, values_text
from nanlint_server.formats.rlxmodel.sizes import formula_of
from nanlint_server.formats.syntax import Names
from nanlint_server.ir.dtypes import Array

LEAVES = {"input": "Input", "param": "Param", "var": "Input"}
_NOT_IN_A_LABEL = re.compile(r"^[^A-Za-z]+|[^A-Za-z0-9_.]")


class ModelDialect(Dialect):
    ignores_case = True
    keywords = tuple(LEAVES)
    has_formulas = True

    def type_text(self, dtype: int, dims: Iterable[object] | None) -> str:
        return dtype_text(dtype) + dims_text(dims)

    def product_text(self, factor: int, dims: Iterable[str]) -> str | None:
        """A formula multiplies two dims at most, and has no brackets for a sum."""
        symbols: list[str] = []
        for _, (term, *others), divisor, added in map(formula_of, dims):
            if others or added or divisor > 1 or term.factor < 0:
                return None
            factor *= term.factor
            symbols += term.symbols
        return "*".join(symbols + [str(factor)] * (factor != 1)) if len(symbols) <= 2 else None

    def op_text(self, op: OpValue) -> str:
        match op:
            case {"Constant": {"data": np.ndarray() as array}} if can_be_values(array):
                return f"const {values_text(array)}"
        return value_text(op)

    def operands_text(self, names: list[str]) -> str:
        return f" {', '.join(names)}"

    def data_text(self, values: Array, before: str) -> str:
        return values_text(values) if before.startswith("const") else super().data_text(values, before)

    def fresh_name(self, wish: str, names: Names, first_id: int) -> str:
        """A name, since a number would be the statement's position."""
        return names.fresh("%" + (_NOT_IN_A_LABEL.sub("", wish) or "value"))


MODEL_DIALECT = ModelDialect()
