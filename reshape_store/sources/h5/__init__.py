"""The on-disk structures of HDF5, decoded many at a time. The HDF5 and JLD2 sources both build on these."""
