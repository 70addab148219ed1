"""What `check` hands to a report format."""

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from nanlint_server.reports.tally import Tally
from nanlint_server.settings.model import Settings

if TYPE_CHECKING:
    from nanlint_server.lint.baseline import BaselineSummary

Fixing = Literal["", "fix", "diff"]


class RenderedFile(NamedTuple):
    """One file in the chosen format. It is pickled, to come back from a worker."""

    text: str = ""  # printed as soon as the file is done
    data: Any = None  # whatever the format needs again at the end of the run


class CheckResult(NamedTuple):
    files: list[RenderedFile]  # none for a file that could not be checked, or under `--diff`
    failures: list[tuple[str, str]]  # a file's name and a message
    tally: Tally
    fixing: Fixing
    unsafe: bool  # whether fixing included the fixes that change results
    flags: Settings  # what the command line set, for the commands that a report suggests
    baseline: "BaselineSummary | None" = None
