"""Bytes and filesystems. Nothing here imports NumPy, so that commands start quickly."""
