"""Which members of a group become one keyed column, and in what order."""

from collections import Counter
from collections.abc import Hashable, Sequence

from reshape_store.columns.numbering import NUMBER, numbers_in

MIN_NUMBERED = 8
MIN_ALIKE = 64


def keyed_places(names: Sequence[str], signature: Sequence[Hashable], ordered: bool) -> list[int]:
    """The places of like members that are numbered or many. Numbered ones go in numeric order."""
    # Tuples, because the garbage collector would go through so many lists again and again.
    parts = [tuple(NUMBER.split(name)) for name in names]
    families = [(each[::2], like) for each, like in zip(parts, signature)]
    sizes, alike = Counter(families), Counter(signature)
    places = [
        place
        for place, family in enumerate(families)
        if family[1] is not None and (sizes[family] >= MIN_NUMBERED or alike[family[1]] >= MIN_ALIKE)
    ]
    if not ordered:
        first = {stem: rank for rank, stem in enumerate(dict.fromkeys(stem for stem, _ in sizes))}
        places.sort(key=lambda place: (first[families[place][0]], *numbers_in(parts[place])))
    return places
