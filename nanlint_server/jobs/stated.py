"""What is stated of a job's graph: by its settings, then its comments, then the job's options."""

from nanlint_server.formats.syntax import Parsed
from nanlint_server.jobs.options import JobOptions
from nanlint_server.lint.linter import settings_with_comments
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


def stated_for(parsed: Parsed, settings: Settings, options: JobOptions) -> Settings:
    """Raises NanlintError for an option that names an unknown target."""
    return settings_with_comments(parsed, settings).merged(as_settings(options))


def for_targets(transform: str | None, stated: Settings) -> str:
    """The words to follow what a transform changed, where it went by targets that were asked for."""
    names = listed([f"`{name}`" for name in stated.target], 6)
    return f" for {names}" if names and transform == "legalize" else ""
