"""Zarr stores that other tools wrote, read with zarr-python."""
