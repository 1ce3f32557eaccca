# The real libraries that the hand-overs and the recipes are tested against.
make .venv/bin/pip
# Both are builds for the CPU; the usual ones bring gigabytes of CUDA.
.venv/bin/pip install --quiet --no-compile torch==2.13.0 xgboost-cpu
.venv/bin/pip install --quiet --no-compile 'dask[array,dataframe,distributed]' awkward polars scikit-learn torch-geometric
