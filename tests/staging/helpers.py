import json
import os
import shlex
import time
from pathlib import Path

import numpy as np

from reshape_store.columns.dense import Dense
from reshape_store.columns.records import Record
from reshape_store.pipeline.options import Options
from reshape_store.store.geometry import Sizes
from reshape_store.store.parts import StoreSink
from reshape_store.store.writer import write_store
from tests.support import COMMAND, run

SHELL_COMMAND = shlex.join(COMMAND)
AWKWARD = "a b'c\"d $HOME $(touch pwned) `touch pwned` \\ * é"


def stage(*arguments, **options):
    """The one path that a stage with nothing to warn of prints."""
    result = run("stage", *arguments, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return Path(result.stdout.removesuffix("\n"))


def listing(**options):
    return json.loads(run("staged", "--json", check=True, **options).stdout)


def sources():
    return sorted(Path(each["source"]).name for each in listing())


def blob(path, megabytes=0.01):
    path.write_bytes(os.urandom(int(megabytes * 1e6)))
    return path


def big_store(folder, megabytes, compress="none"):
    """Returns its two variables."""
    arrays = {"big": np.random.default_rng(0).random(megabytes * 125_000 + 3), "small": np.arange(1000)}
    folder.mkdir()
    facts = {"source": None, "options": Options(compress=compress).to_json(), "skipped": []}
    with StoreSink(folder, compress == "zstd", Sizes()) as sink:
        write_store(Record({name: Dense(array) for name, array in arrays.items()}, "group"), sink, facts)
    return arrays


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip(path, offset):
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), offset)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found
