"""The options of the jobs. Those from flags, server commands and the Python API are all checked here."""

import math
import numbers
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nanlint_server.engines.options import Given, InputOptions
from nanlint_server.errors import NanlintError, prefixed
from nanlint_server.settings.targets import accumulator_name, target_names
from nanlint_server.settings.values import as_float, bounds, one_of, patterns, precision_name

_INPUT_OPTIONS = ("inputs", "ranges", "dims", "seed")
_BACKEND_OPTIONS = ("target", "accumulate")
PARITY_OPTIONS = (
    "transform", "engine", "against", "judge", "tolerance", "cos_min", "max_abs", "max_rel", "keep",
    *_BACKEND_OPTIONS, *_INPUT_OPTIONS,
)  # fmt: skip
CHECK_OPTIONS = ("ranges", "precision", "keep", *_BACKEND_OPTIONS)
PROBE_OPTIONS = ("precision", "keep", "budget", "witness", *_BACKEND_OPTIONS, *_INPUT_OPTIONS)
HALVE_OPTIONS = ("precision", "keep", "half_io", *_BACKEND_OPTIONS, *_INPUT_OPTIONS)


@dataclass(frozen=True)
class JobOptions(InputOptions):
    """None stands for an option that was not given. The jobs look up the names of engines and the like."""

    transform: str | None = None
    engine: str | None = None
    against: str | None = None
    judge: str | None = None
    tolerance: str | None = None
    cos_min: float | None = None
    max_abs: float | None = None
    max_rel: float | None = None
    precision: str | None = None
    budget: float | None = None  # seconds
    witness: Path | None = None
    keep: tuple[str, ...] = ()
    half_io: bool = False
    accumulate: str | None = None
    target: tuple[str, ...] = ()


def read_options(given: Mapping[str, Any], allowed: Collection[str]) -> JobOptions:
    """Checks every name and type. An option that is None counts as not given."""
    given = {option_name(str(name), allowed): value for name, value in given.items()}
    return JobOptions(
        **{name: _READERS[name](f"`{name}`", value) for name, value in given.items() if value is not None}
    )


def option_name(written: str, allowed: Collection[str]) -> str:
    """An option may be spelled as its flag is (`cos-min`, `range`), or in JSON's usual way (`cosMin`)."""
    name = re.sub("-|(?<=[a-z])(?=[A-Z])", "_", written).lower()
    known = next((form for form in (name, f"{name}s") if form in allowed), written)
    return one_of(known, allowed, "option")


def _wrong(what: str, wanted: str, value: object) -> NanlintError:
    shown = " ".join(repr(value).split())
    return NanlintError(f"{what} must be {wanted}, not {shown if len(shown) <= 60 else shown[:57] + '...'}")


def _word(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise _wrong(what, "a name", value)
    return value


def _precision(what: str, value: object) -> str:
    return precision_name(_word(what, value))


def _accumulator(what: str, value: object) -> str:
    return accumulator_name(_word(what, value))


def _switch(what: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise _wrong(what, "true or false", value)
    return value


def _patterns(what: str, value: object) -> tuple[str, ...]:
    with prefixed(f"{what}:"):
        return patterns(value)


def _number(wanted: str, accepts: Callable[[float], bool]) -> Callable[[str, object], float]:
    def read(what: str, value: object) -> float:
        if isinstance(value, numbers.Real) and accepts(number := as_float(value)):
            return number
        raise _wrong(what, wanted, value)

    return read


def _count(what: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not 0 <= int(value) < 2**63:
        raise _wrong(what, "a whole number, 0 or more and below 2^63", value)
    return int(value)


def _path(what: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in str(value):
        raise _wrong(what, "a file's path", value)
    return Path(value)


def _named(what: str, value: object, wanted: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise _wrong(what, f"a mapping from names to {wanted}", value)
    return value


def _given(what: str, value: object) -> Given:
    return _named(what, value, "arrays") if isinstance(value, Mapping) else _path(what, value)


def _inputs(what: str, value: object) -> Given | tuple[Given, ...]:
    if not isinstance(value, list | tuple):
        return _given(what, value)
    if not value:
        raise _wrong(what, "a file, a folder, arrays by name, or a list of at least one of those", value)
    given = tuple(_given(f"each of {what}" if len(value) > 1 else what, item) for item in value)
    return given if len(given) > 1 else given[0]


def _ranges(what: str, value: object) -> dict[str, tuple[float, float]]:
    pairs = _named(what, value, "[low, high]")
    return {name: bounds(name, pair) for name, pair in pairs.items()}


def _dims(what: str, value: object) -> dict[str, int]:
    sizes = _named(what, value, "sizes")
    return {name: _count(f"the size of `{name}`", size) for name, size in sizes.items()}


_error_bound = _number("a number, 0 or more", lambda bound: bound >= 0)

_READERS: dict[str, Callable[[str, object], Any]] = {
    "transform": _word,
    "engine": _word,
    "against": _word,
    "judge": _word,
    "tolerance": _word,
    "cos_min": _number("a number from -1 to 1", lambda cosine: -1 <= cosine <= 1),
    "max_abs": _error_bound,
    "max_rel": _error_bound,
    "inputs": _inputs,
    "ranges": _ranges,
    "dims": _dims,
    "seed": _count,
    "precision": _precision,
    "keep": _patterns,
    "budget": _number("a number of seconds above 0", lambda seconds: 0 < seconds < math.inf),
    "witness": _path,
    "half_io": _switch,
    "accumulate": _accumulator,
    "target": lambda _, value: target_names(value),
}
