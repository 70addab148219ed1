"""What is stated of a job's graph: by its settings, then its comments, then the job's options."""

from nanlint_server.formats.syntax import Parsed
from nanlint_server.jobs.options import JobOptions
from nanlint_server.lint.comments import read_comments
from nanlint_server.lint.files import matched_patterns, unmatched_patterns
from nanlint_server.settings.model import Settings
from nanlint_server.words import listed


def as_settings(options: JobOptions) -> Settings:
    return Settings(
        ranges=options.ranges,
        precision=options.precision or "",
        keep=options.keep,
        target=options.target,
        accumulate=options.accumulate or "",
    )


class Stated:
    """Raises NanlintError for an option that names an unknown target."""

    def __init__(self, parsed: Parsed, settings: Settings, options: JobOptions) -> None:
        self.comments = read_comments(parsed, settings)
        self.before_options = settings.merged(self.comments.settings)
        self.settings = self.before_options.merged(as_settings(options))
        self.keep = self.comments.keep(self.settings.keep)
        # Warnings. The patterns in settings get none, since they may serve other graphs.
        self.unmatched = list(unmatched_patterns(options.keep, matched_patterns(options.keep, parsed)))


def needs_half_transform(given: tuple[str, ...]) -> list[str]:
    return ["`keep` does nothing without the transform `f16` or `bf16`"] if given else []


def for_targets(transform: str | None, stated: Settings) -> str:
    """The words to follow what a transform changed, where it went by targets that were asked for."""
    names = listed([f"`{name}`" for name in stated.target], 6)
    return f" for {names}" if names and transform == "legalize" else ""
