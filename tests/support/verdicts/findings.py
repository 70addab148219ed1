"""Judges the findings: refusals, errors on NaN and Inf, and claims that a fault is dropped."""

import re
from itertools import islice, product

import numpy as np

from support.generator.inputs import has_size_one, with_other_floats
from support.verdicts.oracles import Oracles, agree, all_finite, exposing, spoiled
from support.verdicts.protos import with_bodies_entered

# What stands in for a NaN or Inf. The large one still works as a mask or a bound, and the small one
# is in the domain of Acos and Atanh.
ORDINARY, LARGE, SMALL = 1.5, 1e4, 0.25
_MANNERS = ("low", "high", *["any", "mixed"] * 6)
_FORCED_RUNS = 64


def judge_structure(trial):
    if not trial.oracles.session:
        return
    if trial.claims.refusals and not _every_body_runs(trial):
        trial.counts["not judged: a structural error, where a body does not run"] += 1
        return
    trial.counts["judged: well-formed"] += 1
    on_declarations = trial.claims.refusals and all(
        "is declared with" in text for text in trial.claims.refusals
    )
    if trial.claims.refusals and not (on_declarations and _misdeclares_an_output(trial)):
        trial.fail("false structural error", trial.claims.refusals[0])


def _every_body_runs(trial):
    """onnxruntime checks little of a body until it enters it, so each branch and loop is forced in turn."""
    count = len(re.findall(r"= If<", trial.text))
    for choices in islice(product((True, False), repeat=count), _FORCED_RUNS):
        forced = Oracles(with_bodies_entered(trial.oracles.model, choices))
        if not any(forced.runtime(feeds) for feeds, _ in trial.runs):
            return False
    return True


def _misleads_reference(trial):
    """Its Resize makes an Inf finite, its AveragePool skips a NaN, and too wide a window gives it nothing."""
    is_lossy = bool(re.search("= (Resize|AveragePool)", trial.text))
    return is_lossy or not all(x.size for _, run in trial.runs for x in run.values())


def _misdeclares_an_output(trial):
    """The generator takes some shapes from onnxruntime's inference, which its kernels may contradict."""
    for value in trial.oracles.model.graph.output:
        declared, (_, outputs) = value.type.tensor_type, trial.runs[0]
        if declared.HasField("shape"):
            sizes, real = declared.shape.dim, np.shape(outputs[value.name])
            pairs = zip(sizes, real, strict=False)
            if len(sizes) != len(real) or any(a.HasField("dim_value") and a.dim_value != b for a, b in pairs):
                return True
    return False


def judge_errors(trial):
    """The output that an error names holds NaN or Inf on every input set.

    onnxruntime decides. The reference evaluator overrules it only in a graph with half floats, which
    onnxruntime computes in float32. Elsewhere an error that only the reference bears out is false too.
    """
    for fault in (fault for fault in trial.claims.faults if fault.severity == "error"):
        if not trial.oracles.session and _misleads_reference(trial):
            trial.counts["not judged: error, where the reference alone runs and is known to be wrong"] += 1
            continue
        trial.counts["judged: NaN or Inf error"] += 1

        def shows(outputs, fault=fault):
            return any(spoiled(outputs[name]).any() for name in ([fault.output] if fault.output else outputs))

        doubted = [
            (feeds, trial.oracles.reference(feeds)) for feeds, outputs in trial.runs if not shows(outputs)
        ]
        refuted = [feeds for feeds, outputs in doubted if outputs and not shows(outputs)]
        if refuted:
            trial.fail("false error", fault.message, refuted[0])
        elif doubted and trial.has_half:
            settled = all(outputs for _, outputs in doubted)
            trial.counts[f"half: error {'borne out by the reference alone' if settled else 'left open'}"] += 1
        elif doubted:
            kind = "false error, where the oracles disagree" if doubted[0][1] else "false error"
            trial.fail(kind, fault.message, doubted[0][0])


def judge_dropped(trial):
    for fault in (fault for fault in trial.claims.faults if fault.is_dropped):
        # Such a bound lets another Inf through, and any stand-in would stop it.
        if fault.is_inf_literal and re.search(rf"= Clip\(.*, {fault.culprit}\b", trial.text):
            trial.counts["not judged: dropped, a bound of Clip"] += 1
            continue
        if not trial.oracles.session and _misleads_reference(trial):
            trial.counts["not judged: dropped, where the reference alone runs and is known to be wrong"] += 1
            continue
        twin = None if trial.is_random else trial.twin
        if not twin or fault.culprit not in twin.culprits or not twin.oracles.can_run:
            trial.counts["not judged: dropped, with no twin"] += 1
            continue
        trial.counts["judged: dropped"] += 1
        others = dict.fromkeys(twin.culprits - {fault.culprit}, ORDINARY)
        for how, evidence in (("it shows", _showing), ("it is swallowed", _swallowing)):
            if sets := _as_claimed(trial, fault, evidence(trial, fault.culprit, others)):
                if _is_behind_another(trial, fault.culprit, sets):
                    trial.counts["not judged: dropped, behind a test of another fault"] += 1
                else:
                    _refute(trial, f"false dropped: {how}", fault, sets[0])
                break


def _is_behind_another(trial, culprit, sets):
    """Switching the other faults off can turn a Where or an If towards one that the real graph leaves out."""
    runs = ((trial.twin.run(feeds), trial.twin.run(feeds, {culprit: ORDINARY})) for feeds in sets)
    return bool(re.search(r"= (Where|If)\b", trial.text)) and all(a and b and agree(a, b, 0) for a, b in runs)


def _refute(trial, kind, fault, feeds):
    """With half floats the reference evaluator may overrule onnxruntime, as it may for an error."""
    second = trial.oracles.reference(feeds)
    if agree(trial.oracles.run(feeds), second, 2e-2) if second else not trial.has_half:
        trial.fail(kind, fault.message, feeds)
    elif trial.has_half:
        trial.counts["half: dropped left open"] += 1
    else:
        trial.fail(f"{kind}, where the oracles disagree", fault.message, feeds)


def _as_claimed(trial, fault, sets):
    """Those input sets on which the culprit is spoiled only where it is for any input.

    The claim on `1 / (x * mask)` is about the zeros of the mask, and not about those that `x` may have.
    """
    if not sets or not fault.has_runtime_operand or fault.is_everywhere:
        return sets
    if not trial.producer(fault.culprit):
        return sets if len(sets) == len(trial.runs) else []
    culprit = exposing(trial.oracles.model, [fault.culprit])

    def places(feeds):
        return (found := culprit.run(feeds)) and [spoiled(found[fault.culprit])]

    def is_least(feeds):
        (own,), others = places(feeds), map(places, with_other_floats(trial.drawn.inputs, feeds, _MANNERS))
        if fault.count and own.sum() > fault.count:
            return False
        return all(own.shape == other.shape and (own <= other).all() for (other,) in filter(None, others))

    return list(filter(is_least, sets))


def _added(real, alone, without):
    """Whether an element is spoiled in the graph, and by this fault alone, and is finite without it."""
    return any(
        real[name].shape == alone[name].shape == without[name].shape
        and (spoiled(real[name]) & spoiled(alone[name]) & ~spoiled(without[name])).any()
        for name in real
    )


def _showing(trial, culprit, others):
    """The input sets on which the fault spoils an output.

    Stand-ins also change finite values, which may then break a later op, or turn a Where.
    So stand-ins of other sizes must tell the same, unless the fault alone spoils every input set.
    """
    twin, suspects = trial.twin, []
    stand_ins = [others, dict.fromkeys(others, LARGE), dict.fromkeys(others, SMALL)]

    def adds(feeds, real, born, number):
        alone, without = twin.run(feeds, born), twin.run(feeds, born | {culprit: number})
        return alone and without and _added(real, alone, without)

    def is_general(feeds):
        """An input of exactly 0 may break a division, and a claim takes other runtime values to be finite."""
        others_like_it = trial.ran(with_other_floats(trial.drawn.inputs, feeds, ["any"] * 6))
        return any(adds(*run, others, ORDINARY) for run in others_like_it)

    for feeds, real in trial.runs:
        is_added = not all_finite(real) and all(adds(feeds, real, born, ORDINARY) for born in stand_ins)
        if is_added and is_general(feeds):
            suspects.append((feeds, real))
    is_always = len(suspects) == len(trial.runs) > 2
    return [feeds for feeds, real in suspects if is_always or adds(feeds, real, others, LARGE)]


def _swallowing(trial, culprit, others):
    """The input sets on which an output depends on the fault's meeting with runtime data.

    At a size of 1, an Inf that masks a part of a value may be all of it, so those sets are left out.
    """

    def matters(feeds, born):
        on, off = trial.twin.run(feeds, born), trial.twin.run(feeds, born, {culprit: ORDINARY})
        return on and off and not agree(on, off, 1e-3)

    sets = (feeds for feeds, _ in trial.runs if not has_size_one(trial.drawn.inputs, feeds))
    is_watched = culprit in trial.twin.watched
    return [feeds for feeds in sets if is_watched and matters(feeds, others) and matters(feeds, {})]
