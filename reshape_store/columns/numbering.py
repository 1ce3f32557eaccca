"""Sort names that contain numbers, such as `run_2` and `run_10`."""

import itertools
import re
from collections.abc import Sequence

# A dash is a sign only where it cannot be a separator, as it is in `run-1`.
NUMBER = re.compile(r"(?=[-\d])((?:(?<![^=_ ])-)?\d+(?:\.\d+)?(?:e[-+]?\d+)?)", re.ASCII)


def name_order(name: str) -> tuple[list[str], list[float]]:
    """Return a key for natural sorting, with `2` before `10`."""
    parts = NUMBER.split(name)
    return parts[::2], numbers_in(parts)


def split_names(names: Sequence[str]) -> tuple[list[str], list[float]]:
    """Return each name with `0` in place of its numbers, and all those numbers in order."""
    # One pass over all the names is several times as fast as one for each. After the space, as at the start
    # of a name, a dash is a sign.
    used = "".join(names)
    separator = next(mark for mark in map(chr, itertools.count(128)) if mark not in used) + " "
    parts = NUMBER.split(separator.join([*names, ""]))
    return "0".join(parts[::2]).split(separator)[:-1], numbers_in(parts)


def numbers_in(parts: Sequence[str]) -> list[float]:
    """Return the numbers of a name that `NUMBER` has split."""
    return [int(each) if each.isdigit() and len(each) < 100 else float(each) for each in parts[1::2]]
