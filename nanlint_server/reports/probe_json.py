"""The result of `probe` as JSON: that of `check`, with witnesses and a `probe` section."""

from typing import Any, TextIO

import numpy as np

from nanlint_server.jobs.probe.result import VERDICTS, Limit, ProbeResult, RiskyOp, as_numbers
from nanlint_server.reports.check_json import check_json
from nanlint_server.reports.json_output import Json, strict_json, write_json
from nanlint_server.reports.python_lines import traced_json

# An input up to this size is written out in the JSON.
_INLINE_ELEMENTS = 1024


def write_probe_json(result: ProbeResult, stream: TextIO) -> None:
    write_json(probe_json(result), stream, indented=True)


def probe_json(result: ProbeResult) -> Json:
    document: Json = check_json([(result.file, result.report)])
    for finding, witness, labels in zip(document["findings"], result.witnesses, result.shown_by, strict=True):
        finding["witness"] = {
            "file": witness.file and str(witness.file),
            "shown_by": labels,
            "inputs": {name: _values(fed) for name, fed in witness.inputs.items()},
            "stand_in_weights": bool(result.stand_ins),
        }

    def entry(op: RiskyOp | Limit) -> Json:
        source = traced_json(result.report.sources.of_result(op.value))
        return {"value": op.value, "op": op.op, "line": op.line, **source}

    document["probe"] = {
        **{verdict: [*map(entry, result.with_verdict(verdict))] for verdict in VERDICTS},
        "limits": [{**entry(at), "input": at.input, "magnitude": at.magnitude} for at in result.limits],
        "hidden": [each._asdict() for each in result.hidden],
        "ranges": {s.name: {"low": s.low, "high": s.high, "basis": s.basis} for s in result.inputs.specs},
        "dims": result.inputs.dims,
        "seed": result.inputs.seed,
        "precision": result.precision or None,
        "accumulate": result.accumulate,
        "stand_in_weights": len(result.stand_ins),
        "runs": result.runs,
        "seconds": round(result.seconds, 2),
        "ending": result.ending,
        "notes": [*result.warnings, *result.notes],
    }
    if result.fixing:
        document["probe"]["fixed"] = [{"value": each.value, "fix": each.title} for each in result.applied]
    return document


def _values(fed: Any) -> Any:
    """Nested lists, or None for an input that is large or that JSON cannot hold."""
    if isinstance(fed, list):
        return [_values(item) for item in fed]
    if not isinstance(fed, np.ndarray) or fed.size > _INLINE_ELEMENTS or fed.dtype.kind == "c":
        return None
    return strict_json(as_numbers(fed).tolist())
