"""Keep the state of unfinished builders and writers on disk, so that a killed conversion can go on.

A state is written only after the data that it describes is synced. It is a pickle of our own classes, and
loading it allows no others.
"""

import io
import json
import pickle
import shutil
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import google_crc32c

from reshape_store.io.identity import Identity, Match, match
from reshape_store.io.inputs import Input
from reshape_store.io.publish import CannotResumeError, sync
from reshape_store.io.removing import remove
from reshape_store.store.manifest import Json

# Raise this whenever a builder, a buffer or a writer gets other attributes.
STATE_VERSION = 2

_FOLDER = "__journal"
_FACTS = "facts.json"
_INPUTS = "inputs.json"
_SOURCE = "source"
_OUR_MODULES = ("reshape_store.columns.", "reshape_store.store.")
_NUMPY = {
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
}


def has_checkpoint(folder: Path) -> bool:
    return (folder / _FOLDER / _FACTS).exists()


class Checkpoint:
    def __init__(self, folder: Path, source: Identity, facts: Json, inputs: set[Input]) -> None:
        """`facts` are what must be the same to go on: each has the words for a difference as its key.

        So must the source and `inputs`, which grow as the source is read. They get those of the earlier run.
        Where only a file's contents could tell whether it is the same, the earlier work is discarded:
        comparing it would take as long as doing it again.
        """
        self._inputs = inputs
        self._folder = folder / _FOLDER
        self._facts = json.dumps(facts | {_SOURCE: source})
        self._thread = ThreadPoolExecutor(1, "reshape-store-journal")
        self._saving: Future[None] | None = None
        self.is_resumed = has_checkpoint(folder) and self._take_over(source, json.loads(json.dumps(facts)))
        self.is_discarded = has_checkpoint(folder) and not self.is_resumed
        if self.is_discarded:
            self.remove()
            for each in list(folder.iterdir()):
                remove(each)

    def _take_over(self, source: Identity, facts: Json) -> bool:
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
            f"{name} has changed since the run that was cut off"
            for name, found in matches.items()
            if found is Match.CHANGED
        ] + [key for key, fact in facts.items() if earlier.get(key) != fact]
        if differences:
            raise CannotResumeError(
                f"{self._folder.parent.parent}: cannot resume: {differences[0]}; "
                "without --resume it starts afresh"
            )
        if Match.UNDECIDED in matches.values():
            return False
        self._inputs |= inputs
        return True

    @property
    def is_busy(self) -> bool:
        return self._saving is not None and not self._saving.done()

    def save(self, name: str, state: object, shared: list[object], data: Iterable[Path]) -> None:
        """Objects in `shared` belong to the run, and are stood in for by those of the next."""
        stream = io.BytesIO()
        _Pickler(stream, shared).dump(state)
        self.wait()
        self._saving = self._thread.submit(self._write, name, stream.getvalue(), list(data))

    def load(self, name: str, shared: list[object]) -> Any:
        """None if there is no such state."""
        if not (self.is_resumed and (self._folder / name).exists()):
            return None
        data = (self._folder / name).read_bytes()
        try:
            if google_crc32c.value(data[4:]) != int.from_bytes(data[:4], "little"):
                raise pickle.UnpicklingError("it does not match its checksum")
            return _Unpickler(io.BytesIO(data[4:]), shared).load()
        except pickle.UnpicklingError as error:
            raise CannotResumeError(f"cannot resume: {self._folder / name} is damaged: {error}") from None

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
        self._put(name, google_crc32c.value(state).to_bytes(4, "little") + state)
        if not (self._folder / _FACTS).exists():
            self._put(_FACTS, self._facts.encode())

    def _put(self, name: str, content: bytes) -> None:
        (self._folder / "next").write_bytes(content)
        sync(self._folder / "next")
        (self._folder / "next").rename(self._folder / name)


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, shared: list[object]) -> None:
        super().__init__(stream, protocol=4)
        self._places = {id(each): place for place, each in enumerate(shared)}

    def persistent_id(self, obj: Any) -> int | None:
        return self._places.get(id(obj))


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, shared: list[object]) -> None:
        super().__init__(stream)
        self._shared = shared

    def persistent_load(self, pid: Any) -> object:
        return self._shared[pid]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _NUMPY or (module, name) == ("builtins", "bytearray"):
            return super().find_class(module, name)
        if module.startswith(_OUR_MODULES) and "." not in name:
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"it names {module}.{name}")
