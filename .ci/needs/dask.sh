# Conversions are tested on real Dask scheduler and worker processes.
make .venv/has-dask
