"""Time JLD2.jl's own `load`. It cannot load a part of a variable, so it loads all rows."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from reshape_store.benchmark.caches import cache_of
from reshape_store.benchmark.trials import Estimate
from reshape_store.benchmark.variables import Variable
from reshape_store.julia_check import time_jld2_load

_ROUNDS = 2


class JuliaLoads(NamedTuple):
    # The variable, or the stored value that it is a field of.
    name: str
    times: Estimate
    evicted: bool | None


def time_julia(file: Path, variable: Variable, settling: float, on_load: Callable[[], None]) -> JuliaLoads:
    name, is_cold = "/".join(variable.names[: variable.depth]), itertools.cycle([True, False])

    def before() -> None:
        on_load()
        if next(is_cold):
            cache.evict()

    with cache_of(file, None, settling) as cache:
        seconds = time_jld2_load(file, name or None, before, 2 * _ROUNDS)
    return JuliaLoads(name or "/", Estimate(seconds[::2], seconds[1::2]), cache.confirmed)
