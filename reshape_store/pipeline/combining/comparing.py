"""Compare files with their rows in a combined store."""

from reshape_store.columns.records import Record
from reshape_store.kernels.ranges import Ranges
from reshape_store.pipeline.combining.parts import Part
from reshape_store.pipeline.comparison import Comparison, MismatchError, require
from reshape_store.sources.session import Session


class _RowComparison(Comparison):
    def files(self, part: Part, start: int, stored: Part, first: int, count: int) -> None:
        numbers = {name: number for number, name in stored.tables.items()}

        def place(name: str) -> tuple[int, int]:
            require(name in numbers, "its object tables")
            return numbers[name], stored.span(name, first, first + count)[0]

        rows = part.rows(start, start + count, self._session, place)
        keys = {key for key in stored.columns if stored.has(key)[first : first + count].any()}
        require(rows.keys() == keys, "the names of its variables")
        for at in range(count):
            ours, theirs = part.records[start + at], stored.records[first + at]
            require(ours.counts == theirs.counts, "its number of rows")
            require(ours.static == theirs.static, "a variable that all files share")
        for key, column in rows.items():
            try:
                self._rows(column, stored.columns[key], Ranges.span(*stored.span(key, first, first + count)))
            except MismatchError as error:
                error.object = key if isinstance(key, str) else "/".join(key)
                raise
        self._final.append((0, self._id_count))
        self._compare_identity()


def compare_files(part: Part, start: int, stored: Part, first: int, count: int = 1) -> None:
    """Raise MismatchError unless `count` files of a part from `start` equal those of a store from `first`."""
    with Session() as session:
        _RowComparison(Record({}), session, lambda: None).files(part, start, stored, first, count)
