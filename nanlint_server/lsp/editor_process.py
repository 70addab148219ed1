"""Whether the editor's process is still there. pygls does not look, and psutil is large for one call."""

import os
import sys


def is_running(pid: int) -> bool:
    """False too for a process that cannot be seen from here, as from inside a container."""
    if pid <= 0:
        return False  # it would name a group
    if sys.platform == "win32":
        # `os.kill` would interrupt it.
        import _winapi

        try:
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
        except OSError:
            return False
        try:
            return _winapi.WaitForSingleObject(handle, 0) == _winapi.WAIT_TIMEOUT
        finally:
            _winapi.CloseHandle(handle)
    else:
        try:
            os.kill(pid, 0)
        except OSError as error:
            return isinstance(error, PermissionError)
        return True
