"""Judges the graphs that `--fix` and `--unsafe-fixes` write."""

import onnx

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.lint.fixing import fix_text
from nanlint_server.settings.model import Settings
from support.generator.builder import FLOATS
from support.verdicts.claims import claims_in
from support.verdicts.findings import ORDINARY
from support.verdicts.oracles import Oracles, agree, all_finite, exposing

# No claim is false here, since an unsafe fix promises nothing of later ops. It is measured as a share.
UNMENDED = "fix leaves NaN or Inf and lints clean"


def fault_in_rewrite(original, rewritten):
    """Why a rewritten model is not as usable as its original, if it is not."""
    if rewritten.refusal and not original.refusal:
        return f"ONNX's checker refuses it: {rewritten.refusal}"
    if not rewritten.session and not rewritten.lacks_kernel and original.session:
        return f"onnxruntime refuses it: {rewritten.failure}"
    return ""


def _fixed(trial, unsafe):
    """What is claimed of the fixed graph and its outputs for each run, or None if there are none to judge."""
    fixed = fix_text(trial.text, ONNX_TEXT, Settings(), unsafe)
    if not fixed.count:
        return None
    trial.counts[f"judged: {'unsafe' if unsafe else 'safe'} fixes"] += 1
    try:
        oracles = Oracles(onnx.parser.parse_model(fixed.text))
    except onnx.parser.ParseError as error:
        return trial.fail("fix breaks the graph", f"ONNX's parser refuses it: {error}")
    if fault := fault_in_rewrite(trial.oracles, oracles):
        return trial.fail("fix breaks the graph", fault)
    if trial.oracles.session and not oracles.session:
        return trial.fail("fix needs a kernel that onnxruntime lacks", oracles.failure)
    run = oracles.runtime if trial.oracles.session else oracles.reference
    results = [run(feeds) for feeds, _ in trial.runs]
    if None not in results:
        return claims_in(fixed.report), results
    if trial.oracles.session and not (unsafe and trial.is_sized_by_data):
        trial.fail("fix breaks the graph", oracles.failure, trial.runs[results.index(None)][0])
    return None


def judge_safe_fixes(trial):
    if "safe" in trial.claims.fixes and (fixed := _fixed(trial, unsafe=False)) and not trial.is_random:
        for (feeds, before), after in zip(trial.runs, fixed[1], strict=True):
            if not agree(before, after, 1e-2 if trial.has_half else 0):
                return trial.fail("safe fix changes a result", "an output differs", feeds)
    return None


def _mendable(trial, sets):
    """Those input sets on which plain numbers in place of the reported faults give finite outputs.

    Most ops of a random graph break on some input, which is no fault of a fix. The twin would also hide such
    a NaN where it passes through a culprit, so the culprits' operands have to be finite too.
    """
    twin, reported = trial.twin, [fault.culprit for fault in trial.claims.faults if fault.severity != "hint"]
    nodes = filter(None, map(trial.producer, reported))
    names = {name for node in nodes for name in node.input if name and trial.drawn.types[name] in FLOATS}
    operands = names and exposing(twin.oracles.model, sorted(names))

    def is_mended(feeds, number):
        runs = [twin.run(feeds, dict.fromkeys(reported, number))]
        runs += [operands.run(feeds | twin.switched(dict.fromkeys(twin.culprits, number)))] if names else []
        return all(outputs and all_finite(outputs) for outputs in runs)

    return [feeds for feeds in sets if all(is_mended(feeds, number) for number in (ORDINARY, 0.25, 200))]


def judge_unsafe_fixes(trial):
    """Sorts the graphs with a reported fault by how they end."""
    if trial.claims.is_clean:
        return
    failures = len(trial.failures)
    fixed = _fixed(trial, unsafe=True) if "unsafe" in trial.claims.fixes else None
    if not fixed:
        trial.counts["fixed: broken" if len(trial.failures) > failures else "no fix applied"] += 1
        return
    claims, results = fixed
    bad = [feeds for (feeds, _), outputs in zip(trial.runs, results, strict=True) if not all_finite(outputs)]
    if not bad or not claims.is_clean:
        trial.counts["fixed: a fault is still reported" if bad else "fixed: outputs are finite"] += 1
        return
    if feeds := _mendable(trial, bad):
        trial.counts["fixed: lints clean, but is not finite"] += 1
        reported = next(fault.message for fault in trial.claims.faults if fault.severity != "hint")
        trial.fail(UNMENDED, reported, feeds[0])
    else:
        trial.counts["fixed: lints clean, and another op is not finite"] += 1
