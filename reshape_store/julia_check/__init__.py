"""Check a store against JLD2.jl, which shares no code with our parser. It runs in a child process."""

from collections.abc import Callable
from pathlib import Path

from reshape_store.julia_check.session import julia_session


def compare_with_jld2(store: Path, source: Path, is_partial: bool) -> str:
    """Raise Error unless what JLD2.jl loads from the source equals the store. Returns JLD2.jl's version.

    A store that `is_partial` may lack members of the source.
    """
    with julia_session(source) as call:
        return call("compare_part" if is_partial else "compare_whole", str(source), str(store))


def time_jld2_load(path: Path, variable: str | None, before: Callable[[], None], repeats: int) -> list[float]:
    """Time JLD2.jl's `load` in seconds, after one call that compiles it. `before` runs ahead of each."""
    arguments = [str(path)] if variable is None else [str(path), variable]
    seconds = []
    with julia_session(path) as call:
        call("time_load", *arguments)
        for _ in range(repeats):
            before()
            seconds.append(float(call("time_load", *arguments)))
    return seconds
