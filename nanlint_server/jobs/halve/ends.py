"""The types of a model's inputs and outputs, and the ranges that the proof may take its inputs to be in."""

from collections.abc import Mapping, Sequence

import numpy as np

from nanlint_server.advice import advice, option
from nanlint_server.engines.inputs import Inputs
from nanlint_server.errors import NanlintError
from nanlint_server.facts.constants import bounds_of_values
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Model
from nanlint_server.jobs.halve.reasons import Reason
from nanlint_server.jobs.halve.subject import HalveSubject

InputRanges = Mapping[str, tuple[float, float]]


def half_ends(subject: HalveSubject, model: Model, half_io: bool) -> dict[str, int]:
    """The inputs and outputs that are half in the result."""
    ends = {value.name: value.type for value in (*model.graph.inputs, *model.graph.outputs) if value.type}
    floats = (name for name, each in ends.items() if each.kind == "tensor" and each.dtype == dtypes.FLOAT)
    asked = (name for name in floats if half_io and subject.kept.get(name) is not Reason.ASKED)
    already = {name: dtype for name, dtype in subject.ends.items() if name in ends}
    return already | dict.fromkeys(asked, subject.dtype)


def check_ranges_fit(subject: HalveSubject, model: Model, ends: Mapping[str, int]) -> None:
    """Refuses to make an input half if its own range says that it may not fit."""
    for value in model.graph.inputs:
        if value.name in ends and value.name not in subject.ends:
            name, largest = value.public_name, dtypes.FLOATS[subject.dtype].largest
            for end in (end for end in subject.ranges.get(name, ()) if largest < abs(end) < np.inf):
                raise NanlintError(
                    f"the range of `{name}` reaches {end:g}, which {dtypes.NAMES[subject.dtype]} cannot "
                    f"hold; leave out {option('--half-io')}, or name that input in "
                    + advice("`--keep`", "the setting `nanlint.keep`")
                )


def covering(ranges: InputRanges, sets: Sequence[Inputs], warnings: list[str]) -> InputRanges:
    """A proof for a range that the user's own sample leaves would be of no use, so the range grows."""
    found = dict(ranges)
    for inputs in sets if ranges else ():
        for name, (low, high) in found.items():
            fed = inputs.feeds.get(name)
            if not isinstance(fed, np.ndarray) or name in inputs.generated:
                continue
            dtype = dtypes.from_numpy(fed.dtype)
            least, most, _ = bounds_of_values(fed, dtype)
            limits = np.array([low, high], np.float64)
            allowed = dtypes.round_to(limits, dtype) if dtype in dtypes.FLOATS else limits
            if dtype != dtypes.STRING and (least < min(low, allowed[0]) or most > max(high, allowed[1])):
                found[name] = min(low, least), max(high, most)
                warnings.append(
                    f"`{name}` in {inputs.label or 'the given inputs'} leaves its range, so the proof takes "
                    f"{found[name][0]:g} to {found[name][1]:g}"
                )
    return found


def within_types(ranges: InputRanges, model: Model, ends: Mapping[str, int]) -> InputRanges:
    """A half input is within its type's range."""
    found = dict(ranges)
    for value in (value for value in model.graph.inputs if value.name in ends):
        largest = dtypes.FLOATS[ends[value.name]].largest
        low, high = np.clip(found.get(value.public_name, (-largest, largest)), -largest, largest).tolist()
        found[value.public_name] = low, high
    return found
