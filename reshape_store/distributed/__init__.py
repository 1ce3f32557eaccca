"""A conversion on a Dask cluster.

Workers build ranges of rows into temporary files (`pieces`, `tasks`). The client joins their builders' states
(`joining`), which settles each layout as a local run would, and workers then write whole shards (`placing`).
"""
