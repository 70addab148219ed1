"""The result of `parity` as JSON."""

from typing import TextIO

from nanlint_server.jobs.parity.result import ParityOutcome, ParityResult, Row
from nanlint_server.lint.sources import NO_SOURCE
from nanlint_server.reports.json_output import Json, strict_json, write_json
from nanlint_server.reports.python_lines import source_json, traced_json


def write_parity_json(result: ParityResult, stream: TextIO) -> None:
    write_json(parity_json(result), stream, indented=True)


def parity_json(result: ParityResult) -> Json:
    return {
        "passed": result.passed,
        "comparisons": [_outcome_json(outcome) for outcome in result.outcomes],
        "seed": result.seed,
        "dims": result.dims,
        "generated_inputs": list(result.generated),
        "stand_in_weights": result.stand_ins,
        "notes": result.notes,
    }


def _outcome_json(outcome: ParityOutcome) -> Json:
    blame = outcome.blame
    return {
        "name": outcome.name,
        "passed": outcome.passed,
        "judge": outcome.judge,
        "culprit": outcome.culprit and outcome.culprit.value,
        **source_json(NO_SOURCE if outcome.passed else outcome.source_of(outcome.verdict()[2])),
        "last_agreed": blame and blame.last_agreed and blame.last_agreed.value,
        "suspects": [
            {"value": row.value, "harm": strict_json(harm)} for row, harm in (blame.suspects if blame else ())
        ],
        "ops_checked": len(outcome.rows),
        "unpaired": outcome.unpaired,
        "first_divergence": outcome.first_divergence and outcome.first_divergence.value,
        "worst_op": outcome.worst and outcome.worst.value,
        "file": outcome.first.file,
        "tolerance": {key: strict_json(value) for key, value in outcome.tolerance._asdict().items()},
        "tells_nothing": outcome.tells_nothing,
        "only_in_first": outcome.only_first,
        "only_in_second": outcome.only_second,
        "runs": [{"inputs": label or None, "passed": passed} for label, passed in outcome.attempts],
        "not_run": outcome.not_run,
        "notes": outcome.notes,
        "ops": [_row_json(outcome, row) for row in outcome.rows],
    }


def _row_json(outcome: ParityOutcome, row: Row) -> Json:
    metrics = ("passed", "cosine", "max_abs", "max_abs_index", "max_rel", "bits_different", "total")
    return {
        "value": row.value,
        "line": outcome.first.line(row.site),
        **{key: strict_json(getattr(row.comparison, key)) for key in metrics},
        "op": row.op or None,
        "against": row.partner,
        "own_error": strict_json(row.own_error),
        "shape": list(row.comparison.shape),
        "is_output": row.is_output,
        "reason": "; ".join(filter(None, (row.comparison.reason, row.cause))) or None,
        **traced_json(outcome.source_of(row)),
    }
