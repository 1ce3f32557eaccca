"""The default name of a source's store."""

from pathlib import Path

# The Julia package has the same list, in sources.jl.
KNOWN_SUFFIXES = {
    *(".jld2", ".jld", ".h5", ".hdf5", ".hdf", ".he5", ".h5ad", ".nc", ".nc4", ".nwb", ".mat"),
    *(".npy", ".npz", ".bin", ".raw", ".dat", ".edges", ".libsvm", ".svm", ".txt", ".gz", ".zarr"),
    *(".parquet", ".arrow", ".arrows", ".feather", ".pkl", ".pickle", ".pt", ".pth"),
}


def store_path(source: Path) -> Path:
    """`run.h5` gives `run.zarr`. Any other ending is part of the name, so `sim_0.1` gives `sim_0.1.zarr`."""
    stem = source.stem if source.suffix.lower() in KNOWN_SUFFIXES else source.name
    return source.with_name(f"{stem}.zarr")
