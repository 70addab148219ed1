"""The code lenses above a graph: its commands, whether its half ops fit, and what was not analysed."""

from nanlint_server.ir.graph import Placed
from nanlint_server.ir.source import Span
from nanlint_server.lint.report import Report
from nanlint_server.lsp.features.half_bounds import fit_title
from nanlint_server.lsp.features.view import View, absolute_span
from nanlint_server.lsp.job_process import HALVE, PARITY, PROBE
from nanlint_server.lsp.text import Json
from nanlint_server.words import counted


def not_analysed(report: Report) -> str:
    counts = {
        "unknown op": sum(report.unknown_ops.values()),
        "undecided broadcast": report.undecided_broadcasts,
        "missing weight": report.missing_weights,
        "unfolded constant": report.unfolded,
    }
    return ", ".join(counted(count, noun) for noun, count in counts.items() if count)


def lenses(view: View) -> list[Json]:
    graphs = [Placed(model.graph, 0) for model in view.parsed.models[:1]]
    name = next((absolute_span(main, main.graph.name_span or main.graph.span) for main in graphs), None)
    if not name:
        return []
    commands: list[Json] = [
        {"title": "Run parity", "command": PARITY, "arguments": [view.uri]},
        {"title": "Probe", "command": PROBE, "arguments": [view.uri]},
    ]
    if view.proof and (title := fit_title(view.proof.fit)):
        plan = {"command": HALVE, "arguments": [view.uri, {"output": ""}]}
        commands.append({"title": title, **(plan if view.proof.fit.unproven else {"command": ""})})
    if skipped := not_analysed(view.report):
        commands.append({"title": f"Not analysed: {skipped}", "command": ""})
    return [{"range": view.text.range(Span(name.start, name.start)), "command": each} for each in commands]
