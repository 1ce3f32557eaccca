"""A .npy file, an .npz archive or a folder as values that are read when they are needed."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from reshape_store import display
from reshape_store.errors import Error, UnknownFormatError, UnreadableError
from reshape_store.io.files import File
from reshape_store.io.folders import list_folder
from reshape_store.sources.base import Group
from reshape_store.sources.batching import Allowance
from reshape_store.sources.numpy import archives, headers
from reshape_store.sources.numpy.regions import InFile, InFolder, Region, read_ranges
from reshape_store.sources.numpy.stored import Stored
from reshape_store.sources.python.arrays import whole
from reshape_store.sources.python.entries import root_of_files
from reshape_store.sources.python.placeholders import Deferred, FileGroup, SparseParts
from reshape_store.sources.python.sparse import PARTS
from reshape_store.sources.session import Session
from reshape_store.sources.signatures import NPY_SIGNATURE, ZIP_SIGNATURES
from reshape_store.spelling import command

# Enough for nearly every header.
_FIRST_READ = 512
_HEADERS_PER_BATCH = 4096
# The memory for the record of each file or member.
_MEMBER_COST = 700


class NumpySource:
    def __init__(self, file: File, start: bytes, session: Session) -> None:
        self.format = "npy" if start.startswith(NPY_SIGNATURE) else "npz"
        self._session = session
        content = _Content(InFile(file), str(file.path), _Context(session))
        try:
            self._value = content if self.format == "npy" else content.load()
        except UnreadableError as error:
            error_type = UnknownFormatError if isinstance(error, _NoArraysError) else Error
            raise error_type(error.cause, file=file.path, hint=error.hint) from None

    def root(self) -> Group:
        return root_of_files(
            self._value if type(self._value) is FileGroup else FileGroup(["data", self._value]), self._session
        )


class FolderSource:
    format = "npy-folder"

    def __init__(self, folder: Path, session: Session) -> None:
        listing, context = list_folder(folder), _Context(session)
        if not listing.members:
            raise UnknownFormatError(
                "it is a folder with no .npy or .npz files in it",
                file=folder,
                hint=f"name a file, or use {command('combine')} to make one table of its files",
            )
        if others := sorted(listing.others):
            count = display.counted(len(others), "other file")
            session.diagnostics.warn(
                f"{folder}: only .npy and .npz files are read, and not {count}, such as {others[0]!r}"
            )
        session.expansion.add_source(listing.size)
        tree: dict[str, Any] = {}
        for names, (size, _) in sorted(listing.members.items()):
            below, name = tree, "/".join(names)
            for parent in names[:-1]:
                below = below.setdefault(parent, {})
            below[names[-1]] = _Content(
                InFolder(folder, name, size, session, context.allowance), name, context
            )
        self._tree = tree
        self._session = session

    def root(self) -> Group:
        return root_of_files(_named(self._tree), self._session)


def _named(files: dict[str, Any]) -> FileGroup:
    """Make a group of files, named without their suffixes unless two would then have one name."""
    stems = {name: name if isinstance(each, dict) else name[:-4] for name, each in files.items()}
    uses = Counter(stems.values())
    clashes = {name for name, stem in stems.items() if uses[stem] > 1 or (stem != name and stem in files)}
    return _group(
        (name if name in clashes else stems[name], _named(each) if isinstance(each, dict) else each)
        for name, each in files.items()
    )


def _group(members: Iterable[tuple[str, Any]]) -> FileGroup:
    return FileGroup(itertools.chain.from_iterable(members))


class _NoArraysError(UnreadableError):
    """A zip archive has no .npy members."""


class _Context:
    """What all the files of one source share."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.allowance = Allowance(session.budget.small_file_cache)
        self.reserved = 0  # The bytes of the values that are being loaded together.

    def reserve(self, count: int, what: str) -> None:
        self.reserved += count
        self.session.require(self.reserved, what)


class _Content(Deferred):
    """A file or a member, whose first bytes tell whether it is an array or an archive."""

    __slots__ = ("_is_member", "_name", "_pickled", "_shares", "context", "region")

    def __init__(self, region: Region, name: str, context: _Context, is_member: bool = False) -> None:
        self.region = region
        self._name = name
        self.context = context
        self._is_member = is_member
        self._pickled = 0
        self._shares = False

    def load(self) -> Any:
        return self.value_from(self.region.small_read(0, min(_FIRST_READ, self.region.size)))

    @classmethod
    def load_all(cls, values: Sequence[Self]) -> list[Any]:
        found, context = [], values[0].context
        context.reserved = 0
        context.reserve(_MEMBER_COST * len(values), f"the list of {len(values):,} members")
        for at in range(0, len(values), _HEADERS_PER_BATCH):
            batch = values[at : at + _HEADERS_PER_BATCH]
            wanted = [(each.region, 0, min(_FIRST_READ, each.region.size)) for each in batch]
            found += [
                each.value_from(start) for each, start in zip(batch, read_ranges(wanted, context.session))
            ]
        return found

    @property
    def pickled_objects(self) -> int:
        return self._pickled

    @property
    def shares_objects(self) -> bool:
        return self._shares

    def value_from(self, start: bytes) -> Any:
        if start.startswith(NPY_SIGNATURE):
            return self._arrays(start)
        if not self._is_member and start.startswith(ZIP_SIGNATURES):
            return self._archive()
        if not self._is_member or self._name.endswith(".npy"):
            raise UnreadableError(
                f"it is not a NumPy file: it starts with {start[:16]!r}" if start else "it is empty"
            )
        # As from np.load, any other member is its bytes.
        self.context.reserve(2 * self.region.size, "a member that is not an array")
        return self.region.small_read(0, self.region.size)

    def _arrays(self, start: bytes) -> Any:
        """Read every array of a file, since calling np.save again on an open file appends another."""
        found, offset, size = [], 0, self.region.size
        while start.startswith(NPY_SIGNATURE):
            array, offset = self._array(offset, start)
            found.append(array)
            start = self.region.small_read(offset, min(_FIRST_READ, size - offset)) if offset < size else b""
        if start:
            count = display.counted(size - offset, "byte")
            self.context.session.diagnostics.omit(
                f"{self._name}: the {count} after its array belong to none, and are left out"
            )
        return found[0] if len(found) == 1 else _group((f"arr_{at}", each) for at, each in enumerate(found))

    def _array(self, offset: int, start: bytes) -> tuple[Any, int]:
        """The array at an offset, and where it ends."""
        region, session = self.region, self.context.session
        begin, end = headers.header_bounds(start)
        if offset + end > region.size:
            raise UnreadableError("it is cut short within its header")
        text = start[begin:end] if end <= len(start) else region.small_read(offset + begin, end - begin)
        dtype, shape, is_fortran = headers.parse_header(text, start[6])
        offset += end
        if dtype.hasobject:
            from reshape_store.sources.numpy.pickles import MANY_NODES, unpickle

            pickled = unpickle(region.seekable(), offset, session, self.context.reserve, pack_from=MANY_NODES)
            self._pickled = pickled.objects
            self._shares |= pickled.shares_objects
            return pickled.value, pickled.end
        end = offset + math.prod(shape) * dtype.itemsize
        if end > region.size:
            raise UnreadableError(f"it is cut short: it has {region.size:,} of its {end:,} bytes")
        return Stored(region, offset, dtype, shape, is_fortran, session), end

    def _archive(self) -> Any:
        context, members = self.context, {}
        listed = archives.members_of(self.region, context.session, context.allowance)
        names = {name for name, _ in listed}
        if listed and not any(name.endswith(".npy") for name in names):
            raise _NoArraysError(
                f"it is a zip archive with no .npy files in it, but such as {listed[0][0]!r}"
            )
        for name, region in listed:
            stem = name.removesuffix(".npy")
            members[name if stem in names else stem] = _Content(region, name, context, is_member=True)
        if len(members) < len(listed):
            context.session.diagnostics.omit(
                f"{self._name}: some members share a name; as in np.load, the last counts"
            )
        return _sparse(members, context.session) or _group(members.items())


def _sparse(members: dict[str, _Content], session: Session) -> SparseParts | None:
    """The sparse matrix, if the members are exactly those that `scipy.sparse.save_npz` writes."""
    names = set(members) - {"format", "shape", "_is_array"}
    if not {"format", "shape"} <= set(members) or not any(
        names == set(each) for each in (*PARTS.values(), ("data", "coords"))
    ):
        return None
    parts = {name: each.load() for name, each in members.items()}
    if not all(isinstance(each, Stored) for each in parts.values()):
        return None
    code, shape = parts["format"], parts["shape"]
    if (
        code.shape
        or code.dtype.kind not in "SU"
        or shape.shape not in ((1,), (2,))
        or shape.dtype.kind not in "iu"
    ):
        return None
    format = whole(code, session).tobytes().replace(b"\0", b"").decode("latin-1")
    if "coords" in parts and parts["coords"].shape[:-1] == shape.shape:
        coords = whole(parts["coords"], session)
        parts |= {"row": coords[0], "col": coords[-1]}
    if format not in PARTS or not set(PARTS[format]) <= set(parts):
        return None
    source_type = f"{format}_{'array' if '_is_array' in parts else 'matrix'}"
    return SparseParts(format, tuple(whole(shape, session).tolist()), parts, source_type)
