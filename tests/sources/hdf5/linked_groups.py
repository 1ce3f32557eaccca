"""Small HDF5 files whose links stand for more objects than any disk holds."""

from itertools import permutations
from pathlib import Path

import h5py

_LEVELS = 40


def _hard(file: h5py.File) -> None:
    group = file.create_group("made/leaf")
    group["value"] = 1
    for level in range(_LEVELS):
        inner, group = group, file.create_group(f"made/{level}")
        group["a/left"], group["b/right"], group["b/value"] = inner, inner, level
    file["top"] = group
    del file["made"]


def _soft(file: h5py.File) -> None:
    file["top/n0/value"] = 1
    for level in range(_LEVELS):
        for side in ("left", "right"):
            file[f"top/n{level + 1}/{side}"] = h5py.SoftLink(f"/top/n{level}")


def _complete(file: h5py.File) -> None:
    groups = [file.create_group(f"top/n{n}") for n in range(20)]
    for a, b in permutations(range(len(groups)), 2):
        groups[a][f"to{b}"] = groups[b]


LINKED_GROUPS = {"hard": _hard, "soft": _soft, "complete": _complete}


def write_linked_groups(path: Path, name: str) -> Path:
    with h5py.File(path, "w") as file:
        LINKED_GROUPS[name](file)
    return path
