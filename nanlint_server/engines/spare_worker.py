"""Keeps a worker between calls, since starting one takes far longer than a job on a small graph."""

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from nanlint_server.engines.worker import Worker, WorkerDied
from nanlint_server.errors import NanlintError

Result = TypeVar("Result")

# A worker holds the memory of its last job. After a long job a new start costs little by comparison.
_QUICK_JOB_SECONDS = 3.0
_IDLE_SECONDS = 10.0


class _Spare(NamedTuple):
    worker: Worker
    timer: threading.Timer


# Whoever pops a worker owns it, so threads need no lock.
_spares: dict[int, _Spare] = {}


def in_worker(job: Callable[..., Result], *args: Any) -> Result:
    """`job(*args)` in another process, with this one's folder and environment. Ctrl-C ends it at once."""
    try:
        worker = _spare() or Worker()
    except OSError:  # a sandbox that allows no more processes
        return job(*args)
    folder = None
    with suppress(OSError):  # it has been removed
        folder = os.getcwd()
    started, is_sound = time.monotonic(), False
    try:
        result: Result = worker.run(_as_caller, folder, dict(os.environ), job, args)
        is_sound = True
        return result
    except NanlintError as error:
        is_sound = not isinstance(error, WorkerDied)
        raise
    finally:
        if is_sound and time.monotonic() - started < _QUICK_JOB_SECONDS:
            _keep(worker)
        else:
            worker.close()


def _as_caller(folder: str | None, environment: Mapping[str, str], job: Callable[..., Any], args: Any) -> Any:
    if os.environ != environment:
        os.environ.clear()
        os.environ.update(environment)
    if folder:
        os.chdir(folder)
    try:
        return job(*args)
    finally:
        os.chdir(os.sep)
        if sys.platform == "win32":
            import gc

            gc.collect()  # there a file cannot be replaced while it is mapped


def _spare() -> Worker | None:
    with suppress(KeyError):
        _, (worker, timer) = _spares.popitem()
        timer.cancel()
        if worker.is_alive:
            return worker
        worker.close()
    return None


def _keep(worker: Worker) -> None:
    timer = threading.Timer(_IDLE_SECONDS, _retire, [id(worker)])
    timer.daemon = True
    _spares[id(worker)] = _Spare(worker, timer)
    with suppress(RuntimeError):  # Python is exiting, which ends the worker too
        timer.start()


def _retire(key: int) -> None:
    if spare := _spares.pop(key, None):
        spare.timer.cancel()
        spare.worker.close()


@atexit.register
def _retire_all() -> None:
    for key in list(_spares):
        _retire(key)


def _disown_all() -> None:
    while _spares:
        _spares.popitem()[1].worker.disown()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_all)
