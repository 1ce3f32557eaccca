"""The machine and the job: limits, mounts and processes. Nothing here imports NumPy."""
