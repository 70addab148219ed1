"""Faults of the server itself."""

import logging
import traceback

_logged: set[object] = set()


def log_fault(error: BaseException) -> str:
    """Logs a fault once for each place that raises it, and gives a line for the user."""
    frames = traceback.extract_tb(error.__traceback__)
    place = type(error), *((frame.filename, frame.lineno) for frame in frames[-1:])
    if place not in _logged:
        _logged.add(place)
        logging.getLogger("nanlint").error("internal error", exc_info=error)
    return f"internal error, {type(error).__name__}: {error}"
