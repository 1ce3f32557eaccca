# The real libraries that the hand-overs and the recipes are tested against.
# Both are builds for the CPU; the usual ones bring gigabytes of CUDA. Only pip heeds PIP_FIND_LINKS for torch.
.venv/bin/pip install --quiet --no-compile torch==2.13.0 xgboost-cpu
add_packages 'dask[array,dataframe,distributed]' awkward duckdb polars scikit-learn torch-geometric
