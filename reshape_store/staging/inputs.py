"""The other files that a conversion read, such as HDF5 links to. A store is stale if one changes."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from reshape_store.errors import Error
from reshape_store.staging.snapshot import take_snapshot

# No node of a store has a name that starts like this.
_NAME = ".z-staged-inputs.json"


def record_inputs(store: Path, versions: Mapping[str, str]) -> None:
    if versions:
        (store / _NAME).write_text(json.dumps(versions))


def carry_inputs(origin: Path, store: Path) -> None:
    if (origin / _NAME).exists():
        shutil.copyfile(origin / _NAME, store / _NAME)


def inputs_are_unchanged(store: Path) -> bool:
    try:
        versions = json.loads((store / _NAME).read_bytes())
        return all(take_snapshot(Path(path)).version == version for path, version in versions.items())
    except FileNotFoundError:
        return True
    except (Error, OSError, ValueError):
        return False
