"""Runs one job on many files, on several cores when that pays, and gives the results in order.

The rest is what `ProcessPoolExecutor` leaves undone: its workers outlive a parent that is killed, it waits
for a running job after Ctrl-C, and one dead worker fails every file.
"""

import os
import signal
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import TypeVar

from nanlint_server.cli.interrupts import keeping_interrupts

Result = TypeVar("Result")

# Starting the workers takes about as long as linting this much text.
_WORTH_SHARING = 2**19
_BYTES_PER_FILE = 2**12  # the fixed cost of a file, as bytes of text


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(
    job: Callable[[str], Result], files: list[str], workers: int, lost: Callable[[str], Result]
) -> Generator[Result, None, None]:
    """`job(file)` for each file, or `lost(file)` where the worker died. Close it to stop the workers."""
    workers = min(workers, len(files), 61)  # ProcessPoolExecutor's limit on Windows
    sizes = {file: _size(file) for file in files}
    # Standard input and the shell's pipes belong to this process.
    if workers < 2 or None in sizes.values():
        yield from map(job, files)
        return
    costs = {file: (size or 0) + _BYTES_PER_FILE for file, size in sizes.items()}
    if sum(costs.values()) - max(costs.values()) < _WORTH_SHARING:
        yield from map(job, files)
        return
    done = 0
    try:
        for result in _shared(job, files, workers):
            yield result
            done += 1
    except ChildProcessError:
        # A dead worker breaks the pool, and it is not known which file was to blame.
        for file in files[done:]:
            try:
                yield from _shared(job, [file], 1)
            except ChildProcessError:
                yield lost(file)
    except (OSError, NotImplementedError):  # no more processes, or no semaphores in this sandbox
        yield from map(job, files[done:])


def _size(file: str) -> int | None:
    with suppress(OSError, ValueError):
        if file == "-" or (os.path.exists(file) and not os.path.isfile(file)):
            return None
        return os.path.getsize(file)
    return 0


def _shared(job: Callable[[str], Result], files: list[str], workers: int) -> Iterator[Result]:
    import multiprocessing
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(workers, initializer=_start_worker) as pool:
        try:
            futures = [pool.submit(_run, job, file) for file in files]
            for future in futures:
                yield future.result()
        except BrokenExecutor:
            raise ChildProcessError from None
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
            raise


def _start_worker() -> None:
    import multiprocessing
    import threading

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process; the parent decides
    threading.Thread(target=end_with_parent, daemon=True).start()


def _run(job: Callable[[str], Result], file: str) -> Result:
    """A worker that is stopped unwinds first, so that a half-written fix is cleared away."""
    try:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with keeping_interrupts():
                return job(file)
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
    except KeyboardInterrupt:
        os._exit(1)
