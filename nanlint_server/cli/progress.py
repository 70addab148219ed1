"""The progress bar of a slow job."""

import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nanlint_server.reports.terminal import is_live, printable


def erase_bar() -> None:
    """After the death of the process that drew it."""
    if is_live(sys.stderr):
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int, str], None]]:
    """`with progress_bar() as progress: progress(done, total, label)`.

    It draws on standard error, only on a terminal and only once a job has proven slow, and leaves no trace.
    """
    if not is_live(sys.stderr):
        yield lambda done, total, label: None
        return
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())  # its own holds a semaphore, which a crash would leak
    tqdm.monitor_interval = 0  # that thread would wait for ever for a lock that Ctrl-C left held
    columns, lines = shutil.get_terminal_size()  # tqdm draws nothing on a terminal that states no size
    with tqdm(
        bar_format="[{bar:24}] {n}/{total} {desc}",
        ncols=columns - 1,
        nrows=lines,
        delay=0.3,
        miniters=0,
        leave=False,
    ) as bar:

        def progress(done: int, total: int, label: str) -> None:
            bar.total = max(total, done, 1)
            bar.set_description_str(printable(label, sys.stderr), refresh=False)
            try:
                bar.update(done - bar.n)
            except KeyboardInterrupt:
                # tqdm notes what it drew only afterwards, and erases no more than it has noted.
                bar.delay = 0
                bar.refresh()
                raise

        yield progress
