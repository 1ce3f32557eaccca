"""Let a conversion read its source from node-local scratch, where that pays.

How a file gets read shows only as it is read. So `auto` begins in place, and moves to a copy once the waste
so far is worth half of the copying. A conversion that makes one pass in large reads never gets there.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from reshape_store.errors import Error
from reshape_store.io.files import File
from reshape_store.io.identity import identify
from reshape_store.io.location import Location
from reshape_store.sources.session import Session
from reshape_store.staging.scratch import StagingUnavailableError, choose_scratch
from reshape_store.system.mounts import mount_of

MODES = ("auto", "always", "never")
# What could have been read in the time of one round trip.
_ROUND_TRIP = 128 << 10
_MIN_WASTE = 16 << 20


class SourceCopy:
    """A context manager around one conversion."""

    def __init__(
        self,
        source: Location,
        mode: str,
        scratch: Path | None,
        session: Session,
        progress: Callable[[int, int], None] | None,
    ) -> None:
        if mode not in MODES:
            raise Error(f"stage is {mode!r}, and must be one of {', '.join(MODES)}")
        self._source = source
        self._scratch = scratch
        self._session = session
        self._progress = progress
        self._cleaning = contextlib.ExitStack()
        self._copy: Path | None = None
        self._is_remote = source.mount().kind == "network"
        self._is_watching = mode == "auto" and self._is_remote
        self._is_due = mode == "always"
        self._warnings: list[str] = []
        self._reason = (
            "it is read once, in large pieces" if self._is_remote else "it is not on a network mount"
        )
        if mode != "auto":
            self._reason = f"stage is set to {mode}"
        session.on_open = self._on_open

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._cleaning.close()

    def spill_locally(self, destination: Path) -> None:
        """Spills go beside the store by default, which is slow if that is on a network mount."""
        if self._scratch or mount_of(destination).kind == "network":
            folder = choose_scratch(self._scratch, identify(self._source).size)
            # Spilling into memory would spare none.
            self._session.scratch = folder if folder and mount_of(folder).kind != "memory" else None

    def on_progress(self, done: int, total: int) -> None:
        if self._progress:
            self._progress(done, total)
        if not self._is_watching or not self._session.files or self._session.files[0].path != self._source:
            return
        file = self._session.files[0]
        most = max(_MIN_WASTE, file.size // 2)
        if file.is_local:  # A server without ranges has sent it whole.
            return
        if file.reads * _ROUND_TRIP - file.bytes_read > most:
            self._reason = "it is read in small pieces"
        elif file.bytes_read - file.size <= most:
            return
        elif file.size <= self._session.budget.memory // 4:
            # A copy would be the only second read that the server saw.
            self._reason = "it is read more than once, but fits in this node's cache"
            return
        else:
            self._reason = "it is read more than once"
        self._is_watching, self._is_due = False, True
        self._on_open(file)

    def added_to(self, summary: dict[str, Any]) -> dict[str, Any]:
        choice = {"staged": self._copy is not None, "network": self._is_remote, "reason": self._reason}
        return summary | {"staging": choice, "warnings": self._warnings + summary["warnings"]}

    def _on_open(self, file: File) -> None:
        # By now the destination has been checked, so a mistake there costs no copy.
        if self._is_due:
            self._is_due = False
            self._stage()
        if not self._copy:
            return
        path, folder = file.path.local, self._source.local
        if file.path == self._source:
            file.read_from(self._copy)
        elif path and folder and path.is_relative_to(folder):
            file.read_from(self._copy / path.relative_to(folder))

    def _stage(self) -> None:
        from reshape_store.staging.copies import acquire, is_staged
        from reshape_store.staging.leases import ProcessLeases
        from reshape_store.staging.requests import Listener, StageRequest

        listener = Listener(self._warnings.append, progress=self._progress)
        try:
            recipe = StageRequest(self._source, listener)
            if not is_staged(recipe, self._scratch):
                # The conversion follows links from the source's own path, so their targets need no copy.
                recipe.with_links = False
            held = acquire(recipe, self._scratch, self._cleaning.enter_context(ProcessLeases()))
        except StagingUnavailableError as error:
            self._reason += ", but no copy could be made"
            self._warnings.append(f"{self._source}: not staged: {error.args[0]}")
            return
        self._cleaning.callback(held.release, keep=not held.is_new)
        self._copy = held.path
