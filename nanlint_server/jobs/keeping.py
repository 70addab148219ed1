"""What a job keeps in float32, from the file's comments, its settings and the job's options."""

from nanlint_server.analysis.keep import Keep
from nanlint_server.formats.syntax import Parsed
from nanlint_server.lint.comments import read_comments
from nanlint_server.lint.files import matched_patterns, unmatched_patterns
from nanlint_server.settings.model import Settings


def keep_for(parsed: Parsed, settings: Settings, given: tuple[str, ...]) -> tuple[Keep, list[str]]:
    """Also gives a warning for each given pattern that matches nothing. Settings may serve other graphs."""
    warnings = list(unmatched_patterns(given, matched_patterns(given, parsed)))
    return read_comments(parsed, settings).keep((*settings.keep, *given)), warnings


def needs_half_transform(given: tuple[str, ...]) -> list[str]:
    return ["`keep` does nothing without the transform `f16` or `bf16`"] if given else []
