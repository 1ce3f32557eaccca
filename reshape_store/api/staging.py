"""Put data on node-local scratch for as long as it is needed."""

import contextlib
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, overload

from reshape_store.api.arguments import PathLike, as_path, as_patterns, parse_location
from reshape_store.errors import Error
from reshape_store.io.location import Location
from reshape_store.io.urls import Url, located
from reshape_store.staging import jobs
from reshape_store.staging.copies import StagedCopy, obtain, release_copies
from reshape_store.staging.leases import Holder, Locks
from reshape_store.staging.requests import Listener, StageRequest, cache_folder
from reshape_store.staging.scratch import StagingUnavailableError

# Each request to the other nodes has a name. It starts so if the copies are to last as long as the job.
_THE_JOB = "job-"


class Request(NamedTuple):
    sources: Sequence[Location]
    scratch: Path | None = None
    convert: bool = False
    select: tuple[str, ...] = ()
    require: bool = False
    this_node: bool = False


class Placed(NamedTuple):
    source: Location
    path: Path
    held: StagedCopy | None


@overload
def stage(
    path: PathLike,
    /,
    *,
    scratch: PathLike | None = None,
    convert: bool = False,
    select: str | Iterable[str] = (),
    require: bool = False,
    keep: bool = False,
    this_node: bool = False,
) -> contextlib.AbstractContextManager[Path]: ...
@overload
def stage(
    path: PathLike,
    second: PathLike,
    /,
    *more: PathLike,
    scratch: PathLike | None = None,
    convert: bool = False,
    select: str | Iterable[str] = (),
    require: bool = False,
    keep: bool = False,
    this_node: bool = False,
) -> contextlib.AbstractContextManager[tuple[Path, ...]]: ...
@contextlib.contextmanager
def stage(
    *paths: PathLike,
    scratch: PathLike | None = None,
    convert: bool = False,
    select: str | Iterable[str] = (),
    require: bool = False,
    keep: bool = False,
    this_node: bool = False,
) -> Iterator[Any]:
    """Yield the path of a read-only copy on node-local scratch; for several paths, a tuple of them.

    With `convert` the copy is an uncompressed store, and `select` takes only some variables.
    If there can be no copy, it warns and yields a shared path; with `require` it raises Error.
    At the end, copies that nobody else holds are removed, unless `keep` leaves them for the next job.
    In a job on several nodes it covers them all, unless `this_node` is set.
    """
    folder = None if scratch is None else as_path(scratch)
    request = Request(
        list(map(parse_location, paths)), folder, convert, as_patterns(select), require, this_node
    )
    messages: list[str] = []

    def warn() -> None:
        while messages:
            warnings.warn(messages.pop(0), stacklevel=4)

    try:
        with Locks() as locks, staged(request, Listener(messages.append), locks, keep=keep) as placed:
            warn()
            yield placed[0].path if len(placed) == 1 else tuple(each.path for each in placed)
    finally:
        warn()


def stage_for_caller(request: Request, listener: Listener, holder: Holder) -> list[Placed]:
    """Stage, and leave the copies held by `holder` after this process has ended."""
    with Locks() as locks, staged(request, listener, locks, keep=True, for_job=True) as placed:
        for held in filter(None, (each.held for each in placed)):
            held.lend(holder)
    return placed


@contextlib.contextmanager
def staged(
    request: Request, listener: Listener, locks: Locks, *, keep: bool, for_job: bool = False
) -> Iterator[list[Placed]]:
    """This process holds the copies meanwhile. With `for_job`, those on other nodes stay held afterwards."""
    orders = [_order(source, request, listener) for source in request.sources]
    count = 0 if request.this_node else jobs.nodes_to_cover()
    name = _THE_JOB * for_job + os.urandom(8).hex()

    def let_go(held: StagedCopy) -> None:
        if written := held.release(keep=keep):
            listener.warn(written_note(held.path, written))

    with contextlib.ExitStack() as stack:

        def elsewhere() -> list[set[str] | StagingUnavailableError]:
            if not for_job:
                stack.callback(_release_on_nodes, count, [], request.scratch, name, keep)
            return _stage_on_nodes(count, request, name)

        # With a cache, this node converts and the others copy. Else all work at once, this one among them.
        answers = elsewhere() if count and not (request.convert and cache_folder()) else []
        results: list[StagedCopy | StagingUnavailableError] = []
        for at, order in enumerate(orders):
            refusal = answers[at] if answers else None
            results.append(
                refusal
                if isinstance(refusal, StagingUnavailableError)
                else _obtain(order, request, listener, locks)
            )
            if isinstance(results[-1], StagedCopy):
                stack.callback(let_go, results[-1])
        if count:
            results = list(map(_agreed, results, answers or elsewhere()))
            if unwanted := [
                at for at, each in zip(request.sources, results) if not isinstance(each, StagedCopy)
            ]:
                _release_on_nodes(count, unwanted, request.scratch, name, keep=False)
        yield [_placed(*each, request, listener) for each in zip(request.sources, orders, results)]


def release(
    paths: Sequence[Location], scratch: Path | None, *, keep: bool, unused: bool, this_node: bool
) -> list[dict[str, Any]]:
    if jobs.is_over():
        jobs.stop_prolog()
    holder = Holder.of_command(readers=False)
    results = release_copies(paths, holder, scratch, keep=keep, unused=unused)
    if holder.job and not this_node and (count := jobs.nodes_to_cover()):
        # The other nodes keep a copy while any process of the job holds it here.
        done = [
            each
            for each in results
            if not any(lease["job"] == holder.job.id and lease["pid"] for lease in each["leases"])
        ]
        if done:
            _release_on_nodes(count, [located(each["path"]) for each in done], scratch, _THE_JOB, keep)
        for each in done:
            each["removed"] = not os.path.lexists(each["path"])
    return results


def written_note(copy: Path, written: Path) -> str:
    return f"files were written into {copy} or beside it. They are now in {written}, on this node only"


def answer(message: dict[str, Any]) -> list[dict[str, str]]:
    """Do on this node what another node of the job asks."""
    os.environ.update(message["environment"])
    paths, scratch = list(map(located, message["paths"])), message["scratch"] and Path(message["scratch"])
    holder = Holder(jobs.current_job(), [], message["proxy"])
    if "keep" in message:
        release_copies(paths, holder, scratch, keep=message["keep"], unused=False)
        return []
    results = []
    for path in paths:
        try:
            order = StageRequest(path, message["convert"], tuple(message["select"]), Listener(lambda _: None))
            with Locks() as locks:
                held = obtain(order.recipe, scratch, locks)
                held.lend(holder)
                held.release(keep=True)
            results.append({"path": str(held.path)})
        except Error as error:
            results.append({"cause": f"on {os.environ.get('SLURMD_NODENAME')}, {error.args[0]}"})
    return results


def _order(source: Location, request: Request, listener: Listener) -> StageRequest | StagingUnavailableError:
    try:
        return StageRequest(source, request.convert, request.select, listener)
    except StagingUnavailableError as error:
        return error


def _obtain(
    order: StageRequest | StagingUnavailableError, request: Request, listener: Listener, locks: Locks
) -> StagedCopy | StagingUnavailableError:
    if isinstance(order, StagingUnavailableError):
        return order
    waiting = f"Waiting for another process to stage {order.source}"
    try:
        return obtain(order.recipe, request.scratch, locks, lambda: listener.note(waiting))
    except StagingUnavailableError as error:
        return error


def _placed(
    source: Location,
    order: StageRequest | StagingUnavailableError,
    result: StagedCopy | StagingUnavailableError,
    request: Request,
    listener: Listener,
) -> Placed:
    if isinstance(result, StagedCopy):
        return Placed(source, result.path, result)
    problem = f"{source}: not staged: {result.args[0]}"
    if (
        request.require
        or not source.local
        or (request.convert and isinstance(order, StagingUnavailableError))
    ):
        raise Error(problem)
    shared = (
        order.shared_store()
        if isinstance(order, StageRequest) and order.recipe.convert
        else source.local.absolute()
    )
    if shared is None:
        raise Error(
            f"{problem}; and there is no fresh uncompressed store to read instead. "
            "Convert it first, or set RESHAPE_STORE_CACHE to a shared folder"
        )
    listener.warn(f"{problem}; using {shared}")
    return Placed(source, shared, None)


def _agreed(
    here: StagedCopy | StagingUnavailableError, elsewhere: set[str] | StagingUnavailableError
) -> StagedCopy | StagingUnavailableError:
    if isinstance(here, StagingUnavailableError) or elsewhere == {str(here.path)}:
        return here
    here.release(keep=False)
    if isinstance(elsewhere, StagingUnavailableError):
        return elsewhere
    return StagingUnavailableError(
        "its copy has another path on another node; name one folder with --scratch"
    )


def _stage_on_nodes(count: int, request: Request, proxy: str) -> list[set[str] | StagingUnavailableError]:
    """For each source, the paths that its copies have."""
    message = {"convert": request.convert, "select": request.select}
    try:
        if any(isinstance(each, Url) and each.has_secrets for each in request.sources):
            raise StagingUnavailableError(
                "srun would show a URL's password or query to other users; see --this-node"
            )
        answers = _ask(count, request.sources, request.scratch, proxy, message)
    except StagingUnavailableError as error:
        return [error] * len(request.sources)
    return [
        next((StagingUnavailableError(each["cause"]) for each in nodes if "cause" in each), None)
        or {each["path"] for each in nodes}
        for nodes in zip(*answers)
    ]


def _release_on_nodes(
    count: int, paths: Sequence[Location], scratch: Path | None, proxy: str, keep: bool
) -> None:
    # If the nodes cannot be reached, their leases end with the job.
    with contextlib.suppress(StagingUnavailableError):
        _ask(count, paths, scratch, proxy, {"keep": keep})


def _ask(
    count: int, paths: Sequence[Location], scratch: Path | None, proxy: str, more: dict[str, Any]
) -> list[Any]:
    from reshape_store.staging.nodes import ask_every_node

    places = {
        "paths": [str(each.absolute()) for each in paths],
        "scratch": scratch and str(scratch.absolute()),
    }
    return ask_every_node(count, places | {"proxy": proxy} | more)
