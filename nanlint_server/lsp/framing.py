"""Messages on a byte stream. pygls's own reader never recovers from one wrong header."""

import os
import re

_HEADER = re.compile(rb"(?i)content-length:[ \t]*(\d{1,18})[ \t]*\r?\n(?:[\w-]+:[^\r\n]*\r?\n)*\r?\n")
# A JSON body holds no raw line end inside a string, so this in a body means that its length was wrong.
_NEXT_HEADER = re.compile(rb"Content-Length: \d+\r\n")
_LONGEST_HEADER = 1024


class MessageSplitter:
    """Cuts a stream into bodies. Whatever lies between a body and the next header is skipped."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._length: int | None = None
        self._searched = 0

    def feed(self, chunk: bytes) -> list[bytearray]:
        self._data += chunk
        bodies = []
        while (body := self._next()) is not None:
            bodies.append(body)
        return bodies

    def _next(self) -> bytearray | None:
        data = self._data
        if self._length is None:
            header = _HEADER.search(data)
            if not header:
                del data[:-_LONGEST_HEADER]
                return None
            self._length, self._searched = int(header.group(1)), 0
            del data[: header.end()]
        if early := _NEXT_HEADER.search(data, self._searched, self._length + _LONGEST_HEADER):
            end = min(early.start(), self._length)
        elif len(data) >= self._length:
            end = self._length
        else:
            self._searched = max(len(data) - _LONGEST_HEADER, 0)
            return None
        body = data[:end]
        del data[:end]
        self._length = None
        return body


class MessageWriter:
    """Writes whole messages to a file descriptor."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._open = True

    def write(self, data: bytes) -> None:
        rest = memoryview(b"Content-Length: %d\r\n\r\n%b" % (len(data), data))
        try:
            while rest and self._open:
                rest = rest[os.write(self._descriptor, rest) :]
        except OSError:
            # The editor is gone. The end of the input stops the server.
            self.close()

    def close(self) -> None:
        self._open = False


def take_stdout() -> int:
    """A private copy of standard output. A stray print, even from C, then goes to standard error."""
    descriptor = os.dup(1)
    os.dup2(2, 1)
    return descriptor
