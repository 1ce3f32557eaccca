"""Convert every source below a folder."""

import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

from reshape_store.api.arguments import PathLike, as_path
from reshape_store.api.converting import convert_file
from reshape_store.io.location import LocalPath
from reshape_store.io.modes import Access
from reshape_store.pipeline.convert import Approve, Progress
from reshape_store.pipeline.many_files import sweep
from reshape_store.pipeline.options import Options
from reshape_store.system.budget import MIN_MEMORY
from reshape_store.system.limits import cpus, memory_limit

# What one conversion may take when no size is given.
_USUAL_MEMORY = 400_000_000


def convert_each(
    source: PathLike,
    destination: PathLike,
    *,
    part: tuple[int, int],
    progress: Progress | None,
    **arguments: Any,
) -> dict[str, Any]:
    """What `convert --each --json` prints. The other arguments are those of `convert`."""
    started, memory, redo = time.perf_counter(), arguments.pop("memory"), arguments.pop("overwrite")
    # Small files mostly wait for the filesystem, so even one CPU does two at a time.
    jobs = max(
        1, min(max(2, cpus() // 2), 8, memory // MIN_MEMORY if memory else memory_limit() // _USUAL_MEMORY)
    )

    def one(
        file: Path,
        store: Path,
        options: Options,
        go_on: Progress,
        approve: Approve | None,
        limits: Collection[Access],
    ) -> dict[str, Any]:
        return convert_file(
            LocalPath(file),
            store,
            options,
            overwrite=redo or approve is not None,
            resume=arguments["resume"],
            memory=memory and memory // jobs,
            stage=arguments["stage"],
            scratch=arguments["scratch"],
            progress=go_on,
            approve=approve,
            limits=limits,
        )

    folder, target = as_path(source), as_path(destination)
    result = sweep(
        folder, target, Options.from_json(arguments), one, part=part, jobs=jobs, redo=redo, progress=progress
    )
    return {
        "source": str(folder),
        "destination": str(target),
        "seconds": round(time.perf_counter() - started, 3),
    } | result
