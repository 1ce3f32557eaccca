"""The protocol between the nodes of a job: one sends a JSON message to all, and each prints its reply.

A message asks either to stage sources or to release them. Its `request_id` goes into the leases that it
takes, so that a later message can release just those.
"""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reshape_store.errors import Error
from reshape_store.io.location import Location
from reshape_store.io.urls import Url, located
from reshape_store.spelling import option
from reshape_store.staging import jobs
from reshape_store.staging.copies import acquire, release_copies
from reshape_store.staging.leases import Holder, ProcessLeases
from reshape_store.staging.requests import Listener, StageOptions, StageRequest
from reshape_store.staging.scratch import StagingUnavailableError

# A request id starts with this if its copies are to last as long as the job.
JOB_PREFIX = "job-"

# The paths that one source's copies have on the nodes, or the reason that some node has none.
NodePaths = set[str] | StagingUnavailableError


def stage_on_nodes(
    node_count: int, sources: Sequence[Location], options: StageOptions, request_id: str
) -> list[NodePaths]:
    """Have every node stage the sources. Returns one result for each source."""
    try:
        if any(isinstance(each, Url) and each.has_secrets for each in sources):
            raise StagingUnavailableError(
                "srun would show a URL's password or query to other users",
                hint=f"see {option('this_node', True)}",
            )
        replies = _send(
            node_count, sources, options.scratch, request_id, convert=options.convert, select=options.select
        )
    except StagingUnavailableError as error:
        return [error] * len(sources)
    return [
        next((StagingUnavailableError(each["cause"]) for each in by_node if "cause" in each), None)
        or {each["path"] for each in by_node}
        for by_node in zip(*replies)
    ]


def release_on_nodes(
    node_count: int, paths: Sequence[Location], scratch: Path | None, request_id: str, *, keep: bool
) -> None:
    """Have every node end the leases whose id starts with `request_id`: those on `paths`, or else all."""
    # If the nodes cannot be reached, their leases end with the job.
    with contextlib.suppress(StagingUnavailableError):
        _send(node_count, paths, scratch, request_id, keep=keep)


def handle_message(message: dict[str, Any]) -> list[dict[str, str]]:
    """Do on this node what another node asks. For each source to stage, the reply has a path or a cause."""
    os.environ.update(message["environment"])
    paths, scratch = list(map(located, message["paths"])), message["scratch"] and Path(message["scratch"])
    holder = Holder(jobs.current_job(), [], message["request_id"])
    if "keep" in message:
        release_copies(paths, holder, scratch, keep=message["keep"], unused=False)
        return []
    reply, silent = [], Listener(lambda warning: None)
    for path in paths:
        try:
            request = StageRequest(path, silent, convert=message["convert"], select=tuple(message["select"]))
            with ProcessLeases() as leases:
                copy = acquire(request, scratch, leases)
                copy.add_lease(holder)
                copy.release(keep=True)
            reply.append({"path": str(copy.path)})
        except Error as error:
            reply.append({"cause": f"on {os.environ.get('SLURMD_NODENAME')}, {error.message}"})
    return reply


def _send(
    node_count: int, paths: Sequence[Location], scratch: Path | None, request_id: str, **fields: Any
) -> list[Any]:
    from reshape_store.staging.srun import broadcast

    message = {
        "paths": [str(each.absolute()) for each in paths],
        "scratch": scratch and str(scratch.absolute()),
        "request_id": request_id,
    }
    return broadcast(node_count, message | fields)
