"""Adapters for other libraries. The modules `torch` and `xgboost` are public, by their `__all__`."""
