"""The two forms of file that `torch.save` writes: a zip, and before PyTorch 1.6 a sequence of pickles."""

import math
from collections.abc import Callable
from typing import Any

from reshape_store.errors import UnreadableError
from reshape_store.sources.batching import Allowance
from reshape_store.sources.numpy.archives import members_of
from reshape_store.sources.numpy.constructors import require
from reshape_store.sources.numpy.evaluation import PERSISTENT_ID
from reshape_store.sources.numpy.pickles import Unpickled, unpickle
from reshape_store.sources.numpy.regions import InRegion, Region, read_ranges
from reshape_store.sources.numpy.views import Storage
from reshape_store.sources.pickled.calls import CallReader
from reshape_store.sources.pickled.states import count_of, region_of, text_of
from reshape_store.sources.pickled.tensors import Tensors, TypedStorage, storage_type
from reshape_store.sources.python.placeholders import Call
from reshape_store.sources.session import Session

_MAGIC = 0x1950A86A20F9469CFC6C
# The memory for the record of each member of a zip.
_MEMBER_COST = 900


class TorchFiles:
    """Reads the pickles of one source, in any of which there may be tensors."""

    def __init__(self, file: str, session: Session) -> None:
        self._file = file
        self._session = session
        self._reserved = 0

    def zipped(self, archive: Region) -> Unpickled:
        session = self._session
        members = dict(members_of(archive, session, Allowance(session.budget.small_file_cache)))
        self._reserve(_MEMBER_COST * len(members), f"the list of {len(members):,} members")
        program = next((name for name in members if name.partition("/")[2] == "data.pkl"), None)
        if program is None:
            raise UnreadableError("it is a zip archive, but has no `data.pkl` as a PyTorch file has")
        folder = program.removesuffix("data.pkl")
        if f"{folder}constants.pkl" in members:
            raise UnreadableError(
                "it is a TorchScript program, which is not read",
                hint="save the model's `state_dict()` instead",
            )
        has_checksums = not members[program].lacks_checksum

        def member(name: str) -> Region:
            if (found := members.get(folder + name)) is None:
                raise UnreadableError(f"its member {name[:80]!r} is missing, so the file is damaged")
            if has_checksums or not found.lacks_checksum:
                return found
            return InRegion(archive, found.offset_in_archive(), found.size)

        order = "<"
        if f"{folder}byteorder" in members:
            region = member("byteorder")
            require((name := region.small_read(0, min(region.size, 8))) in (b"little", b"big"))
            order = "<" if name == b"little" else ">"
        storages: dict[str, Storage] = {}

        def storage(persistent_id: Any) -> TypedStorage:
            key, dtype, size = _described(persistent_id)
            if key not in storages:
                region = member(f"data/{key}")
                storages[key] = Storage(region, 0, region.size)
            if storages[key].size < size:
                raise UnreadableError("its storage is shorter than its pickle says, so the file is damaged")
            return TypedStorage(storages[key], dtype, order)

        return self.pickle(member("data.pkl").seekable(), 0, storage)

    def sequential(self, region: Region, start: int = 0) -> Unpickled:
        """Three pickles of a header, that of the data, one that lists the storages, and then those."""
        storages: dict[str, Storage] = {}

        def storage(persistent_id: Any) -> TypedStorage:
            key, dtype, _ = _described(persistent_id)
            if len(persistent_id) > 5 and persistent_id[5] is not None:
                raise UnreadableError("its storage is a view of another, as only PyTorch before 0.4 wrote")
            return TypedStorage(storages[key], dtype, "<")

        magic = self.pickle(region, start, is_short=True)
        require(type(magic.value) is int and magic.value == _MAGIC)
        version = self.pickle(region, magic.end, is_short=True)
        data = self.pickle(
            region, self.pickle(region, version.end, is_short=True).end, storage, is_short=True
        )
        keys = self.pickle(region, data.end, is_short=True)
        require(type(keys.value) is list)
        described = {_described(each)[0]: each for each in data.persistent_ids}
        offset, counts = keys.end, []
        for key in map(text_of, keys.value):
            require(key in described and key not in storages)
            storages[key] = Storage(region, offset + 8, _described(described[key])[2])
            counts.append(described[key][4])
            offset += 8 + storages[key].size
        require(len(storages) == len(described))
        if offset > region.size:
            raise UnreadableError(f"it is cut short: it has {region.size:,} of its {offset:,} bytes")
        # Each storage starts with its count of elements.
        stated = read_ranges([(region, each.offset - 8, 8) for each in storages.values()], self._session)
        if [int.from_bytes(each, "little") for each in stated] != counts:
            raise UnreadableError("its storages are not of the sizes that its pickle says, so it is damaged")
        return data._replace(end=offset)

    def pickle(
        self,
        region: Region,
        offset: int,
        persistent: Callable[[Any], TypedStorage] | None = None,
        *,
        is_short: bool = False,
        pack_from: float = math.inf,
    ) -> Unpickled:
        """Read one pickle. `persistent` finds the storage that has a persistent id."""
        embedded: dict[Call, TypedStorage] = {}

        def storage(call: Call) -> TypedStorage:
            if call.name == PERSISTENT_ID and persistent:
                return persistent(call.arguments[0])
            if call.name != "torch.storage._load_from_bytes" or len(call.arguments) != 1:
                call.refuse()
            if call not in embedded:
                embedded[call] = self._embedded(call.arguments[0])
            return embedded[call]

        read = CallReader(self._session, Tensors(storage, self._file, self._session))
        return unpickle(
            region, offset, self._session, self._reserve, read, is_short=is_short, pack_from=pack_from
        )

    def _embedded(self, data: Any) -> TypedStorage:
        """`pickle.dump` saves a storage as the bytes of a whole file of the older form."""
        region, reserved = region_of(data), self._reserved
        found = self.sequential(region)
        self._reserved = reserved
        require(len(found.persistent_ids) == 1)
        _, dtype, size = _described(found.persistent_ids[0])
        return TypedStorage(Storage(region, found.end - size, size), dtype, "<")

    def _reserve(self, count: int, what: str) -> None:
        self._reserved += count
        self._session.require(self._reserved, what)


def _described(persistent_id: Any) -> tuple[str, str, int]:
    """A storage's key, the type of its elements, and its size in bytes."""
    match persistent_id:
        case (str("storage"), cls, str(key), _, count, *_):
            dtype, size = storage_type(cls)
            return key, dtype, size * count_of(count)
        case (str("module"), *_):
            raise UnreadableError(
                "it holds a model's code; no code from a file is run",
                hint="save the model's `state_dict()` instead",
            )
    raise UnreadableError("its pickle has a persistent id that is not one of PyTorch's storages")
