"""A job's side of the messages that helper.h exchanges."""

import struct
from collections.abc import Iterator

_FD = 3
_HEADER = struct.Struct("<cI")


class InputError(Exception):
    """Ends the job. The user is shown its text."""


class Channel:
    def __init__(self) -> None:
        self._reader = open(_FD, "rb", closefd=False)  # noqa: SIM115
        self._writer = open(_FD, "wb", closefd=False)  # noqa: SIM115

    def receive(self) -> bytes:
        """Waits for the next message. Raises EOFError if the command has gone."""
        _, size = _HEADER.unpack(self._read(_HEADER.size))
        return self._read(size)

    def __iter__(self) -> Iterator[bytes]:
        while True:
            yield self.receive()

    def send(self, message: bytes) -> None:
        self._write(b"D", message)

    def send_error(self, text: str) -> None:
        self._write(b"E", " ".join(text.split()).encode(errors="replace"))

    def send_lack(self, what: str) -> None:
        self._write(b"L", what.encode())

    def _read(self, size: int) -> bytes:
        data = self._reader.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def _write(self, kind: bytes, message: bytes) -> None:
        self._writer.write(_HEADER.pack(kind, len(message)))
        self._writer.write(message)
        self._writer.flush()
