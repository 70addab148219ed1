"""Judges the models that transforms write."""

import numpy as np

from nanlint_server.errors import NanlintError
from nanlint_server.formats.onnx_binary.proto import to_proto
from nanlint_server.transforms import TRANSFORMS, apply
from support.verdicts.fixes import fault_in_rewrite
from support.verdicts.oracles import Oracles, agree, all_finite

NAMES = tuple(TRANSFORMS)
# These change results on purpose, so they only have to load.
_HALVING = ("f16", "bf16")
# These compute in another order, or with NumPy.
_ROUNDING = ("fold", "decompose")


def judge_transform(trial, name):
    try:
        done = apply(name, trial.report.parsed.models[0])
    except NanlintError:
        trial.counts["not judged: transform declined"] += 1
        return
    if not done.changed:
        return
    trial.counts[f"judged: transform {name}"] += 1
    oracles = Oracles(to_proto(done.model))
    if fault := fault_in_rewrite(trial.oracles, oracles):
        trial.fail(f"{name} breaks the graph", fault)
    elif name not in _HALVING and oracles.session and trial.oracles.session:
        _compare(trial, name, oracles)


def _compare(trial, name, oracles):
    """A difference counts only where the two oracles agree on the original: ONNX leaves much of NaN open."""
    tolerance = 2e-2 if trial.has_half else 1e-3 if name in _ROUNDING else 0
    for feeds, before in trial.runs + trial.ran(trial.drawn.input_sets(empty=True)):
        after = oracles.runtime(feeds)
        # onnxruntime casts a half op's operands to float32 only if its neighbours need that too.
        if after is None and "MLFloat16 data type is not supported" in oracles.failure:
            trial.counts["not judged: transform, for which onnxruntime lacks a kernel"] += 1
            return
        if after is None and not (tolerance and trial.is_sized_by_data and _has_elements(feeds)):
            trial.fail(f"{name} breaks the graph", oracles.failure, feeds)
            return
        if trial.is_random or (after and agree(before, after, tolerance)):
            continue
        if not tolerance or (after and _is_settled(trial, feeds, before, oracles, tolerance)):
            trial.fail(f"{name} changes a result", "an output differs", feeds)
        else:
            trial.counts["not judged: transform, where rounding or the oracles differ"] += 1
        return


def _has_elements(feeds):
    return all(map(np.size, feeds.values()))


def _is_settled(trial, feeds, before, oracles, tolerance):
    # Written out, a half op is computed in float32, where it may not break.
    if trial.has_half and not all_finite(before):
        return False
    second, after = trial.oracles.reference(feeds), oracles.reference(feeds)
    return second and agree(before, second, tolerance) and not (after and agree(second, after, tolerance))
