"""The child's side of `worker.py`.

It reads `(function, arguments, wants progress)`. It writes pairs of a kind and a content: any number of
`activity` and `progress`, then a `result` or an `error`.
"""

import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import connection
from typing import Any

from nanlint_server.errors import NanlintError

_PROGRESS_SECONDS = 0.1

_parent: Any = None  # the connection, in a worker


@contextmanager
def in_onnxruntime(activity: str) -> Iterator[None]:
    """Tells the parent beforehand what to blame for a crash. `activity` follows "onnxruntime crashed"."""
    _send("activity", activity)
    try:
        yield
    finally:
        _send("activity", "")


def main() -> None:
    global _parent
    _parent, lifeline = (_connection(int(handle)) for handle in sys.argv[1:3])
    _end_with(lifeline)
    # After a product OpenBLAS's threads spin for 2**this cycles. Its own 26 takes a core from the next ops.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    if sys.platform != "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGUSR1, signal.default_int_handler)
    # Not a normal exit: the parent has all that it needs, and a provider may hang or crash as it unloads.
    with suppress(EOFError, OSError, KeyboardInterrupt):
        while True:
            _send(*_answer(_parent.recv_bytes()))
    os._exit(1)


def _answer(order: bytes) -> tuple[str, Any]:
    try:
        job, args, wants_progress = pickle.loads(order)
        with _interruptible():
            return "result", job(*args, _reporter()) if wants_progress else job(*args)
    except NanlintError as error:
        return "error", NanlintError(str(error))  # a subclass may hold on to the graph
    except (Exception, KeyboardInterrupt) as error:
        return "error", _portable(error)


def _portable(error: BaseException) -> BaseException:
    """The error in a form that can be pickled. Its traceback cannot be, so that becomes a note."""
    import traceback

    try:
        copy: BaseException = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note("".join(traceback.format_exception(error)).rstrip())
    return copy


def _send(kind: str, content: Any) -> None:
    if _parent:
        _parent.send_bytes(pickle.dumps((kind, content)))


def _reporter() -> Callable[[int, int, str], None]:
    last = 0.0

    def report(done: int, total: int, label: str) -> None:
        nonlocal last
        if time.monotonic() - last >= _PROGRESS_SECONDS:
            last = time.monotonic()
            _send("progress", (done, total, label[:200]))

    return report


@contextmanager
def _interruptible() -> Iterator[None]:
    if sys.platform == "win32":
        yield
    else:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGUSR1})
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})


def _connection(handle: int) -> Any:
    """No longer inheritable: a compiler that a provider starts would hold it open after a crash."""
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, False)
        return connection.PipeConnection(handle)
    os.set_inheritable(handle, False)
    return connection.Connection(handle)


def _end_with(lifeline: Any) -> None:
    """Nothing is written to the lifeline. It closes when the parent ends, however that happens."""

    def wait() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    if sys.platform == "linux":
        import fcntl

        # The thread needs the interpreter's lock, which onnxruntime holds while it loads a model.
        # SIGIO does not, and it ends the process.
        fcntl.fcntl(lifeline.fileno(), fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline.fileno(), fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=wait, daemon=True).start()
