"""The files below a folder that might be sources, and the stores below it."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from reshape_store.errors import Error, failed

# Is told of a folder that cannot be searched, and why.
OnError = Callable[[Path, Error], None]


def _raise(folder: Path, error: Error) -> None:
    raise error


def files_in(folder: Path, on_error: OnError = _raise) -> list[Path]:
    """Sorted, at any depth and through links, but for hidden ones and those in Zarr stores."""
    return sorted(path for path, is_zarr in _walk(folder, on_error) if not is_zarr)


def zarr_folders_in(folder: Path, on_error: OnError) -> list[Path]:
    return sorted(path for path, is_zarr in _walk(folder, on_error) if is_zarr)


def _walk(root: Path, on_error: OnError) -> Iterator[tuple[Path, bool]]:
    """Each file and each Zarr folder, with whether it is the latter. A fault of `root` itself is raised."""
    # Each folder, with the real paths of itself and of those that led to it.
    waiting = [(root, [Path(os.path.realpath(root))])]
    while waiting:
        folder, way = waiting.pop()
        try:
            with os.scandir(folder) as found:
                entries = {entry.name: entry for entry in found}
        except OSError as error:
            (_raise if folder == root else on_error)(folder, failed(folder, "list it", error))
            continue
        if "zarr.json" in entries or ".zgroup" in entries:
            yield folder, True
            continue
        for name, entry in entries.items():
            if name.startswith("."):
                continue
            if not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):  # noqa: PTH112
                yield folder / name, False
                continue
            real = Path(os.path.realpath(entry)) if entry.is_symlink() else way[-1] / name
            if real in way:
                continue  # A link back up: its files are listed under their shorter names.
            if way[0].is_relative_to(real):
                cause = f"{folder / name}: this link is not followed, since it leads to a folder above {root}"
                on_error(folder / name, Error(cause))
            else:
                waiting.append((folder / name, [*way, real]))
