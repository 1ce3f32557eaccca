"""Which members of a group become one keyed column, and in what order."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

# A dash is a sign only where it cannot be a separator, as it is in `run-1`.
_NUMBER = re.compile(r"(?=[-\d])((?:(?<![^=_ ])-)?\d+(?:\.\d+)?(?:e[-+]?\d+)?)", re.ASCII)
FEWEST_NUMBERED = 8
FEWEST_ALIKE = 64


def keyed_places(names: Sequence[str], likeness: Sequence[Hashable], ordered: bool) -> list[int]:
    """The places of like members that are numbered or many. Numbered ones go in numeric order."""
    # Tuples, because the garbage collector would go through so many lists again and again.
    parts = [tuple(_NUMBER.split(name)) for name in names]
    families = [(each[::2], like) for each, like in zip(parts, likeness)]
    sizes, alike = Counter(families), Counter(likeness)
    places = [
        place
        for place, family in enumerate(families)
        if family[1] is not None and (sizes[family] >= FEWEST_NUMBERED or alike[family[1]] >= FEWEST_ALIKE)
    ]
    if not ordered:
        first = {stem: rank for rank, stem in enumerate(dict.fromkeys(stem for stem, _ in sizes))}
        places.sort(key=lambda place: (first[families[place][0]], *_numbers(parts[place])))
    return places


def name_order(name: str) -> tuple[list[str], list[float]]:
    """A key that sorts names as people do, with `2` before `10`."""
    parts = _NUMBER.split(name)
    return parts[::2], _numbers(parts)


def _numbers(parts: Sequence[str]) -> list[float]:
    return [int(each) if each.isdigit() and len(each) < 100 else float(each) for each in parts[1::2]]
