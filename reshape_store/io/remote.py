"""Read a file at a URL: the bytes asked for, of the version that was opened, or an error."""

import functools
import os
import tempfile
import threading
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from reshape_store.errors import CHANGED, Error, os_errors
from reshape_store.extras import how_to_install
from reshape_store.io.ending import raise_if_ending
from reshape_store.io.files import File, Version
from reshape_store.io.handles import FsspecHandle, Handle, PermanentError, filesystem
from reshape_store.io.identity import Identity
from reshape_store.io.location import NotFoundError
from reshape_store.io.urls import Url

# The seconds to wait before each retry of a request.
_PAUSES = (0.1, 0.5, 2.0)
# A response is buffered whole before it is copied into the caller's buffer.
_MAX_REQUEST_BYTES = 2 << 20
_SECOND = 1_000_000_000

T = TypeVar("T")


class RemoteFile(File):
    def __init__(self, url: Url) -> None:
        self._url = url
        self._copy: File | None = None
        self._pid = 0
        self._connect()
        self.identity = self._identity()
        self._describe(url, self.identity.size)
        # A file that is downloaded in one request cannot change under the reader.
        self.shows_changes = self._handle.is_pinned or not self._handle.has_ranges
        modified = int(self._handle.modified * _SECOND)
        self._version = Version(self.size, modified, modified, self._handle.tag)
        if url.download and url.download[0] == self.identity:
            self._copy, self.is_local = url.download[1], True

    def version(self) -> Version:
        """The version that was opened. Reads fail if the server has another."""
        return self._version

    def read(self, offset: int, count: int) -> bytes:
        data = bytearray(max(0, min(count, self.size - offset)))
        self.read_into(offset, memoryview(data))
        return bytes(data)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        if not buffer:
            return
        if offset + len(buffer) > self.size:
            raise self._cut_short(offset + len(buffer))
        if self._pid != os.getpid():  # A forked child must not share its parent's connections.
            self._connect()
            if self._identity() != self.identity:
                self._pid = 0
                raise Error(CHANGED, file=self.path)
        if not self._handle.has_ranges:
            self._download()
        if self._copy:
            self._copy.read_into(offset, buffer)
            self._count(len(buffer))
            return
        for at in range(0, len(buffer), _MAX_REQUEST_BYTES):
            part = buffer[at : at + _MAX_REQUEST_BYTES]
            fetch = functools.partial(self._fetch, offset + at, len(part))
            part[:] = with_retries(self._url, "read it", fetch)
            self._count(len(part))

    def _connect(self) -> None:
        self._url.check_login()
        self._handle = with_retries(self._url, "open it", lambda: _handle_for(self._url))
        self._downloading, self._pid = threading.Lock(), os.getpid()

    def _identity(self) -> Identity:
        """The size and time, with a hash of the tag as the fraction, since servers keep whole seconds."""
        handle = self._handle
        return Identity(
            handle.size,
            int(handle.modified * _SECOND) + zlib.crc32(handle.tag.encode(errors="replace")) % _SECOND,
        )

    def _fetch(self, offset: int, count: int) -> bytes:
        data = self._handle.fetch(offset, offset + count)
        if len(data) != count:
            raise OSError(f"the server sent {len(data):,} bytes where {count:,} were asked for")
        return data

    def _download(self) -> None:
        """Without ranges every read would fetch the whole file, so that is done once."""
        with self._downloading:
            if not self._copy:
                with os_errors(self.path, "download it"), tempfile.NamedTemporaryFile() as target:
                    with_retries(self._url, "download it", lambda: self._handle.download(Path(target.name)))
                    self._copy, self.is_local = File(Path(target.name)), True
                if not self._url.inside:  # A store's files would pile up.
                    self._url.download = self.identity, self._copy


def with_retries(url: Url, action: str, request: Callable[[], T]) -> T:
    """Make a request. A library's error may quote the URL's credentials, so it is not kept as a cause."""
    pauses = iter(_PAUSES)
    while True:
        raise_if_ending()
        error_type = Error
        try:
            return request()
        except MemoryError:
            raise
        except FileNotFoundError:
            error_type, cause = NotFoundError, "there is no such file"
        except ImportError as error:
            extra = "s3" if "s3" in url.protocol else "http" if "http" in url.protocol else ""
            cause = f"a library for these URLs is missing; {how_to_install(extra)}" if extra else str(error)
        except Exception as error:  # Each protocol's library has exception classes of its own.
            cause = str(getattr(error, "strerror", None) or error) or type(error).__name__
            is_permanent = isinstance(error, PermanentError | PermissionError | ValueError)
            if not is_permanent and (pause := next(pauses, 0)):
                time.sleep(pause)
                continue
        raise error_type(f"cannot {action}: {url.scrubbed(cause)}", file=url)


def _handle_for(url: Url) -> Handle:
    url = Url("::".join(url.chain), url.inside)
    if url.protocol in ("http", "https"):
        from reshape_store.io.web import WebHandle

        return WebHandle(url.text, url.inside, filesystem(f"{url.protocol}://", os.getpid())[0])
    # An archive's filesystem keeps the directory that it first read, so a chain's is not cached.
    archive = _handle_for(Url(url.chain[-1])) if len(url.chain) > 1 else None
    system, root, lock = (filesystem.__wrapped__ if archive else filesystem)(url.text, os.getpid())
    handle = FsspecHandle(system, f"{root.rstrip('/')}/{url.inside}" if url.inside else root, lock)
    if archive:
        handle.modified, handle.tag = archive.modified, f"{handle.tag} {archive.size} {archive.tag}"
    return handle
