"""The result of `halve` as JSON."""

from typing import TextIO

from nanlint_server.jobs.halve.result import HalveResult
from nanlint_server.reports.json_output import Json, strict_json, write_json
from nanlint_server.reports.parity_json import parity_json
from nanlint_server.reports.python_lines import traced_json


def write_halve_json(result: HalveResult, stream: TextIO) -> None:
    write_json(halve_json(result), stream, indented=True)


def halve_json(result: HalveResult) -> Json:
    def entry(value: str, **more: object) -> Json:
        return {"value": value, **more, **traced_json(result.sources.of_result(value))}

    shares = result.shares
    return {
        "passed": result.passed,
        "output": str(result.target) if result.written else None,
        "weights_in_half": float(shares.weights),
        "multiply_adds_in_half": float(shares.multiply_adds),
        "ops_in_half": float(shares.ops),
        "casts": shares.casts,
        "kept": [
            entry(each.value, node=each.node, op=each.op, reason=each.reason.value) for each in result.kept
        ],
        "scaled": [entry(each.value, power=each.power) for each in result.scaled],
        "unproven": [entry(each.value, peak=strict_json(each.peak)) for each in result.unproven],
        "near_poles": [entry(each.value, op=each.op) for each in result.near_poles],
        "parity": parity_json(result.parity),
        "accumulate": "f16" if result.half_sums else "f32",
        "assumed": result.assumed,
        "repairs": result.repairs,
        "notes": [*result.notes, *result.warnings],
    }
