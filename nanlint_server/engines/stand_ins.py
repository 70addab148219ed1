"""Seeded values for missing weights, scaled by their use so that a healthy model stays finite."""

import math
import zlib
from collections.abc import Callable
from functools import partial

import numpy as np

from nanlint_server.engines.base import converted
from nanlint_server.engines.consumers import Consumer, Consumers
from nanlint_server.errors import NanlintError, prefixed
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Graph, Model
from nanlint_server.ir.rebuilding import with_tensors
from nanlint_server.ir.types import Loader, Tensor
from nanlint_server.ops.entry import Role
from nanlint_server.ops.kernels import KernelError, reserve
from nanlint_server.ops.resolved import resolve


def generator_for(seed: int, name: str) -> np.random.Generator:
    """Keyed by name, so that a value does not depend on what else the graph holds."""
    return np.random.default_rng([seed, zlib.crc32(name.encode(errors="backslashreplace"))])


class StandIns:
    """Models that share one get the same value for a weight of one name and shape, however they use it."""

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed
        self._uses: dict[tuple[str, tuple[int, ...]], list[Consumer]] = {}
        self._made: dict[tuple[str, tuple[int, ...], int], Array] = {}

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self._uses))

    def supply(self, model: Model, loader: Loader = None) -> Model:
        """The model with every tensor readable: from `loader` if it has the elements, else as a stand-in."""
        uses = Consumers(model)

        def tensor_for(tensor: Tensor, name: str, graph: Graph) -> Tensor:
            if not tensor.external and tensor.array() is not None:
                return tensor
            with prefixed(f"cannot read the weight `{name}`:"):
                real = tensor.elements(loader)
            data = real if real is not None else self.promise(name, tensor.dtype, tensor.shape, uses, graph)
            return Tensor(tensor.dtype, tensor.shape, data, name=tensor.name)

        return with_tensors(model, tensor_for)

    def promise(
        self,
        name: str,
        dtype: int,
        shape: tuple[int, ...],
        uses: Consumers,
        graph: Graph,
        inner_name: str = "",
    ) -> Callable[[], Array]:
        """Notes that a weight is missing. Its stand-in is made when the result is called."""
        if (name, shape) not in self._uses:
            # A stored variance meets its epsilon before it meets the root.
            added = uses.of(graph, inner_name or name, Role.ADDED)
            guarded = (
                use
                for use in added
                if use.needs_positive and sum(Role.ADDED in step.role for step in use.through) == 1
            )
            self._uses[name, shape] = [*uses.of(graph, inner_name or name), *guarded]
        return partial(self._make, name, shape, dtype)

    def _make(self, name: str, shape: tuple[int, ...], dtype: int) -> Array:
        key = (name, shape, dtype)
        if key not in self._made:
            try:
                reserve(shape, 1)
            except KernelError as error:
                raise NanlintError(f"cannot make a stand-in for `{name}`: {error}") from None
            make = _floats if dtype in dtypes.FLOATS else partial(_others, dtype)
            values = make(generator_for(self.seed, name), shape, self._uses[name, shape])
            self._made[key] = converted(np.asarray(values), dtype)
        return self._made[key]


def _floats(generator: np.random.Generator, shape: tuple[int, ...], uses: list[Consumer]) -> Array:
    centre, spread = _distribution(shape, uses)
    # Uniform, because it is bounded, and several times faster to draw than normal.
    values = np.asarray(generator.random(shape, np.float32))
    values *= 2 * spread
    values += centre - spread
    return values


def _distribution(shape: tuple[int, ...], uses: list[Consumer]) -> tuple[float, float]:
    """The middle of the values, and how far they lie from it."""
    if any(Role.QUANTIZER_SCALE in use.role for use in uses):
        return 0.002, 0.001
    if fan_in := max((_fan_in(shape, use) for use in uses), default=0):
        # A product then has a third of its operand's variance, so that residual sums grow slowly.
        return 0.0, 1 / math.sqrt(fan_in)
    if any(use.needs_positive for use in uses):
        return 1.0, 0.5
    is_table = any(Role.TABLE in step.role for use in uses for step in (use, *use.through))
    if not is_table and any(Role.GAIN in use.role for use in uses):
        return 1.0, 0.1
    return 0.0, 0.1


def _fan_in(shape: tuple[int, ...], use: Consumer) -> int:
    """How many of the weight's elements are summed into one result, or 0 if the op is no product."""
    turns = sum(bool(step.entry.move and step.entry.move.transposes) for step in use.through)
    return use.entry.fan_in(resolve(use.node), use.slot, shape, bool(turns % 2)) if use.entry.fan_in else 0


def _others(
    dtype: int, generator: np.random.Generator, shape: tuple[int, ...], uses: list[Consumer]
) -> Array:
    if dtype == dtypes.STRING:
        return np.full(shape, "", object)
    if dtype == dtypes.BOOL:
        # Stored masks are mostly causal. Any other could hide a whole row.
        square = len(shape) >= 2 and shape[-1] == shape[-2]
        return np.tril(np.ones(shape, bool)) if square else np.ones(shape, bool)
    if dtype in dtypes.INTEGERS and any(Role.QUANTIZED in use.role for use in uses):
        low, high = dtypes.INTEGERS[dtype]
        return generator.integers(max(low, -127), min(high, 255), shape, np.int16, endpoint=True)
    # Stored integers are mostly indices, and 0 is valid in any table.
    return np.full(shape, any(use.needs_positive for use in uses), np.int8)
