"""A conversion on a Dask cluster.

Workers build ranges of rows into temporary files, and return their builders' states (`tasks`, `temporary`).
The client merges those, which chooses each layout as a local run would (`conversion`). Workers then write
whole shards (`sink`).
"""
