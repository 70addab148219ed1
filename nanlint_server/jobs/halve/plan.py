"""Chooses each op's type, and the power of two that each half tensor is divided by."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from nanlint_server.ir import dtypes
from nanlint_server.ir.types import Tensor
from nanlint_server.jobs.halve.dataflow import Dataflow, FloatOp
from nanlint_server.jobs.halve.fewest_casts import Junction, left_wide
from nanlint_server.jobs.halve.ranges import MOST_POWER, Ranges
from nanlint_server.jobs.halve.reasons import Reason, Reasons
from nanlint_server.ops.common.moves import adds_zeros, moved_operands
from nanlint_server.ops.entry import Role

# A light op is worth its casts if it reads this share of the weights.
_WEIGHTY = 0.005
_SAMPLED = 2**12


class Form(NamedTuple):
    """How a value is held: in this type, divided by 2 to this power."""

    dtype: int
    power: int = 0


WIDE = Form(dtypes.FLOAT)


@dataclass
class HalfPlan:
    kept: dict[FloatOp, Reason]  # the ops in float32
    made: dict[str, Form] = field(default_factory=dict)  # each value but the constants, as it is computed
    read: dict[FloatOp, dict[int, Form]] = field(default_factory=dict)  # the operands that are not WIDE

    def form_read(self, op: FloatOp, slot: int) -> Form:
        return self.read.get(op, {}).get(slot, WIDE)


class Planner:
    """`ends` has the type of each input and output of the main graph. `masked` values hold a large mask."""

    def __init__(self, flow: Dataflow, reasons: Reasons, ends: Mapping[str, int], masked: set[str]) -> None:
        self.flow, self.reasons, self.ends, self.masked = flow, reasons, ends, masked
        self.dtype = reasons.dtype
        total = sum(tensor.size for tensor in flow.constants.values())
        weighty = {
            name for name, each in flow.constants.items() if each.size > max(_WEIGHTY * total, _SAMPLED)
        }
        self.heavy = {
            op for op in flow.ops if flow.is_heavy(op) or (op.results and weighty & {*op.operands.values()})
        }
        self.spare_power = cache(self._spare_power)

    def plan(self, ranges: Ranges, widened: Mapping[FloatOp, Reason] = {}) -> HalfPlan:
        kept = {**widened, **self.reasons.found}
        # Flags without a range look like any other integers.
        kept |= {op: Reason.MASK for op in kept if kept[op] is Reason.POSITIONS and self.holds_mask(op)}
        large = {op: None for op in self.flow.ops if op not in kept and self.power_needed(op, ranges)}
        for op in large:
            # Scaling a float32 operand takes an op of its own, which only a product is worth.
            follows_wide = any(
                self.flow.makers.get(name) in kept and ranges.power(name) for name in op.operands.values()
            )
            is_scaled = self.can_scale(op, ranges) and (op in self.heavy or not follows_wide)
            if self.holds_mask(op):
                kept[op] = Reason.MASK
            elif self.power_needed(op, ranges) > MOST_POWER or not is_scaled:
                kept[op] = Reason.RANGE
        free = {op: None for op in self.flow.ops if op not in kept and op not in self.heavy}
        wide = left_wide(self.junctions(kept, free), [op for op in free if op.results and op not in large])
        if not self.heavy and all(op in wide for op in free if op.results):
            # Otherwise a graph of a few light ops would come back as it went in.
            wide = set(large)
        kept |= {op: Reason.RANGE if op in large else Reason.CASTS for op in free if op in wide}
        kept |= {
            op: Reason.SUM for op in kept if kept[op] is Reason.RANGE and ranges.only_sum_is_large(op.name)
        }
        plan = HalfPlan(kept, {name: Form(self.ends.get(name, dtypes.FLOAT)) for name in self.given()})
        for op in self.flow.ops:
            if op in kept:
                plan.made |= dict.fromkeys(op.results, WIDE)
            else:
                self.scale(op, plan, ranges)
        return plan

    def holds_mask(self, op: FloatOp) -> bool:
        return not self.masked.isdisjoint((*op.results, *op.operands.values()))

    def given(self) -> list[str]:
        """The inputs of the main graph and of the subgraphs."""
        flow = self.flow
        return [name for name in flow.scopes if name not in flow.makers and name not in flow.constants]

    def half_operands(self, op: FloatOp) -> dict[int, str]:
        return {slot: name for slot, name in op.operands.items() if slot in self.reasons.slots[op]}

    def power_needed(self, op: FloatOp, ranges: Ranges) -> float:
        """An operand that the model is given in this type fits as it is."""
        read = (name for name in self.half_operands(op).values() if not self.is_given_half(name))
        return max([*map(ranges.power_of_op, op.results), *map(ranges.power, read)], default=0)

    def is_given_half(self, name: str) -> bool:
        return self.ends.get(name) == self.dtype and name not in self.flow.makers

    def can_scale(self, op: FloatOp, ranges: Ranges) -> bool:
        """Whether the result is proportional to the operands. A sum of two activations stays in float32."""
        entry, operands = op.entry, self.half_operands(op)
        varying = [slot for slot, name in operands.items() if name not in self.flow.constants]
        if not op.results or len(operands) < len(op.operands):
            return False
        if entry.move:
            return moved_operands(op.context) == list(operands) and not adds_zeros(op.context)
        if entry.bilinear or (entry.elementwise and entry.multiplies):
            return not op.context.same_operands
        if self.exponent(op):
            return True
        if entry.elementwise and entry.role(1) == Role.DIVISOR:
            return varying == [0] and not ranges.power(operands[1])
        return (
            entry.elementwise and len(varying) == 1 and all(entry.role(slot) & Role.TERM for slot in operands)
        )

    def exponent(self, op: FloatOp) -> int:
        """The small whole power that an op raises its operand to, or else 0."""
        low, high, _ = op.context[1].bounds
        return int(low) if Role.BASE in op.entry.role(0) and low == high and low in (2, 3, 4) else 0

    def junctions(self, kept: Collection[FloatOp], free: Collection[FloatOp]) -> list[Junction]:
        flow, found = self.flow, []
        for name in flow.scopes:
            if name in flow.constants:
                continue
            maker, ends = flow.makers.get(name), [self.ends.get(name, dtypes.FLOAT)]
            ends *= maker is None or name in flow.returned
            # A cast reads either type, and one from an integer can give either.
            ops = [op for op in (maker, *flow.readers[name]) if op and not op.entry.casts]
            for op in (op for op in ops if op not in kept and op is not maker):
                ends += [dtypes.FLOAT] * (name not in self.half_operands(op).values())
            has_wide = any(end != self.dtype for end in ends) or any(op in kept for op in ops)
            has_half = self.dtype in ends or any(op not in kept and op not in free for op in ops)
            found.append(Junction([op for op in ops if op in free], has_wide, has_half))
        return found

    def scale(self, op: FloatOp, plan: HalfPlan, ranges: Ranges) -> None:
        """Sets the powers of a half op. A constant can be stored with any, at no cost."""
        operands = self.half_operands(op)
        powers, result = dict.fromkeys(operands, 0), 0
        is_scaled = any(plan.made.get(name, WIDE).power for name in operands.values())
        if (is_scaled or self.power_needed(op, ranges)) and self.can_scale(op, ranges):
            for slot, name in operands.items():
                made = plan.made.get(name, WIDE)
                powers[slot] = made.power if made.dtype == self.dtype else int(ranges.power(name))
            result = int(max(map(ranges.power_of_op, op.results)))
            if op.entry.bilinear or op.entry.multiplies:
                result = self.scale_product(op, powers, max(result, powers.get(2, 0)))
            elif exponent := self.exponent(op):
                powers[0] = max(powers[0], math.ceil(result / exponent))
                result = exponent * powers[0]
            elif op.entry.role(1) == Role.DIVISOR:
                powers[0] = max(powers[0], result)
                can_undo = self.can_store(operands[1], result - powers[0], divides=True)
                powers[1], result = (powers[0] - result, result) if can_undo else (0, powers[0])
            else:
                result = max(result, *powers.values())
                powers = dict.fromkeys(powers, result)
        plan.read[op] = {slot: Form(self.dtype, power) for slot, power in powers.items()}
        plan.made |= dict.fromkeys(op.results, Form(self.dtype, result))

    def scale_product(self, op: FloatOp, powers: dict[int, int], needed: int) -> int:
        """Gives the power of the result, which is the sum of its factors'. A weight takes what it can."""
        constants = self.flow.constants
        stored = next((slot for slot in (1, 0) if op.operands[slot] in constants), None)
        lacking = needed - powers[0] - powers[1]
        if stored is not None and lacking > 0:
            taken = max(min(lacking, self.spare_power(constants[op.operands[stored]]) - powers[stored]), 0)
            powers[stored] += taken
            lacking -= taken
        elif stored is not None and not op.entry.bilinear and self.can_store(op.operands[stored], lacking):
            powers[stored] = lacking
        powers[int(stored == 0)] += max(lacking, 0)
        if 2 in powers:
            powers[2] = powers[0] + powers[1]
        return powers[0] + powers[1]

    def can_store(self, name: str, power: int, divides: bool = False) -> bool:
        """Whether a constant can take a scale off its op's result, by growing or, as a divisor, shrinking."""
        if divides:
            return -power <= self.spare_power(self.flow.constants[name])
        return math.ldexp(self.reasons.envelope(name).peak, -power) < dtypes.FLOATS[self.dtype].largest

    def _spare_power(self, tensor: Tensor) -> int:
        """How often a weight can be halved before its typical element loses digits."""
        array = tensor.array()
        assert array is not None
        sample = array.reshape(-1)[:: max(array.size // _SAMPLED, 1) | 1].astype(np.float64)
        typical = float(np.median(abs(sample[sample != 0]))) if sample.any() else 1.0
        return max(math.floor(math.log2(typical / dtypes.FLOATS[self.dtype].smallest_normal)), 0)
