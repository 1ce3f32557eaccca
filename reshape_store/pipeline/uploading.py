"""Write a store to a URL: build it in a temporary folder, and upload it with its root last."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from reshape_store.errors import Error
from reshape_store.io.folders import all_files
from reshape_store.io.handles import filesystem
from reshape_store.io.location import Location, is_zip_name
from reshape_store.io.remote import with_retries
from reshape_store.io.urls import Url
from reshape_store.spelling import option
from reshape_store.store.contents import require_no_foreign_files
from reshape_store.store.manifest import METADATA, is_store
from reshape_store.system.threads import parallel_for

# While a store is being uploaded, this folder in it names the run, and holds the store that is to replace it.
_WORK = ".partial/"
_OWNER, _NEW = f"{_WORK}owner", f"{_WORK}new/"
# Larger files are sent one at a time, since a client holds several parts of each in memory.
_SMALL = 2 << 20


@contextlib.contextmanager
def uploading(url: Url, overwrite: bool, source: Location | None, scratch: Path | None) -> Iterator[Path]:
    """Yield the path at which to write a store, which is uploaded afterwards."""
    if url.protocol in ("http", "https") or "::" in url.protocol or len(url.chain) > 1:
        raise Error("this must be a path, or a URL that can be written, such as s3://", file=url)
    if source and (f"{source}/".startswith(f"{url}/") or str(url).startswith(f"{source}/")):
        raise Error("the source lies there, and is never changed", file=url, hint="name another destination")
    remote = _Remote(url)
    remote.check(overwrite)
    with tempfile.TemporaryDirectory(prefix="reshape-store-", dir=scratch) as folder:
        yield (store := Path(folder, "store.zarr.zip" if is_zip_name(url) else "store.zarr"))
        # Someone else may have written there while the store was being built.
        present = remote.check(overwrite)
        if store.is_file():
            remote.put(store, "")
        else:
            remote.upload(store, present)


class _Remote:
    def __init__(self, url: Url) -> None:
        url.check_login()
        self._url = url
        self._system, root, _ = with_retries(url, "write it", partial(filesystem, url.chain[0], os.getpid()))
        self._root = f"{root.rstrip('/')}/{url.inside}".rstrip("/")
        self._token = os.urandom(16).hex().encode()

    def check(self, overwrite: bool) -> list[str]:
        """Return the names of the files that are there, or raise unless they may be replaced."""
        self._system.invalidate_cache()
        found = self._request(self._system.find, self._root)
        # Some tools mark a folder with an empty object whose key ends in a slash.
        present = [each[len(self._root) + 1 :] for each in found if not each.endswith("/")]
        if not present:
            return []
        is_unfinished = _OWNER in present and METADATA not in present
        if not (is_unfinished or is_store(self._url)):
            cause = "it exists and is not a store of ours, so it is left alone"
            raise Error(cause, file=self._url, hint="name another destination")
        if not overwrite:
            cause = "an upload to it was cut short, or is running" if is_unfinished else "it exists already"
            raise Error(cause, file=self._url, hint=f"{option('overwrite', True)} replaces it")
        require_no_foreign_files(
            self._url, None if is_zip_name(self._url) else [n for n in present if not n.startswith(_WORK)]
        )
        return present

    def upload(self, store: Path, present: list[str]) -> None:
        """Upload a folder. A store that is there stays whole until the server has all of the new one."""
        names, old = all_files(store), [name for name in present if not name.startswith(_WORK)]
        self._make_folder(_OWNER)
        self._request(self._system.pipe_file, self._path(_OWNER), self._token)
        waiting = _NEW if METADATA in old else ""
        if waiting:
            self._send(store, names, waiting)
        try:
            self._confirm()
            # Zarr reads a missing chunk as zeros, so metadata is removed first and added last.
            for step in reversed(_in_steps(old)):
                self._each(self._remove, step)
            if waiting and self._system.async_impl:
                for step in _in_steps(names):
                    self._confirm()
                    self._each(self._copy, step)
            else:
                self._send(store, names, "")
        except Error as error:
            raise error.with_context(
                hint=waiting and f"the new store is whole at {self._url / _NEW}"
            ) from None
        work = {name for name in present if name.startswith(_WORK)}
        work |= {waiting + name for name in names if waiting}
        self._each(self._remove, work - {_OWNER})
        self._remove(_OWNER)

    def put(self, file: Path, name: str) -> None:
        self._make_folder(name)
        # s3fs would hold ten parts of 50 MB.
        options = {"chunksize": 6 << 20} if self._url.protocol in ("s3", "s3a") else {}
        self._request(partial(self._system.put_file, **options), str(file), self._path(name))

    def _send(self, store: Path, names: list[str], prefix: str) -> None:
        for step in _in_steps(names):
            self._confirm()
            large = {name for name in step if (store / name).stat().st_size > _SMALL}
            self._each(lambda name: self.put(store / name, prefix + name), set(step) - large)
            for name in sorted(large):
                self.put(store / name, prefix + name)

    def _confirm(self) -> None:
        if self._request(self._system.cat_file, self._path(_OWNER)) != self._token:
            raise Error("another run has taken over writing it", file=self._url)

    def _copy(self, name: str) -> None:
        self._request(self._system.cp_file, self._path(_NEW + name), self._path(name))

    def _remove(self, name: str) -> None:
        self._request(self._system.rm_file, self._path(name))

    def _make_folder(self, name: str) -> None:
        # The asynchronous protocols are object stores, which have no folders and would create a bucket.
        if not self._system.async_impl:
            self._request(self._system.makedirs, self._path(name).rpartition("/")[0], True)

    def _each(self, work: Callable[[str], None], names: Iterable[str]) -> None:
        if self._system.async_impl:
            parallel_for(work, names)
        else:
            for name in names:
                work(name)

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}".rstrip("/")

    def _request(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return with_retries(self._url, "write it", partial(method, *arguments))


def _in_steps(names: list[str]) -> list[list[str]]:
    """Split a store's files into its data, its nodes' metadata and its root."""
    nodes = {name for name in names if name.endswith(f"/{METADATA}")}
    data = [name for name in names if name not in nodes and name != METADATA]
    return [data, sorted(nodes), [METADATA] if METADATA in names else []]
