"""The code lenses above a graph: its commands, whether its half ops fit, and what was not analysed."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

from nanlint_server.formats.files import names_binary
from nanlint_server.ir.graph import Placed
from nanlint_server.ir.source import Span
from nanlint_server.lint.report import Report
from nanlint_server.lsp.features.half_bounds import fit_title
from nanlint_server.lsp.features.view import View, absolute_span
from nanlint_server.lsp.job_process import HALVE, PARITY, PICTURE, PROBE
from nanlint_server.lsp.text import Json
from nanlint_server.targets.target import OTHER_NAMES, legal_engine
from nanlint_server.words import counted, listed, plain


def not_analysed(report: Report) -> str:
    counts = {
        "unknown op": sum(report.unknown_ops.values()),
        "undecided broadcast": report.undecided_broadcasts,
        "high-rank value": report.above_rank,
        "missing weight": report.missing_weights,
        "unfolded constant": report.unfolded,
    }
    return ", ".join(counted(count, noun) for noun, count in counts.items() if count)


def _compared(view: View, defaults: Mapping[str, Any]) -> str:
    """What parity compares when it is given no option."""
    if names_binary(view.path):
        return "buffer vs saved file"
    other, transform, engine, against = (
        defaults.get(name) for name in ("other", "transform", "engine", "against")
    )
    engine = engine or "numpy"
    if other:
        sides = f"buffer vs {PurePath(unquote(str(other))).name}" + f" after {transform}" * bool(transform)
    elif transform:
        sides = f"original vs {transform}"
    elif view.parsed.is_pass_test:
        sides = "first graph vs EXPECT"
    elif (engine, against) == ("numpy", None):
        legal = legal_engine(view.report.targets)
        return f"numpy vs legalize on {legal}, " * bool(legal) + "onnxruntime vs fused"
    else:
        return f"{engine} vs {against or engine}"
    return f"{sides}, on {engine}" + f" vs {against}" * (against not in (None, engine))


def _picture_title(report: Report) -> str:
    """Empty where no finding has a path to draw. A hint is a NaN or Inf that does no harm."""
    count = sum(bool(each.path) and each.severity != "hint" for each in report.findings)
    return f"Draw the {'path' if count == 1 else f'{count:,} paths'} of NaN or Inf" * bool(count)


def _target_title(report: Report) -> str:
    if report.wants_target:
        return f"No target is set, so modulo is assumed. Choose with `target` in nanlint.toml: {OTHER_NAMES}"
    off = f", but the settings turn off {' and '.join(report.target_rules_off)}" * bool(
        report.target_rules_off
    )
    return f"Target: {listed([target.name for target in report.targets])}{off}" * report.has_target


def lenses(view: View, parity_defaults: Mapping[str, Any] | None = None) -> list[Json]:
    graphs = [Placed(model.graph, 0) for model in view.parsed.models[:1]]
    name = next((absolute_span(main, main.graph.name_span or main.graph.span) for main in graphs), None)
    if not name:
        return []
    commands: list[Json] = [
        {
            "title": plain(f"Run parity: {_compared(view, parity_defaults or {})}"),
            "command": PARITY,
            "arguments": [view.uri],
        },
        {"title": "Probe", "command": PROBE, "arguments": [view.uri]},
    ]
    if title := _picture_title(view.report):
        commands.append({"title": title, "command": PICTURE, "arguments": [view.uri]})
    if view.proof and (title := fit_title(view.proof.fit)):
        plan = {"command": HALVE, "arguments": [view.uri, {"output": ""}]}
        commands.append({"title": title, **(plan if view.proof.fit.unproven else {"command": ""})})
    if title := _target_title(view.report):
        commands.append({"title": title, "command": ""})
    if skipped := not_analysed(view.report):
        commands.append({"title": f"Not analysed: {skipped}", "command": ""})
    return [{"range": view.text.range(Span(name.start, name.start)), "command": each} for each in commands]
