"""The structures of HDF5 that hold small objects, decoded many at a time. JLD2 is made of these."""
