"""Find the other files that an HDF5 file names, where the HDF5 library would."""

import os
from collections.abc import Callable
from pathlib import Path

from reshape_store import display
from reshape_store.errors import UnreadableError

# Lists the folders, beside its own, whose files a source may lead to.
_TRUSTED_FOLDERS = "RESHAPE_STORE_TRUSTED_FOLDERS"
_ORIGIN = "${ORIGIN}"

# Takes the file that has the name in it, and the name. Gives a real path, which may not exist.
Search = Callable[[Path, str], Path]


def link_target(origin: Path, name: str) -> Path:
    return _first(_candidates(origin, name, _listed("HDF5_EXT_PREFIX")))


def virtual_source(origin: Path, name: str) -> Path:
    """Find a virtual dataset's source. HDF5 reads it itself, so this must be the file that HDF5 finds."""
    prefixes = _listed("HDF5_VDS_PREFIX")
    if (whole := os.environ.get("HDF5_VDS_PREFIX", "")).startswith(_ORIGIN):
        prefixes.append(_expanded(whole, origin))
    return _first(_candidates(origin, name, prefixes))


def raw_data(origin: Path, name: str) -> Path:
    """Find a file of external data. HDF5 looks only in the working folder, but writers mean the file's."""
    if prefix := os.environ.get("HDF5_EXTFILE_PREFIX"):
        return _first([Path(_expanded(prefix, origin), name)])
    candidates = _candidates(origin, name, [])
    found = [each for each in candidates if os.path.isfile(each)]  # noqa: PTH113
    if others := [each for each in found if not each.samefile(found[0])]:
        raise UnreadableError(
            f"its data is in the external file {name!r}, which could be {found[0].absolute()} or "
            f"{others[0].absolute()}",
            hint="set HDF5_EXTFILE_PREFIX to the folder that it is relative to",
        )
    return _first(candidates)


def trusted_folders(source: Path) -> list[Path]:
    folders = [source.parent, Path(os.path.realpath(source)).parent, *map(Path, _listed(_TRUSTED_FOLDERS))]
    return [Path(os.path.realpath(each)) for each in folders]


def require_trusted(path: Path, name: str, folders: list[Path]) -> None:
    """Refuse a file outside the trusted folders, or a source could pull any of the user's into a store."""
    if os.path.lexists(path) and not any(map(path.is_relative_to, folders)):
        raise UnreadableError(
            f"it needs the file {name!r}, which lies outside the source's folder",
            hint=f"to allow that, set {_TRUSTED_FOLDERS}={display.shell_word(str(path.parent))}",
        )


def _candidates(origin: Path, name: str, prefixes: list[str]) -> list[Path]:
    """The paths that the HDF5 library tries for a name, in its order."""
    if Path(name).is_absolute():
        if os.path.lexists(name):
            return [Path(name)]
        name = Path(name).name  # The files were moved together.
    folders = [*map(Path, prefixes), origin.parent, Path(), origin.resolve().parent]
    return [folder / name for folder in folders]


def _first(candidates: list[Path]) -> Path:
    # Path's own test raises for a name that is too long.
    return Path(os.path.realpath(next(filter(os.path.exists, candidates), candidates[0])))


def _listed(variable: str) -> list[str]:
    return [each for each in os.environ.get(variable, "").split(os.pathsep) if each]


def _expanded(prefix: str, origin: Path) -> str:
    return f"{origin.parent}/{prefix.removeprefix(_ORIGIN)}" if prefix.startswith(_ORIGIN) else prefix
