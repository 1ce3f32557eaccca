"""Read files over HTTP, with the aiohttp session and the settings of fsspec.

fsspec's own reads check neither which bytes a response holds nor which version of the file they are from.
"""

import contextlib
import re
from collections.abc import AsyncIterator
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import aiohttp
from fsspec.asyn import sync

from reshape_store.errors import CHANGED
from reshape_store.io.handles import PermanentError

# A large download may take any time, but a silent server is given up on.
_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=60)
_HASH = r"[0-9a-fA-F]{32}"
_TRANSIENT = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class WebHandle:
    def __init__(self, url: str, inside: str, system: Any) -> None:
        parts = urlsplit(url)
        if inside:
            parts = parts._replace(path=f"{parts.path.rstrip('/')}/{quote(inside)}")
        self._system = system
        # A signature covers the query byte for byte, so only what no URL may hold is escaped.
        self._address = quote(parts._replace(fragment="").geturl(), "%/:=&?~+!$,;'@()*[]")
        self.size, modified, self.tag, self.has_ranges = self._version = sync(system.loop, self._probe)
        self.modified = float(mktime_tz(time)) if (time := parsedate_tz(modified)) else 0.0
        # Last-Modified has whole seconds, so only an ETag shows every change.
        self.is_pinned = bool(self.tag)
        # A query may choose between files, and most servers make their tags of the size and time alone.
        if (self.modified or self.tag) and not re.search(_HASH, self.tag):
            self.tag += parts.query

    def fetch(self, start: int, stop: int) -> bytes:
        return bytes(sync(self._system.loop, self._fetch, start, stop))

    def download(self, target: Path) -> None:
        sync(self._system.loop, self._download, target)

    async def _probe(self) -> tuple[int, str, str, bool]:
        """Request the first byte. A signed URL allows no HEAD, and only a range shows if ranges work."""
        async with self._get("bytes=0-0") as response:
            version = _version(response)
            if response.status == HTTPStatus.PARTIAL_CONTENT:
                await response.read()  # So that the connection can be used again.
            return version

    async def _fetch(self, start: int, stop: int) -> bytes:
        async with self._get(f"bytes={start}-{stop - 1}") as response:
            version = _version(response)
            if version[:3] != self._version[:3]:
                raise PermanentError(CHANGED)
            if not version[3] or not response.headers["Content-Range"].startswith(
                f"bytes {start}-{stop - 1}/"
            ):
                raise OSError("the server answered with other bytes than were asked for")
            return bytes(await response.read())

    async def _download(self, target: Path) -> None:
        async with self._get(None) as response:
            if _version(response)[:3] != self._version[:3]:
                raise PermanentError(CHANGED)
            with target.open("wb") as file:
                async for data in response.content.iter_any():
                    file.write(data)
                if file.tell() != self.size:
                    raise OSError(f"the server sent {file.tell():,} of its {self.size:,} bytes")

    @contextlib.asynccontextmanager
    async def _get(self, byte_range: str | None) -> AsyncIterator[aiohttp.ClientResponse]:
        from yarl import URL

        options = {"timeout": _TIMEOUT} | self._system.kwargs
        headers = (
            options.pop("headers", {})
            | {"Accept-Encoding": "identity"}
            | ({"Range": byte_range} if byte_range else {})
        )
        session = await self._system.set_session()
        async with session.get(URL(self._address, encoded=True), headers=headers, **options) as response:
            status = response.status
            if status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
                raise FileNotFoundError
            if status not in (
                HTTPStatus.OK,
                HTTPStatus.PARTIAL_CONTENT,
                HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE,
            ):
                error_type = (
                    OSError
                    if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _TRANSIENT
                    else PermanentError
                )
                raise error_type(f"the server answered {status} {response.reason}")
            if response.headers.get("Content-Encoding", "identity") != "identity":
                raise PermanentError(
                    "the server compresses it on the way, which allows no ranges; download it first"
                )
            yield response


def _version(response: aiohttp.ClientResponse) -> tuple[int, str, str, bool]:
    """The size, time and tag of the whole file, and whether this is a range of it."""
    headers = response.headers
    if response.status == HTTPStatus.OK:
        size = response.content_length
    elif response.status == HTTPStatus.PARTIAL_CONTENT:
        total = re.fullmatch(r"bytes \d+-\d+/(\d+)", headers.get("Content-Range", ""))
        size = int(total[1]) if total else None
    else:
        size = 0  # Only an empty file has no first byte. Any other has shrunk, and so changed.
    if size is None:
        raise PermanentError(
            "the server does not tell its size, so a truncated response would go unnoticed; download it first"
        )
    tag = headers.get("ETag", "").removeprefix("W/")
    return size, headers.get("Last-Modified", ""), tag, response.status == HTTPStatus.PARTIAL_CONTENT
