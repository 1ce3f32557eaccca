# Conversions are tested on real Dask scheduler and worker processes.
make .venv/bin/pip
.venv/bin/pip install --quiet --no-compile 'dask[distributed]'
