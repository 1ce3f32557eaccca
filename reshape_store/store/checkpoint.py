"""Save the states of unfinished builders and writers, so that an interrupted conversion can be resumed.

A state is written only after the data that it describes is synced. Its file has a CRC-32C and then arrays in
NumPy's .npy format: one with the state's JSON, and then the arrays that the state contains.
"""

import functools
import io
import json
import logging
import operator
import shutil
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numpy.lib.format import read_array, write_array
from numpy.typing import NDArray

from reshape_store.build.states import STATE_VERSION, State
from reshape_store.io.identity import Identity, Match, match
from reshape_store.io.inputs import Input
from reshape_store.io.publish import CannotResumeError, sync
from reshape_store.io.removing import remove
from reshape_store.spelling import option
from reshape_store.store.manifest import Json
from reshape_store.store.values import decode, encode

_FOLDER = "__checkpoint"
_FACTS = "facts.json"
_INPUTS = "inputs.json"
_RESTARTED = "restarted.json"
_SOURCE = "source"
_OTHER_RELEASE = "the interrupted run was of another release"


def has_checkpoint(folder: Path) -> bool:
    return (folder / _FOLDER / _FACTS).exists()


def cannot_resume(cause: str, file: Path) -> CannotResumeError:
    hint = f"without {option('resume', True)} it starts afresh"
    return CannotResumeError(f"cannot resume: {cause}", file=file, hint=hint)


class Checkpoint:
    def __init__(self, folder: Path, source: Identity, facts: Json, inputs: set[Input]) -> None:
        """Open the checkpoint of an unfinished store, or prepare a new one.

        To resume, the source, the other files that were read and `facts` must be as in the interrupted run.
        Each fact's key is the message for when it differs. `inputs` is the set that grows as the source is
        read, and gets the earlier run's files. If only a file's contents could show that it is the same, the
        earlier work is discarded, since comparing would take as long as converting again.
        """
        facts = facts | {_OTHER_RELEASE: STATE_VERSION}
        self._inputs = inputs
        self._folder = folder / _FOLDER
        self._facts = json.dumps(facts | {_SOURCE: source})
        self._thread = ThreadPoolExecutor(1, "reshape-store-checkpoint")
        self._saving: Future[None] | None = None
        self.is_resumed = has_checkpoint(folder) and self._can_resume(source, json.loads(json.dumps(facts)))
        self.is_discarded = has_checkpoint(folder) and not self.is_resumed
        # The variables that were begun again after a census.
        self.restarted: set[str] = set()
        if self.is_resumed and (self._folder / _RESTARTED).exists():
            self.restarted.update(json.loads((self._folder / _RESTARTED).read_bytes()))
        if self.is_resumed:
            logging.getLogger(__name__).info("resuming from the checkpoint in %s", folder)
        if self.is_discarded:
            self.remove()
            for each in list(folder.iterdir()):
                remove(each)

    def _can_resume(self, source: Identity, facts: Json) -> bool:
        """Whether the earlier run is certain to have read the same files. Raises if it is certain not to."""
        earlier = json.loads((self._folder / _FACTS).read_bytes())
        if _SOURCE not in earlier:
            return False
        inputs = set()
        if (self._folder / _INPUTS).exists():
            inputs = {Input(*each) for each in json.loads((self._folder / _INPUTS).read_bytes())}
        matches = {"the source": match(Identity(*earlier[_SOURCE]), source)}
        matches |= {str(each.path): each.match() for each in sorted(inputs)}
        differences = [
            f"{name} has changed since the interrupted run"
            for name, found in matches.items()
            if found is Match.CHANGED
        ] + [key for key, fact in facts.items() if earlier.get(key) != fact]
        if differences:
            raise cannot_resume(differences[0], self._folder.parent.parent)
        if Match.UNDECIDED in matches.values():
            return False
        self._inputs |= inputs
        return True

    @property
    def is_busy(self) -> bool:
        return self._saving is not None and not self._saving.done()

    def save(self, step: str, state: State, data_files: Iterable[Path]) -> None:
        """Sync `data_files` and then write a step's state, in the background."""
        content = serialize(state)
        self.wait()
        self._saving = self._thread.submit(self._write, step, content, list(data_files))

    def load(self, step: str) -> State | None:
        """The last state that the interrupted run saved for a step, if any."""
        if not (self.is_resumed and (path := self._folder / step).exists()):
            return None
        content = path.read_bytes()
        if google_crc32c.value(content[4:]) != int.from_bytes(content[:4], "little"):
            raise cannot_resume("it is damaged: it does not match its checksum", path)
        try:
            return deserialize(content[4:])
        except ValueError:
            raise cannot_resume("it is damaged: it is not JSON and arrays", path) from None

    def wait(self) -> None:
        if self._saving:
            self._saving.result()

    def close(self) -> None:
        self._thread.shutdown()

    def remove(self) -> None:
        self.wait()
        if self._folder.exists():
            (self._folder / _FACTS).unlink(missing_ok=True)
            shutil.rmtree(self._folder)

    def _write(self, name: str, state: bytes, data: list[Path]) -> None:
        self._folder.mkdir(exist_ok=True)
        for path in {*data, *(each.parent for each in data)}:
            sync(path)
        if inputs := self._inputs.copy():
            self._put(_INPUTS, json.dumps(list(inputs)).encode())
        if restarted := self.restarted.copy():
            self._put(_RESTARTED, json.dumps(list(restarted)).encode())
        self._put(name, google_crc32c.value(state).to_bytes(4, "little") + state)
        if not (self._folder / _FACTS).exists():
            self._put(_FACTS, self._facts.encode())

    def _put(self, name: str, content: bytes) -> None:
        (self._folder / "next").write_bytes(content)
        sync(self._folder / "next")
        (self._folder / "next").rename(self._folder / name)


def serialize(state: State) -> bytes:
    """JSON with null for each array and the keys that lead to each, followed by those arrays."""
    arrays: dict[tuple[str | int, ...], NDArray[Any]] = {}

    def without_arrays(value: Any, keys: tuple[str | int, ...]) -> Any:
        if isinstance(value, dict):
            return {key: without_arrays(each, (*keys, key)) for key, each in value.items()}
        if isinstance(value, list):
            return [without_arrays(each, (*keys, index)) for index, each in enumerate(value)]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            arrays[keys] = value
            return None
        return value

    text = json.dumps(encode({"state": without_arrays(state, ()), "arrays": list(arrays)}))
    stream = io.BytesIO()
    for array in (np.frombuffer(text.encode(), np.uint8), *arrays.values()):
        write_array(stream, array, allow_pickle=False)
    return stream.getvalue()


def deserialize(content: bytes) -> State:
    stream = io.BytesIO(content)
    header = decode(json.loads(read_array(stream, allow_pickle=False).tobytes()))
    state: State = header["state"]
    for *outer_keys, key in header["arrays"]:
        functools.reduce(operator.getitem, outer_keys, state)[key] = read_array(stream, allow_pickle=False)
    return state
