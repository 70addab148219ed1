"""`probe --fix`: applies the fixes that work, and probes again, since one fault can hide the next."""

from nanlint_server.engines.base import Feeds, RunError
from nanlint_server.formats.binary_text import with_text
from nanlint_server.formats.drafts import finished
from nanlint_server.formats.files import SourceFile
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.probe.job import ProbeJob
from nanlint_server.jobs.probe.result import Applied, ProbeResult
from nanlint_server.jobs.probe.trials import Mended, Trials
from nanlint_server.jobs.progress import Progress, no_progress

# Each search can find an input that is worse than the one which a fix was made for.
_SEARCHES = 12


def mend(
    source: SourceFile, options: JobOptions, progress: Progress = no_progress
) -> tuple[SourceFile, ProbeResult]:
    """The fixed file, and the result of probing it. Nothing is written but the witnesses of what is left."""
    applied: list[Applied] = []
    job = first = ProbeJob(source, options, None, progress)
    for turn in range(1, _SEARCHES + 1):
        job.search_for_faults(survive_interrupt=False)
        if turn == _SEARCHES or not (mended := _all_mended(job, progress)).steps:
            break
        applied += mended.steps
        fixed = with_text(job.source, finished(mended.subject.checked.parsed))
        job = ProbeJob(fixed, options, job.subject.settings, progress, job.stand_ins)
        job.warnings = first.warnings
    result = job.result()
    result.applied = tuple(applied)
    return job.source, result


def _all_mended(job: ProbeJob, progress: Progress) -> Mended:
    witnesses = list({id(fault.feeds): fault.feeds for fault in job.faults()}.values())
    if not witnesses:
        return Mended(job.subject, ())
    state, fine = Mended(job.subject.as_text(), ()), job.fine_inputs(_unhurried)
    for done, feeds in enumerate(witnesses):
        progress(done, len(witnesses), "running the fixes")
        while later := _one_mended(job.trials(state.subject, fine, _unhurried), feeds):
            state = Mended(later.subject, (*state.steps, *later.steps))
            if not set(later.steps).isdisjoint(state.steps[: -len(later.steps)]):
                break  # the same fix again would never end
    return state


def _one_mended(trials: Trials, feeds: Feeds) -> Mended | None:
    subject = trials.subject
    try:
        faults = (
            each for each in subject.judge(_unhurried).faults(feeds) if not subject.hides(each.birth.site)
        )
        return next(filter(None, map(trials.mended, faults)), None)
    except RunError:
        return None


def _unhurried() -> None:
    """A tick that never runs out of time."""
