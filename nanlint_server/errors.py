"""The one exception that users see."""


class NanlintError(Exception):
    """The job cannot be done. The message is one line that names the cause."""
