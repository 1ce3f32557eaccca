"""Which members of a group become one keyed column, and in what order."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from reshape_store.build.groups import MAX_JOINED_NAMES
from reshape_store.columns.numbering import split_names
from reshape_store.kernels.ranges import Indices, offsets_of
from reshape_store.sources.h5.block import numbered, rows_by_key

MIN_NUMBERED = 8
MIN_ALIKE = 64


def keyed_indices(names: Sequence[str], signatures: Sequence[Hashable], ordered: bool) -> list[int]:
    """The indices of the members that are alike, and numbered or many. Numbered ones go in numeric order."""
    if ordered and len(signatures) >= MIN_ALIKE and set(signatures) == {signatures[0]} - {None}:
        return list(range(len(names)))  # The names decide nothing, and splitting them is slow.
    stems, numbers = split_names(names)
    signatures = _with_optional_members(stems, signatures)
    (distinct_stems, stem_of), (distinct, signature_of) = numbered(stems), numbered(signatures)
    family_of = np.unique(stem_of * len(distinct) + signature_of, return_inverse=True)[1]
    is_kept = (_sizes(family_of) >= MIN_NUMBERED) | (_sizes(signature_of) >= MIN_ALIKE)
    is_kept &= np.array([each is not None for each in distinct], bool)[signature_of]
    indices = np.flatnonzero(is_kept)
    if ordered:
        return list(indices.tolist())
    # Where each name's numbers start, among those of all names.
    counts = np.array([stem.count("0") for stem in distinct_stems], np.int64)[stem_of]
    firsts, order = offsets_of(counts), list[int]()
    for rows in rows_by_key(stem_of[indices]):
        series = indices[rows]
        places = (firsts[series] + at for at in range(counts[series[0]]))
        columns = [map(numbers.__getitem__, each.tolist()) for each in places]
        order += [key[-1] for key in sorted(zip(*columns, series.tolist()))]
    return order


def _sizes(codes: Indices) -> Indices:
    """For each code, how often it occurs."""
    return np.bincount(codes)[codes]


def _with_optional_members(stems: list[str], signatures: Sequence[Hashable]) -> Sequence[Hashable]:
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
