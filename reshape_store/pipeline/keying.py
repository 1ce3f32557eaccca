"""Which members of a group become one keyed column, and in what order."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from reshape_store.build.groups import MAX_JOINED_NAMES
from reshape_store.columns.numbering import NUMBER, numbers_in

MIN_NUMBERED = 8
MIN_ALIKE = 64


def keyed_indices(names: Sequence[str], signatures: Sequence[Hashable], ordered: bool) -> list[int]:
    """The indices of the members that are alike, and numbered or many. Numbered ones go in numeric order."""
    # Tuples, because the garbage collector would go through so many lists again and again.
    parts = [tuple(NUMBER.split(name)) for name in names]
    signatures = _with_optional_members([each[::2] for each in parts], signatures)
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


def _with_optional_members(
    stems: list[tuple[str, ...]], signatures: Sequence[Hashable]
) -> Sequence[Hashable]:
    """Give one signature to numbered or many groups whose members come and go."""
    if sum(isinstance(each, frozenset) for each in set(signatures)) < 2:
        return signatures
    groups = {index: each for index, each in enumerate(signatures) if isinstance(each, frozenset)}
    series = defaultdict(list)
    for index in groups:
        series[stems[index]].append(index)
    candidates = [each for each in series.values() if len(each) >= MIN_NUMBERED]
    if len(groups) >= MIN_ALIKE:
        candidates.append(list(groups))
    joined = list(signatures)
    for indices in candidates:
        uses = Counter(name for index in indices for name in groups[index])
        # Names that hardly recur are no columns.
        if len(uses) <= MAX_JOINED_NAMES and uses.total() >= 2 * len(uses):
            names = frozenset(uses)
            for index in indices:
                joined[index] = names
    return joined
