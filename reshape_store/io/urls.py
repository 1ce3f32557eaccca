"""URLs as locations. Their credentials are sent to the server, but never shown or stored."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

from reshape_store.errors import Error
from reshape_store.io.location import LocalPath, Location
from reshape_store.system.mounts import Mount

if TYPE_CHECKING:
    from reshape_store.io.files import File
    from reshape_store.io.identity import Identity

# Every command loads this module, so the patterns are not compiled until a URL is met.
# fsspec chains protocols with "::", as in simplecache::s3://bucket/key.
_START = r"(?i)(?:[a-z][a-z0-9+.-]+::)*[a-z][a-z0-9+.-]+://"
_LINK = r"(?i)::(?=[a-z][a-z0-9+.-]+(?:://|::))"
# A password may hold an unescaped slash. It is recognized by a colon that no port number follows.
_USER = r"(?<=://)(?:[^/?#:\[]*:(?!\d+(?:[/?#]|$))[^@]*(?:@[^/?#@]*)*|[^/?#]*)@"
_CACHES = ("simplecache", "filecache", "blockcache", "cached")
# The protocols whose libraries log in with what a URL holds. Others would send it out as a bucket's name.
_LOGINS = ("http", "https", "ftp", "sftp", "ssh", "smb", "webhdfs")


def located(given: str | os.PathLike[str] | Location) -> Location:
    """Parse text as a URL or a path. A file:// URL is a path."""
    if isinstance(given, Location):
        return given
    text = os.fspath(given)
    if "://" not in text or not re.match(_START, text):
        return LocalPath(Path(text))
    if local := re.match(r"file://(?:localhost)?(/.*)", text, re.IGNORECASE):
        from urllib.parse import unquote

        return LocalPath(Path(unquote(local[1], errors="surrogateescape")))
    return Url(text)


class _Link(NamedTuple):
    """One of the URLs that `::` chains together."""

    protocol: str
    login: str  # With its @.
    public: str
    query: str


def _links(text: str) -> Iterator[_Link]:
    for link in re.split(_LINK, text):
        protocol, login = link.partition("://")[0].lower(), re.search(_USER, link)
        # In a bucket, # is an ordinary character of the key.
        ends = "[?#]" if protocol in _LOGINS else "[?]"
        public, *query = re.split(ends, re.sub(_USER, "", link, count=1), maxsplit=1)
        yield _Link(protocol, login[0] if login else "", public, "".join(query))


def _public(text: str) -> str:
    return "::".join(link.public for link in _links(text))


class Url(Location):
    """`text` is as it was given, credentials and all. `inside` is a path below that."""

    def __init__(self, text: str, inside: str = "") -> None:
        self.text = text
        self.inside = inside
        # A conversion may open its source several times. A server without ranges should send it once.
        self.download: tuple[Identity, File] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Url, (self.text, self.inside)

    def __str__(self) -> str:
        return f"{_public(self.text).rstrip('/')}/{self.inside}".rstrip("/")

    def __truediv__(self, name: str) -> "Url":
        return Url(self.text, f"{self.inside}/{name}".strip("/"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Url) and (self.text, self.inside) == (other.text, other.inside)

    def __hash__(self) -> int:
        return hash((self.text, self.inside))

    @property
    def name(self) -> str:
        from urllib.parse import unquote

        first = next(link for link in re.split(_LINK, str(self) + "//") if "://" in link)
        name = PurePosixPath(self.inside or unquote(first.partition("://")[2])).name
        return "data" if name in ("", "..") else name.replace("\0", "_")

    @property
    def is_remote(self) -> bool:
        return True

    @property
    def protocol(self) -> str:
        return self.text.partition("://")[0].lower()

    @property
    def chain(self) -> list[str]:
        """The URLs that `::` joins, outermost first. Caches are left out, since they serve old bytes."""
        *outer, innermost = re.split(_LINK, self.text)
        return [link for link in outer if link.partition("://")[0].lower() not in _CACHES] + [innermost]

    @property
    def has_secrets(self) -> bool:
        return self.text != _public(self.text)

    def mount(self) -> Mount:
        return Mount("", "url", "")

    def open(self) -> "File":
        from reshape_store.io.remote import RemoteFile

        return RemoteFile(self)

    def identity(self) -> "Identity":
        from reshape_store.io.remote import RemoteFile

        return RemoteFile(self).identity

    def check_login(self) -> None:
        """Refuse credentials that would be sent to the wrong host, or as part of a path."""
        for link in _links(self.text):
            if link.protocol in _LOGINS and re.search("[/?#]", link.login):
                raise Error("in a URL's password, write / as %2F, ? as %3F and # as %23", file=self)
            if link.protocol not in _LOGINS and ":" in link.login:
                raise Error(
                    f"{link.protocol} takes no credentials in a URL",
                    file=self,
                    hint="put them in the environment or in fsspec's configuration",
                )

    def scrubbed(self, message: str) -> str:
        """Remove from a library's message this URL's credentials, and those of any redirect."""
        from urllib.parse import unquote

        message = re.sub(r"\w+://[^\s'\"]+", lambda url: _public(url[0]), message)
        secrets = set()
        for link in _links(self.text):
            login, values = link.login[:-1], (each.rpartition("=")[2] for each in link.query.split("&"))
            secrets |= {login, login.partition(":")[2], link.query}
            secrets |= {each for each in values if len(each) > 5}
        for secret in sorted(filter(None, {*secrets, *map(unquote, secrets)}), key=len, reverse=True):
            message = message.replace(secret, "***")
        return message
