"""The usual ways to read a JLD2 file."""

import subprocess
import time
from pathlib import Path

import h5py
import numpy as np

from benchmarks.harness import require_jld2

_JLD2_LOAD = """
using JLD2
total(x::Number) = Float64(x)
total(x::String) = Float64(sizeof(x))
total(x::Vector{Float64}) = sum(x)
total(x::Vector) = sum(total, x)
total(x::Event) = total(x.id) + total(x.label) + total(x.hits)
once() = total(first(values(load(ARGS[1]))))
once()
println(join((begin GC.gc(); @elapsed once() end for _ in 1:parse(Int, ARGS[2])), " "))
"""
_EVENT = "struct Event; id::Int64; label::String; hits::Vector{Float64}; end"


def jld2_seconds(path: Path, repeats: int) -> float:
    """JLD2.jl's `load` and a sum, compiled and warm. It runs the `julia` on PATH."""
    require_jld2()
    command = ["julia", "-e", _EVENT + _JLD2_LOAD, str(path), str(repeats)]
    return float(np.median([float(each) for each in subprocess.check_output(command).split()]))


def h5py_seconds(path: Path, name: str, sample: int = 4000) -> float:
    """Following each reference of an array, and those inside their targets; extrapolated from a sample."""
    with h5py.File(path, locking=False) as file:
        references = file[name][()].reshape(-1)
        started = time.perf_counter()
        for reference in references[:sample]:
            _follow(file, reference)
        return (time.perf_counter() - started) * len(references) / min(sample, len(references))


def _follow(file: h5py.File, value: object) -> float:
    if isinstance(value, h5py.Reference):
        return _follow(file, file[value][()])
    if isinstance(value, np.void) or (isinstance(value, np.ndarray) and value.dtype == object):
        return sum(_follow(file, each) for each in (value.flat if isinstance(value, np.ndarray) else value))
    return len(value) if isinstance(value, bytes) else float(np.sum(value))
