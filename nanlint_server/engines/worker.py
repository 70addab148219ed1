"""Runs a job in a process of its own, so that a crash in onnxruntime ends the job and not its caller.

This is the caller's side, and `worker_main.py` the child's. `multiprocessing` does not start the child: a
fork is unsafe beside threads or a GPU, and its other ways run the caller's script again.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Pipe
from typing import Any, TypeVar

from nanlint_server.errors import NanlintError

Result = TypeVar("Result")

# The child imports what its parent does, and nothing from the folder that it happens to run in.
_PROGRAM = "import sys; sys.path[:] = sys.argv[3:]; import nanlint_server.engines.worker_main as w; w.main()"
# What native code dies of by itself. Any other signal came from outside.
_FAULTS = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGTRAP")
# Windows ends a process with 3 for an abort, and with a code from here on for a fault.
_WINDOWS_ABORT, _WINDOWS_FAULTS = 3, 0xC0000000
# While one child starts, another would inherit its ends of the pipes and hold them open.
_starting = threading.Lock()


class WorkerDied(NanlintError):
    """The process ended before its job did."""


class Worker:
    """A child that runs one job at a time, and ends when this process does. `options` are `Popen`'s.

    A `foreground` one takes Ctrl-C as a KeyboardInterrupt in its job. Any other ignores it.
    """

    def __init__(self, foreground: bool = False, **options: Any) -> None:
        self._foreground = foreground
        if sys.platform == "win32" and not foreground:
            options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        with _starting, _holding_signals():
            self._jobs, jobs = Pipe()
            lifeline, self._lifeline = Pipe(duplex=False)
            with jobs, lifeline:
                handles = [_inheritable(end.fileno()) for end in (jobs, lifeline)]
                command = [sys.executable or "", *flags, "-c", _PROGRAM, *handles, *map(str, sys.path)]
                # A path such as /dev/fd/63, from a shell's `<(...)`, must mean the same in the child.
                self._process = subprocess.Popen(command, close_fds=False, **options)

    def run(
        self, job: Callable[..., Result], *args: Any, progress: Callable[..., object] | None = None
    ) -> Result:
        """What `job(*args)` returns or raises in the child. With `progress`, it gets that as one more."""
        activity = ""
        with self._passing_interrupts():
            try:
                self._jobs.send((job, args, progress is not None))
                while True:
                    kind, content = self._receive()
                    if kind == "activity":
                        activity = content
                    elif kind == "progress" and progress:
                        progress(*content)
                    else:
                        break
            except (EOFError, OSError):
                raise WorkerDied(_cause_of_death(self._process.wait(), activity)) from None
        if kind == "error":
            raise content
        result: Result = content
        return result

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        """A `run` in another thread then raises WorkerDied."""
        # On Windows the process may be a launcher, so the lifeline is what ends the child.
        self._lifeline.close()
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._jobs.close()

    def disown(self) -> None:
        """For the copy in a forked process, which must neither use the child nor keep it alive."""
        self._lifeline.close()
        self._jobs.close()
        self._process.poll()  # finds that it is no child of this one, and so warns of nothing later

    def _receive(self) -> Any:
        while True:
            with suppress(InterruptedError):  # on Windows, after a handler of Ctrl-C that raises nothing
                return self._jobs.recv()

    @contextmanager
    def _passing_interrupts(self) -> Iterator[None]:
        """A terminal interrupts both processes and `kill` only this one. The job must hear of it once."""

        def pass_on(*_: object) -> None:
            if sys.platform != "win32":
                self._process.send_signal(signal.SIGUSR1)

        is_main = threading.current_thread() is threading.main_thread()
        if not (self._foreground and is_main) or signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
            yield
            return
        # On Windows only the console interrupts, and the child hears it by itself.
        before = signal.signal(signal.SIGINT, signal.SIG_IGN if sys.platform == "win32" else pass_on)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)


def _inheritable(handle: int) -> str:
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, True)
    else:
        os.set_inheritable(handle, True)
    return str(handle)


@contextmanager
def _holding_signals() -> Iterator[None]:
    """The child inherits the mask, so an interrupt cannot reach it before it is ready."""
    if sys.platform == "win32":
        yield
    else:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGUSR1})
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _cause_of_death(status: int, activity: str) -> str:
    """`activity` is what onnxruntime was doing, if it was at work."""
    if status < 0:
        name = f"signal {-status}"
        with suppress(ValueError):
            name = signal.Signals(-status).name
        is_fault = name in _FAULTS
    else:
        name = f"status {status:#x}" if status >= _WINDOWS_FAULTS else f"status {status}"
        is_fault = sys.platform == "win32" and (status == _WINDOWS_ABORT or status >= _WINDOWS_FAULTS)
    if is_fault and activity:
        return f"onnxruntime crashed ({name}) {activity}"
    if is_fault:
        return f"the process that ran the graph crashed ({name})"
    if status >= 0:
        return f"the process that ran the graph ended with {name}"
    hint = ", perhaps for lack of memory" * (name == "SIGKILL")
    return f"the process that ran the graph was ended by signal {-status}{hint}"
