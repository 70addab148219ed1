"""Facts from what a file declares: inputs, initializers and notes of types."""

import math
from collections.abc import Collection

from nanlint_server import limits
from nanlint_server.analysis.result import Assumptions
from nanlint_server.errors import NanlintError
from nanlint_server.facts.bounds import Bounds, finite_of, fitted, hull, of_dtype, within
from nanlint_server.facts.fact import UNKNOWN, Fact, fact
from nanlint_server.facts.taints import Origin, scattered
from nanlint_server.ir import dims, dtypes
from nanlint_server.ir.dims import Dim, Shape, Source, differ, shape_text
from nanlint_server.ir.graph import Value
from nanlint_server.ir.types import DeclaredDim, Tensor, Type, wrapped
from nanlint_server.ops.events import Event, Failure, Inferred, Refusal, Skipped, SpellDtype
from nanlint_server.ops.literals import literal
from nanlint_server.ops.op_context import Environment


def _size(dim: DeclaredDim) -> int | None:
    """Exporters write -1 for a size that they do not know."""
    return dim if isinstance(dim, int) and dim >= 0 else None


def _too_deep(name: str, rank: int) -> Inferred:
    message = f"`{name}` has rank {rank}, past the limit of {limits.RANK}"
    return Inferred((), (UNKNOWN,), (Failure("not-analysed", message),))


def input_step(
    value: Value, default: Inferred | None, assumptions: Assumptions, environment: Environment
) -> Inferred:
    """An input of the main graph. `default` is its initializer, which a caller may replace."""
    if value.type is None:
        refusal = Refusal(
            "type-mismatch", f"the input `{value.name}` has no type", hint="write it as in `float[N,3] x`"
        )
        return Inferred((), (UNKNOWN,), (refusal,))
    declared, container = value.type.unwrapped()
    if len(declared.dims or ()) > limits.RANK:
        return _too_deep(value.name, len(declared.dims or ()))
    sizes = enumerate(declared.dims or ())
    shape = None if declared.dims is None else tuple(_input_size(value.name, *size) for size in sizes)
    bounds = input_bounds(environment.effective(declared.dtype), assumptions.ranges.get(value.public_name))
    stored = default.results[0] if default else UNKNOWN
    bounds = hull([bounds, stored.bounds]) if default else bounds
    found = fact(
        declared.dtype,
        shape,
        bounds=bounds,
        taints=tuple(map(scattered, stored.taints)),
        container=container,
        # An input of unknown rank is assumed to have elements, as one with named sizes is.
        occupied=shape is None,
    )
    return Inferred((), (found,))


def _input_size(name: str, axis: int, dim: DeclaredDim) -> Dim:
    if isinstance(dim, str) and dim:
        return dims.symbol(dim)
    number = _size(dim)
    return dims.symbol(f"{name}\0{axis}", text="?") if number is None else number


def input_bounds(dtype: int, stated: tuple[float, float] | None) -> Bounds:
    whole = finite_of(dtype)
    if stated is None or not whole.finite:
        return whole
    low, high, _ = within(Bounds(*stated, False), whole.low, whole.high)
    if dtype in dtypes.INTEGERS:
        low, high = math.ceil(low), math.floor(high)
        return Bounds(low, high, False) if low <= high else whole
    return fitted(Bounds(low, high, False), dtype) if dtype in dtypes.ARITHMETIC_FLOATS else whole


def tensor_step(
    tensor: Tensor, origin: Origin, assumptions: Assumptions, environment: Environment
) -> Inferred:
    """An initializer, or a Constant whose elements are in another file."""
    if len(tensor.shape) > limits.RANK:
        return _too_deep(origin.name, len(tensor.shape))
    events: list[Event] = []
    values = None
    try:
        values = assumptions.weights(tensor) if tensor.external and assumptions.weights else tensor.array()
        if values is None and tensor.external:
            events.append(Skipped("weights"))
    except NanlintError as error:
        events.append(Failure("bad-weights", f"the weights of `{origin.name}` cannot be read: {error}"))
    shape = tensor.shape if min(tensor.shape, default=0) >= 0 else None
    found, born = literal(
        tensor.dtype, shape, values, lambda meant: origin._replace(intended=meant), environment
    )
    return Inferred((), (found,), (*events, *born))


def conflict(name: str, known: Fact, stated: Type) -> Refusal | None:
    """Where a declared type contradicts the inferred one."""
    declared, container = stated.unwrapped()
    if known.dtype and declared.dtype and (known.dtype, known.container) != (declared.dtype, container):

        def message(spell: SpellDtype) -> str:
            text = f"`{name}` is declared as {wrapped(spell(declared.dtype), container)}"
            return f"{text}, but it is {wrapped(spell(known.dtype), known.container)}"

        return Refusal("type-mismatch", message)
    if known.shape is None or declared.dims is None or container:
        return None
    if len(known.shape) != len(declared.dims) or any(map(differ, known.shape, map(_size, declared.dims))):
        text = f"`{name}` is declared with the shape {shape_text(declared.dims)}"
        return Refusal("shape-mismatch", f"{text}, but it has {shape_text(known.shape)}")
    return None


def disputed(known: Fact, stated: Type) -> Fact:
    """What is left of a fact that its declaration contradicts. Either may be the mistake."""
    dtype = known.dtype if known.dtype == stated.unwrapped()[0].dtype else dtypes.UNDEFINED
    taints = tuple(map(scattered, known.taints))
    return fact(dtype, bounds=of_dtype(dtype), taints=taints, occupied=not known.may_be_empty)


def refined(name: str, known: Fact, stated: Type, named: Collection[str]) -> Fact:
    """A fact with its gaps filled from a declaration. `named` holds the names of the inputs' dims."""
    declared, container = stated.unwrapped()

    def size(axis: int, dim: DeclaredDim) -> Dim:
        inferred = None if known.shape is None else known.shape[axis]
        if inferred is not None and dims.source_of(inferred) is not Source.UNKNOWN:
            return inferred
        if isinstance(dim, str) and dim in named:
            return dims.symbol(dim)
        if (number := _size(dim)) is not None:
            return number
        return inferred or dims.symbol(
            f"{name}\0{axis}", Source.UNKNOWN, dim if isinstance(dim, str) else "?"
        )

    shape: Shape | None = known.shape
    usable = declared.dims is not None and len(declared.dims) <= limits.RANK and not known.is_constant
    if usable and declared.dims is not None and (shape is None or len(shape) == len(declared.dims)):
        shape = tuple(size(axis, dim) for axis, dim in enumerate(declared.dims))
    if known.dtype:
        return known if shape == known.shape else known.replace(shape=shape)
    return known.replace(
        dtype=declared.dtype, shape=shape, bounds=of_dtype(declared.dtype), container=container
    )
