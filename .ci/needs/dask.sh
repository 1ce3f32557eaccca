# Conversions are tested on real Dask scheduler and worker processes.
add_packages 'dask[distributed]'
