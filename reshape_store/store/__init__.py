"""The Zarr format: write, read, check. docs/store-format.md describes it."""
