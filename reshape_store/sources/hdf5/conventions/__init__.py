"""Conventions: what the groups and datasets of an HDF5 file mean to the library that wrote them."""
