"""The masks, positions and lengths that a caller gives to a decoder along with its cache."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nanlint_server.engines.size_equations import name_of, size_at
from nanlint_server.engines.size_relations import Appended
from nanlint_server.engines.specs import Spec


def _sized(caches: Sequence[Appended], sizes: Mapping[str, int]) -> Iterator[tuple[Appended, int, int]]:
    for cache in caches:
        past, new = size_at(cache.past, sizes), size_at(cache.new, sizes)
        if past is not None and new is not None:
            yield cache, past, new


def with_positions(
    spec: Spec, own_dims: Sequence[int | str], caches: Sequence[Appended], sizes: Mapping[str, int]
) -> Spec:
    """The new tokens count on from the end of the cache."""
    count = spec.shape[-1] if spec.shape else 1
    pasts = [(past, new) for cache, past, new in _sized(caches, sizes) if name_of(cache.past) not in own_dims]
    # Several positions for as many sequences, each with one new token, are all the same.
    is_per_sequence = len(spec.shape) == 1 and all(new != count for _, new in pasts) and bool(pasts)
    shown = [past for past, new in pasts if count in (1, new) or (is_per_sequence and new == 1)]
    named = [size for name, size in sizes.items() if name.startswith("past") and name.isidentifier()]
    first = next(iter(shown or named), 0)
    usual = first + np.arange(count) if spec.shape and not (is_per_sequence and shown) else first
    return spec.within(0, max(first + count - 1, 1), "position")._replace(usual=usual)


def after_cache(spec: Spec, caches: Sequence[Appended], sizes: Mapping[str, int]) -> Spec:
    """A mask leaves the cached tokens and one new one real. A count of the tokens holds their sum."""
    for cache, past, new in _sized(caches, sizes):
        if spec.name in cache.counts and spec.basis != "declared":
            count = past + new + cache.counts[spec.name]
            return spec.within(count, count, "length")
        if spec.padding and spec.shape and past and spec.shape[spec.padding.axis] == past + new:
            # An op that finds the end of its cache by counting would take padding for a shorter cache.
            least = past + new if spec.name in cache.counted else past + 1
            spec = spec._replace(padding=spec.padding._replace(least=max(least, spec.padding.least)))
    return spec
