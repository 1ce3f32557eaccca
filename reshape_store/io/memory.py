"""A file whose bytes have been read already."""

from reshape_store.io.files import File
from reshape_store.io.location import Location


class FileInMemory(File):
    def __init__(self, path: Location, data: bytes) -> None:
        self._describe(path, len(data))
        self.is_local = True
        self._data = data

    def read(self, offset: int, count: int) -> bytes:
        return self._data[offset : offset + max(0, count)]

    def read_each(self, offsets: list[int], counts: list[int]) -> bytes:
        return b"".join(map(self.read, offsets, counts))

    def read_into(self, offset: int, buffer: memoryview) -> None:
        if offset + len(buffer) > self.size:
            raise self._cut_short(offset + len(buffer))
        buffer[:] = self._data[offset : offset + len(buffer)]
