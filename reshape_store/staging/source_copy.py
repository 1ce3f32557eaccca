"""Decide, before a conversion starts, whether it reads a copy on scratch and where it spills."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reshape_store.errors import Error
from reshape_store.io.identity import Identity
from reshape_store.io.location import Location
from reshape_store.pipeline.identity import identify_source_before_reading, is_store_source
from reshape_store.sources.session import Session
from reshape_store.spelling import option
from reshape_store.staging.scratch import StagingUnavailableError, choose_scratch
from reshape_store.system.mounts import mount_of

_log = logging.getLogger(__name__)

_MODES = ("auto", "always", "never")
# The bytes that a network mount can stream in the time of one round trip.
_ROUND_TRIP_BYTES = 128 << 10


@dataclass(eq=False, repr=False)
class StagingDecision:
    # The source's identity from before any copy was made. The conversion must go by this one, or it would
    # miss a change between the copy and its own start.
    identity: Identity
    is_network: bool
    is_staged: bool
    reason: str
    warnings: list[str] = field(default_factory=list)

    def added_to(self, summary: dict[str, Any]) -> dict[str, Any]:
        """A conversion's summary, with this decision and its warnings."""
        staging = {"staged": self.is_staged, "network": self.is_network, "reason": self.reason}
        return summary | {"staging": staging, "warnings": self.warnings + summary["warnings"]}


@contextlib.contextmanager
def prepare_conversion(
    source: Location,
    store: Path,
    session: Session,
    scattered_objects: int,
    *,
    mode: str,
    scratch: Path | None,
    progress: Callable[[int, int], None] | None,
) -> Iterator[StagingDecision]:
    """In the block, `session` reads a staged copy, if `mode` and `scattered_objects` call for one."""
    if mode not in _MODES:
        raise Error(f"{option('stage', mode)} is not one of {', '.join(_MODES)}")
    identity, is_network = identify_source_before_reading(source), source.mount().kind == "network"
    if is_store_source(source):
        wants_copy, reason = False, "it is a store, which is read once"
    elif mode != "auto":
        wants_copy, reason = mode == "always", f"stage is set to {mode}"
    elif not is_network:
        wants_copy, reason = False, "it is not on a network mount"
    elif scattered_objects * _ROUND_TRIP_BYTES > identity.size:
        wants_copy, reason = True, "it would be read in small pieces"
    else:
        wants_copy, reason = False, "it is read once, in large pieces"
    decision = StagingDecision(identity, is_network, wants_copy, reason)
    with contextlib.ExitStack() as stack:
        if wants_copy:
            try:
                session.local_copy = source, _stage(source, scratch, decision.warnings, progress, stack)
            except StagingUnavailableError as error:
                decision.is_staged = False
                decision.reason += ", but no copy could be made"
                decision.warnings.append(f"{source}: not staged: {error.message}")
        _log.info(
            "%s: reading it %s: %s",
            source,
            "from a copy" if decision.is_staged else "in place",
            decision.reason,
        )
        # Spill files go beside the store by default, which is slow on a network mount.
        if scratch or mount_of(store).kind == "network":
            folder = choose_scratch(scratch, identity.size)
            # Spilling to a filesystem in memory would save no memory.
            if folder and mount_of(folder).kind != "memory":
                session.scratch = folder
                _log.info("%s: any spill files go in %s", source, folder)
        yield decision


def _stage(
    source: Location,
    scratch: Path | None,
    warnings: list[str],
    progress: Callable[[int, int], None] | None,
    stack: contextlib.ExitStack,
) -> Path:
    """Return the path of a copy, which is held until `stack` closes. One that was already there is left."""
    from reshape_store.staging.copies import acquire, is_staged
    from reshape_store.staging.leases import ProcessLeases
    from reshape_store.staging.requests import Listener, StageRequest

    listener = Listener(warnings.append, progress=progress)
    request = StageRequest(source, listener)
    if not is_staged(request, scratch):
        # The conversion follows links from the source's own path, so their targets need no copy.
        request.with_links = False
    copy = acquire(request, scratch, stack.enter_context(ProcessLeases()))
    stack.callback(copy.release, keep=not copy.is_new)
    return copy.path
