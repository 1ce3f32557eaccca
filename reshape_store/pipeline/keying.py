"""Which members of a group become one keyed column, and in what order."""

from collections import Counter
from collections.abc import Hashable, Sequence

from reshape_store.columns.numbering import NUMBER, numbers_in

MIN_NUMBERED = 8
MIN_ALIKE = 64


def keyed_indices(names: Sequence[str], signatures: Sequence[Hashable], ordered: bool) -> list[int]:
    """The indices of the members that are alike, and numbered or many. Numbered ones go in numeric order."""
    # Tuples, because the garbage collector would go through so many lists again and again.
    parts = [tuple(NUMBER.split(name)) for name in names]
    families = [(each[::2], signature) for each, signature in zip(parts, signatures)]
    sizes, alike = Counter(families), Counter(signatures)
    indices = [
        index
        for index, family in enumerate(families)
        if family[1] is not None and (sizes[family] >= MIN_NUMBERED or alike[family[1]] >= MIN_ALIKE)
    ]
    if not ordered:
        first = {stem: rank for rank, stem in enumerate(dict.fromkeys(stem for stem, _ in sizes))}
        indices.sort(key=lambda index: (first[families[index][0]], *numbers_in(parts[index])))
    return indices
