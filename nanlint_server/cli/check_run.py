"""Checks every file of a request, and prints their outcomes as one report."""

import gc
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from nanlint_server.cli.check_file import CheckRequest, FileOutcome, check_file, failed
from nanlint_server.cli.fixed_text import write_output
from nanlint_server.cli.messages import complain
from nanlint_server.cli.workers import in_order
from nanlint_server.errors import NanlintError
from nanlint_server.lint.files import unmatched_patterns, unmatched_ranges
from nanlint_server.lint.folders import FoundGraphs, find_graphs
from nanlint_server.reports.check_result import CheckResult
from nanlint_server.reports.registry import result_writer
from nanlint_server.reports.tally import Tally

if TYPE_CHECKING:
    from nanlint_server.lint.baseline import BaselineSummary


def check_once(request: CheckRequest, workers: int) -> int:
    found = find_graphs(request.paths)
    job = partial(check_file if len(found.files) == 1 else _check_and_collect, request)
    with closing(in_order(job, found.files, workers, _lost)) as results:
        failures = (failed(name, message) for name, message in found.failures.items())
        return show(request, chain(failures, results), found)


def _check_and_collect(request: CheckRequest, file: str) -> FileOutcome:
    """Frees each file's weights. Reference cycles hold them, and `check` makes automatic collections rare."""
    outcome = check_file(request, file)
    gc.collect(1)
    return outcome


def _lost(file: str) -> FileOutcome:
    return failed(file, f"the process that checked {file} was killed, most likely for lack of memory")


def show(request: CheckRequest, outcomes: Iterable[FileOutcome], found: FoundGraphs) -> int:
    """Prints each outcome as it comes, then the end of the report. Returns the exit status."""
    stream, tally = request.stream, Tally()
    seen: list[FileOutcome] = []
    tally.counts.update(excluded=len(found.excluded))
    said = set(found.warnings)
    for message in dict.fromkeys(found.warnings):
        complain(message, "warning")
    for outcome in outcomes:
        seen.append(outcome)
        tally.add(outcome.tally)
        for message in outcome.settings_file.messages if outcome.settings_file else ():
            if message not in said:
                said.add(message)
                complain(message, "warning")
        if outcome.failure and outcome.failure not in said:
            said.add(outcome.failure)
            complain(outcome.failure)
        write_output(outcome.output)
        print(outcome.rendered.text if outcome.rendered else "", end="", file=stream, flush=True)
    if not _ranges_match(request, seen, tally):
        tally.counts.update(failures=1)
    files = [outcome.rendered for outcome in seen if outcome.rendered]
    failures = [(outcome.name, outcome.failure) for outcome in seen if outcome.failure]
    summary = _settled(request, seen, tally)
    result = CheckResult(files, failures, tally, request.fixing, request.unsafe, request.settings, summary)
    result_writer("check", request.format)(result, stream)
    if not tally.finished:
        return 2
    return int(bool(tally.counts["error"] or (request.fail_on == "warning" and tally.counts["warning"])))


def _settled(request: CheckRequest, outcomes: list[FileOutcome], tally: Tally) -> "BaselineSummary | None":
    """Writes the baseline, if that was asked for."""
    try:
        baseline = request.baseline()
        return baseline.settle(each.match for each in outcomes if each.match) if baseline else None
    except NanlintError as error:
        complain(str(error))
        tally.counts.update(failures=1)
        return None


def _ranges_match(request: CheckRequest, outcomes: list[FileOutcome], tally: Tally) -> bool:
    """Reports ranges and `keep` patterns that fit no graph. Only a range from a flag fails the run."""
    if tally.counts["unread"] or tally.counts["broken"] or not outcomes:
        return True  # the input may be in what was not read
    inputs = dict.fromkeys(name for outcome in outcomes for name in outcome.inputs)
    matched = {pattern for outcome in outcomes for pattern in outcome.patterns}
    for message in unmatched_patterns(request.settings.keep, matched):
        complain(message, "warning")
    files = {each.settings_file.path: each.settings_file for each in outcomes if each.settings_file}
    for file in files.values():
        for message in (
            *unmatched_ranges(file.settings.ranges, inputs),
            *unmatched_patterns(file.settings.keep, matched),
        ):
            complain(f"{file.path}: {message}", "warning")
    messages = list(unmatched_ranges(request.settings.ranges, inputs))
    for message in messages:
        complain(f"--range: {message}")
    return not messages
