"""Pickle files and PyTorch files, and the values of other libraries in any pickle."""
