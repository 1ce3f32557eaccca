"""Read the fields of one small structure in turn."""

from reshape_store.errors import UnreadableError


class MalformedError(UnreadableError):
    """A structure in the file breaks the HDF5 format."""


class Cursor:
    def __init__(self, data: bytes, at: int = 0, end: int | None = None) -> None:
        self.data = data
        self.at = at
        self.end = len(data) if end is None else end

    def take(self, count: int) -> bytes:
        start, self.at = self.at, self.at + count
        if self.at > self.end:
            raise MalformedError("a field runs past the end of its message")
        return self.data[start : self.at]

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width), "little")

    def peek(self, at: int, width: int) -> int:
        """The number at any offset in the data. The cursor stays where it is."""
        return int.from_bytes(self.data[at : at + width], "little")

    def long(self) -> int:
        """An 8-byte address or size. It is signed so that it fits in int64, and an undefined one is -1."""
        return int.from_bytes(self.take(8), "little", signed=True)

    def part(self, count: int) -> "Cursor":
        """Take the next bytes, and return a cursor over them alone."""
        start = self.at
        self.take(count)
        return Cursor(self.data, start, self.at)

    def name(self) -> str:
        """Text that ends with a NUL."""
        stop = self.data.find(0, self.at, self.end)
        return text(self.take((self.end if stop < 0 else stop) + 1 - self.at)[:-1])


def text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
