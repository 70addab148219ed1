"""Collects the ONNX nodes that one RLX statement stands for."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import zip_longest
from typing import Any

import numpy as np

from nanlint_server import limits
from nanlint_server.formats.raw import from_raw
from nanlint_server.formats.rlx.dtypes import Dims, Typed, dims_text
from nanlint_server.formats.rlx.fields import Fields
from nanlint_server.formats.rlx.scanner import StatementError
from nanlint_server.formats.rlx.statements import Statement
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import differ
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import NO_ATTRIBUTES, Attributes, Lowering, Node, shared_attributes
from nanlint_server.ir.misreads import Misread
from nanlint_server.ir.source import Span
from nanlint_server.ir.types import DeclaredDim

OPSET = 23
# Every arithmetic op of ONNX takes these. Narrower integers are widened first.
WIDE = dtypes.ARITHMETIC_FLOATS | {dtypes.INT32, dtypes.INT64}
# For each dynamic dim, a value that has it, and on which axis.
Sources = Mapping[str, tuple[str, int]]


class Unmodelled(Exception):
    """The statement may be valid, but what it computes is not documented."""

    def __init__(self, misread: Misread | None = None) -> None:
        self.misread = misread  # how it reads its operands may be known all the same


class Builder:
    def __init__(self, statement: Statement, fields: Fields, sources: Sources) -> None:
        self.statement = statement
        self.declared = statement.result
        self.fields = fields
        self.sources = sources
        self.nodes: list[Node] = []
        self.misread: Misread | None = None
        self._fused = Lowering(
            statement.spelling, self.declared.name, statement.operands, statement.label, True
        )
        self._broadcasting = self._fused._replace(fused=False)

    def emit(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self._add(op, inputs, shared_attributes(**attributes), self._fused)

    def emit_broadcasting(self, op: str, *inputs: str, **attributes: Any) -> str:
        """The node that reads the statement's operands as an element-wise kernel does."""
        return self._add(op, inputs, shared_attributes(**attributes), self._broadcasting)

    @contextmanager
    def step(self, spelling: str) -> Iterator[None]:
        """The nodes of one step of a fused chain. Messages name them after the step."""
        whole = self._fused, self._broadcasting
        self._fused = self._broadcasting = self._fused._replace(op=spelling or self._fused.op)
        yield
        self._fused, self._broadcasting = whole

    def part(self, value: Typed, words: str) -> Typed:
        """A value inside the statement that messages call by these words. No fix looks behind it."""
        if self.nodes and self.nodes[-1].outputs == (value.name,) and (maker := self.nodes[-1].lowering):
            self.nodes[-1].lowering = maker._replace(part=words)
        name = self._add("Identity", (value.name,), NO_ATTRIBUTES, self._fused._replace(part=words))
        return value._replace(name=name)

    def literal(self, data: bytes, dtype: int, shape: tuple[int, ...]) -> str:
        make = _small_literal if len(data) <= 8 * limits.SMALL_ELEMENTS else _literal
        return self._add("Constant", (), make(data, dtype, shape), self._fused)

    def constant(self, values: float | Sequence[int], dtype: int = dtypes.INT64) -> str:
        with np.errstate(over="ignore"):
            array = np.array(values, dtypes.to_numpy(dtype))
        return self.literal(array.tobytes(), dtype, array.shape)

    def written_number(self, value: float, dtype: int, span: Span) -> str:
        """A float field as an operand. It is an f32 in the file, so rules see it narrowed."""
        name = self.constant(value, dtypes.FLOAT)
        self.nodes[-1].layout = self.statement.layout._replace(data=span)
        return self.cast(Typed(name, dtypes.FLOAT, ()), dtype).name

    def written_field(self, field: str, values: Array) -> str:
        """A field of f32 numbers as an operand."""
        name = self.literal(values.tobytes(), dtypes.FLOAT, values.shape)
        self.nodes[-1].layout = self.statement.layout._replace(data=self.fields.span(field))
        self.nodes[-1].lowering = self._fused._replace(part=f"in `{field}`")
        return name

    def cast(self, value: Typed, dtype: int) -> Typed:
        if value.dtype == dtype:
            return value
        if {value.dtype, dtype} & {dtypes.COMPLEX64, dtypes.COMPLEX128}:
            raise Unmodelled
        return Typed(self.emit("Cast", value.name, to=dtype), dtype, value.dims)

    def size_in(self, sources: Sources, dim: DeclaredDim) -> str:
        """A dynamic dim as an int64[1], read from a value that has it."""
        if not isinstance(dim, str) or dim not in sources:
            raise Unmodelled
        name, axis = sources[dim]
        return self.emit("Shape", name, start=axis, end=axis + 1)

    def shape(self, dims: Sequence[DeclaredDim], size: Callable[[DeclaredDim], str]) -> str:
        """As a tensor. `size` gives an int64[1] for each dim that is no number."""
        fixed = [dim for dim in dims if isinstance(dim, int)]
        if len(fixed) == len(dims):
            return self.constant(fixed)
        sizes = [self.constant([dim]) if isinstance(dim, int) else size(dim) for dim in dims]
        return self.emit("Concat", *sizes, axis=0)

    def shaped_like(self, name: str, like: Typed) -> str:
        fixed = [size for size in like.dims if isinstance(size, int)]
        shape = self.constant(fixed) if len(fixed) == len(like.dims) else self.emit("Shape", like.name)
        return self.emit("Reshape", name, shape, allowzero=1)

    def unified(self, operands: Iterable[Typed], allowed: frozenset[int] = WIDE) -> list[Typed]:
        """The operands in one type that loses none of them, as ONNX's ops want."""
        values = list(operands)
        present = {value.dtype for value in values}
        if len(present) == 1 and present <= allowed:
            return values
        is_float = present & dtypes.ARITHMETIC_FLOATS
        dtype = dtypes.DOUBLE if dtypes.DOUBLE in present else dtypes.FLOAT if is_float else dtypes.INT64
        if dtype not in allowed:
            raise Unmodelled
        return [self.cast(value, dtype) for value in values]

    def floats(self, *operands: Typed) -> list[Typed]:
        return self.unified(operands, dtypes.ARITHMETIC_FLOATS)

    def broadcast(self, *shapes: Dims) -> Dims:
        if shapes.count(shapes[0]) == len(shapes):
            return shapes[0]
        result: list[int | str | None] = []
        for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
            stretched = sorted(
                (size for size in sizes if size != 1), key=lambda size: not isinstance(size, int)
            )
            if any(differ(stretched[0], size) for size in stretched):
                raise self.mismatch(f"cannot broadcast {' with '.join(map(dims_text, shapes))}")
            result.append(stretched[0] if stretched else 1)
        return tuple(reversed(result))

    def mismatch(self, complaint: str) -> StatementError:
        layout = self.statement.layout
        span = layout.operands or layout.type or Span(0, layout.length)
        return StatementError("shape-mismatch", span, f"`{self.statement.spelling}` {complaint}")

    def expect_operands(self, count: int, field: str) -> None:
        """For an op whose optional operand is switched on by a field."""
        if (given := len(self.statement.operands)) != count:
            message = f"with this `{field}`, `{self.statement.spelling}` takes {count} operands, not {given}"
            raise StatementError(
                "bad-operands", self.statement.layout.operands or self.fields.span(field), message
            )

    def finish(self, result: str) -> list[Node]:
        """The nodes, the last of which defines the statement's id."""
        if not self.nodes or self.nodes[-1].outputs != (result,):
            self.emit("Identity", result)
        self.nodes[-1].outputs = (self.declared.name,)
        if self.misread:
            self.nodes[-1].lowering = self._fused._replace(misread=self.misread)
        return self.nodes

    def _add(self, op: str, inputs: tuple[str, ...], attributes: Attributes, lowering: Lowering) -> str:
        name = self.statement.step_name(len(self.nodes) + 1)
        self.nodes.append(
            Node(op, inputs, (name,), attributes, layout=self.statement.layout, lowering=lowering)
        )
        return name


def _literal(data: bytes, dtype: int, shape: tuple[int, ...]) -> Attributes:
    if dtype == dtypes.BOOL:
        return Attributes.of(value=np.asarray(from_raw(data, dtypes.UINT8, shape) != 0))
    return Attributes.of(value=from_raw(data, dtype, shape))


_small_literal = lru_cache(maxsize=1024)(_literal)
