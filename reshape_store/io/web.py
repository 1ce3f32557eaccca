"""HTTP, through fsspec's session and with its settings.

fsspec's own reads do not look at which bytes, or which version of a file, an answer holds. These do.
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
from reshape_store.io.remote import PermanentError
from reshape_store.io.urls import Url

# A large download may take any time, but a silent server is given up on.
_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=60)
_HASH = r"[0-9a-fA-F]{32}"
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class WebHandle:
    def __init__(self, url: Url, system: Any) -> None:
        parts = urlsplit(url.text)
        if url.inside:
            parts = parts._replace(path=f"{parts.path.rstrip('/')}/{quote(url.inside)}")
        self._system = system
        # A signature covers the query byte for byte, so only what no URL may hold is escaped.
        self._address = quote(parts._replace(fragment="").geturl(), "%/:=&?~+!$,;'@()*[]")
        self.size, modified, self.tag, self.has_ranges = self._version = sync(system.loop, self._probe)
        self.modified = float(mktime_tz(time)) if (time := parsedate_tz(modified)) else 0.0
        # A time has whole seconds, so it can miss a change.
        self.is_pinned = bool(self.tag)
        # A query may choose between files, and most servers make their tags of the size and time alone.
        if (self.modified or self.tag) and not re.search(_HASH, self.tag):
            self.tag += parts.query

    def fetch(self, start: int, stop: int) -> bytes:
        return bytes(sync(self._system.loop, self._fetch, start, stop))

    def download(self, target: Path) -> None:
        sync(self._system.loop, self._download, target)

    async def _probe(self) -> tuple[int, str, str, bool]:
        """A signed URL allows no HEAD, and only trying a range shows whether ranges work."""
        async with self._get("bytes=0-0") as answer:
            version = _version(answer)
            if answer.status == HTTPStatus.PARTIAL_CONTENT:
                await answer.read()  # So that the connection can be used again.
            return version

    async def _fetch(self, start: int, stop: int) -> bytes:
        async with self._get(f"bytes={start}-{stop - 1}") as answer:
            version = _version(answer)
            if version[:3] != self._version[:3]:
                raise PermanentError(CHANGED)
            if not version[3] or not answer.headers["Content-Range"].startswith(f"bytes {start}-{stop - 1}/"):
                raise OSError("the server answered with other bytes than were asked for")
            return bytes(await answer.read())

    async def _download(self, target: Path) -> None:
        async with self._get(None) as answer:
            if _version(answer)[:3] != self._version[:3]:
                raise PermanentError(CHANGED)
            with target.open("wb") as file:
                async for data in answer.content.iter_any():
                    file.write(data)
                if file.tell() != self.size:
                    raise OSError(f"the server sent {file.tell():,} of its {self.size:,} bytes")

    @contextlib.asynccontextmanager
    async def _get(self, span: str | None) -> AsyncIterator[aiohttp.ClientResponse]:
        from yarl import URL

        options = {"timeout": _TIMEOUT} | self._system.kwargs
        headers = (
            options.pop("headers", {}) | {"Accept-Encoding": "identity"} | ({"Range": span} if span else {})
        )
        session = await self._system.set_session()
        async with session.get(URL(self._address, encoded=True), headers=headers, **options) as answer:
            status = answer.status
            if status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
                raise FileNotFoundError
            if status not in (
                HTTPStatus.OK,
                HTTPStatus.PARTIAL_CONTENT,
                HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE,
            ):
                kind = (
                    OSError
                    if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _PASSING
                    else PermanentError
                )
                raise kind(f"the server answered {status} {answer.reason}")
            if answer.headers.get("Content-Encoding", "identity") != "identity":
                raise PermanentError(
                    "the server compresses it on the way, which allows no ranges; download it first"
                )
            yield answer


def _version(answer: aiohttp.ClientResponse) -> tuple[int, str, str, bool]:
    """The size, time and tag of the whole file, and whether this is a range of it."""
    headers = answer.headers
    if answer.status == HTTPStatus.OK:
        size = answer.content_length
    elif answer.status == HTTPStatus.PARTIAL_CONTENT:
        total = re.fullmatch(r"bytes \d+-\d+/(\d+)", headers.get("Content-Range", ""))
        size = int(total[1]) if total else None
    else:
        size = 0  # Only an empty file has no first byte. Any other has shrunk, and so changed.
    if size is None:
        raise PermanentError(
            "the server does not tell its size, so a part could pass for all; download it first"
        )
    tag = headers.get("ETag", "").removeprefix("W/")
    return size, headers.get("Last-Modified", ""), tag, answer.status == HTTPStatus.PARTIAL_CONTENT
