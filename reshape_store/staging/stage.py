"""Stage sources on every node of a job, fall back on shared paths, and release the copies."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reshape_store.errors import Error
from reshape_store.io.location import LocalPath, Location
from reshape_store.spelling import option
from reshape_store.staging import jobs
from reshape_store.staging.copies import StagedCopy, acquire, release_copies
from reshape_store.staging.leases import Holder, ProcessLeases
from reshape_store.staging.nodes import JOB_PREFIX, NodePaths, release_on_nodes, stage_on_nodes
from reshape_store.staging.requests import Listener, StageOptions, StageRequest
from reshape_store.staging.scratch import StagingUnavailableError, store_cache_folder

# What is known of one source: its request or its copy, or else the reason that it cannot be staged.
_Request = StageRequest | StagingUnavailableError
_Outcome = StagedCopy | StagingUnavailableError


class StagedPath(NamedTuple):
    """The path at which a job should read a source. `copy` is None if that is a shared path."""

    source: Location
    path: Path
    copy: StagedCopy | None


@contextlib.contextmanager
def staged(
    sources: Sequence[Location],
    options: StageOptions,
    listener: Listener,
    leases: ProcessLeases,
    *,
    keep: bool,
    for_job: bool = False,
) -> Iterator[list[StagedPath]]:
    """Stage the sources, and hold their copies within the block.

    With `for_job`, the copies on the job's other nodes stay held until the job ends.
    """
    requests = [_request(source, options, listener) for source in sources]
    node_count = 0 if options.this_node else jobs.nodes_to_cover()
    request_id = (JOB_PREFIX if for_job else "") + os.urandom(8).hex()

    def release_copy(copy: StagedCopy) -> None:
        if rescued := copy.release(keep=keep):
            listener.warn(rescue_warning(copy.path, rescued))

    with contextlib.ExitStack() as stack:

        def stage_everywhere() -> list[NodePaths]:
            if not for_job:
                stack.callback(release_on_nodes, node_count, [], options.scratch, request_id, keep=keep)
            return stage_on_nodes(node_count, sources, options, request_id)

        # With a store cache, this node converts first and the others copy its result.
        # Otherwise all nodes, this one included, work at the same time.
        converts_first = options.convert and store_cache_folder()
        on_nodes = stage_everywhere() if node_count and not converts_first else []
        outcomes: list[_Outcome] = []
        for index, request in enumerate(requests):
            if on_nodes and isinstance(failure := on_nodes[index], StagingUnavailableError):
                request = failure
            outcomes.append(outcome := _acquire(request, options.scratch, leases))
            if isinstance(outcome, StagedCopy):
                stack.callback(release_copy, outcome)
        if node_count:
            outcomes = list(map(_require_same_path, outcomes, on_nodes or stage_everywhere()))
            if failed := [source for source, each in zip(sources, outcomes) if isinstance(each, Error)]:
                release_on_nodes(node_count, failed, options.scratch, request_id, keep=False)
        yield [
            StagedPath(source, outcome.path, outcome)
            if isinstance(outcome, StagedCopy)
            else StagedPath(source, _fall_back(source, request, outcome, options, listener), None)
            for source, request, outcome in zip(sources, requests, outcomes)
        ]


def stage_for_holder(
    sources: Sequence[Location], options: StageOptions, listener: Listener, holder: Holder
) -> list[StagedPath]:
    """Stage the sources, and leave their copies held by `holder` after this process has ended."""
    with (
        ProcessLeases() as leases,
        staged(sources, options, listener, leases, keep=True, for_job=True) as results,
    ):
        for each in results:
            if each.copy:
                each.copy.add_lease(holder)
    return results


def release(
    paths: Sequence[Location], scratch: Path | None, *, keep: bool, unused: bool, this_node: bool
) -> list[dict[str, Any]]:
    """End the leases of the calling job or shell on all its nodes. The result is as for `release_copies`."""
    if jobs.is_in_epilog():
        jobs.stop_prolog()
    holder = Holder.of_command(readers=False)
    results = release_copies(paths, holder, scratch, keep=keep, unused=unused)
    if holder.job and not this_node and (node_count := jobs.nodes_to_cover()):
        # The other nodes keep a copy while any process of the job holds it here.
        released = [
            each
            for each in results
            if not any(lease["job"] == holder.job.id and lease["pid"] for lease in each["leases"])
        ]
        if released:
            copies = [LocalPath(Path(each["path"])) for each in released]
            release_on_nodes(node_count, copies, scratch, JOB_PREFIX, keep=keep)
        for each in released:
            each["removed"] = not os.path.lexists(each["path"])
    return results


def rescue_warning(copy: Path, rescued: Path) -> str:
    return f"files were written into {copy} or beside it. They are now in {rescued}, on this node only"


def _request(source: Location, options: StageOptions, listener: Listener) -> _Request:
    try:
        return StageRequest(source, listener, convert=options.convert, select=options.select)
    except StagingUnavailableError as error:
        return error


def _acquire(request: _Request, scratch: Path | None, leases: ProcessLeases) -> _Outcome:
    try:
        return acquire(request, scratch, leases) if isinstance(request, StageRequest) else request
    except StagingUnavailableError as error:
        return error


def _require_same_path(here: _Outcome, on_nodes: NodePaths) -> _Outcome:
    """A job uses one path on all its nodes, so a copy counts only if every node has it at that path."""
    if isinstance(here, StagingUnavailableError) or on_nodes == {str(here.path)}:
        return here
    here.release(keep=False)
    if isinstance(on_nodes, StagingUnavailableError):
        return on_nodes
    return StagingUnavailableError(
        "its copy has another path on another node", hint=f"name one folder with {option('scratch')}"
    )


def _fall_back(
    source: Location, request: _Request, failure: Error, options: StageOptions, listener: Listener
) -> Path:
    """Warn that a source is not staged, and return the shared path to read instead, if there is one."""
    problem = Error(f"not staged: {failure.message}", file=source)
    if options.require or not source.local or (options.convert and isinstance(request, Error)):
        raise problem
    shared: Path | None = source.local.absolute()
    if isinstance(request, StageRequest) and request.convert:
        from reshape_store.staging.materialize import shared_store

        shared = shared_store(request)
    if shared is None:
        raise Error(
            f"{problem.cause}, and there is no fresh uncompressed store to read instead",
            file=source,
            hint="convert it first, or set RESHAPE_STORE_CACHE to a shared folder",
        )
    listener.warn(f"{problem.message}; using {shared}")
    return shared
