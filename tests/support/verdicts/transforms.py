"""Judges the models that transforms write."""

from nanlint_server.errors import NanlintError
from nanlint_server.formats.onnx_binary.proto import to_proto
from nanlint_server.transforms import TRANSFORMS, apply
from support.verdicts.fixes import fault_in_rewrite
from support.verdicts.oracles import Oracles, agree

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
        if after is None:
            trial.fail(f"{name} breaks the graph", oracles.failure, feeds)
            return
        if trial.is_random or agree(before, after, tolerance):
            continue
        if not tolerance or _is_settled(trial, feeds, before, oracles, tolerance):
            trial.fail(f"{name} changes a result", "an output differs", feeds)
        else:
            trial.counts["not judged: transform, where the oracles disagree"] += 1
        return


def _is_settled(trial, feeds, before, oracles, tolerance):
    second, after = trial.oracles.reference(feeds), oracles.reference(feeds)
    return second and agree(before, second, tolerance) and not (after and agree(second, after, tolerance))
